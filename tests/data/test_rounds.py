"""The splits, the intensity mapping and users' transforms, through the real commands."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch

from multiscaledet import Detector, score_detections
from multiscaledet.cli import main
from multiscaledet.weights.checkpoint import Checkpoint
from tests.data.pictures import EDITS, Album, photo
from tests.helpers import train_arguments


def run(album, output, *more):
    """The origins of the images that the command scored."""
    assert main(train_arguments("mfsmnet", album.root, output, "train.workers=1", *more)) == 0
    listed = json.loads((output / "scored_images.json").read_text(encoding="utf-8"))["images"]
    results = json.loads((output / "results.json").read_text(encoding="utf-8"))
    rescored = score_detections(album.root, output / "detections.json")
    assert (rescored["images"], rescored["AP"]) == (len(listed), results["AP"]) and results["images"] == len(listed)
    return {album.origins[str(album.root / file)] for file in listed}


def test_no_command_scores_what_an_ancestor_trained_on(tmp_path):
    album, first, second = Album(tmp_path / "set"), tmp_path / "first", tmp_path / "second"
    paths = [album.add(photo(seed), seed) for seed in range(20)]
    trained = set(range(20)) - run(album, first, "train.max_iter=1")

    for seed, path in enumerate(paths):
        album.label(path, 3 * seed)
        album.move(path, "train") if seed % 4 else album.remove(path)
    for seed in range(20, 30):
        album.add(photo(seed), seed)
    val = run(album, first, "--resume", "train.max_iter=2")
    assert val and not val & trained
    trained |= set(album.origins.values()) - val

    for path in list(album.origins):  # from here on, only the checkpoints know these images
        album.remove(path)
    for seed, edit in enumerate(EDITS.values()):
        album.add(edit(photo(seed)), seed, "val", ".png")
        album.add(photo(30 + seed), 30 + seed, "val" if seed < 3 else "train")
    unseen = set(range(10)) - trained | {30, 31, 32}
    assert run(album, second, "train.max_iter=1", f"train.init_checkpoint={first}/model_best.pth") == unseen
    grandchild = shutil.copy(second / "model_best.pth", tmp_path / "moved.pth")
    assert run(album, tmp_path / "scored", "--eval-only", f"train.init_checkpoint={grandchild}") == unseen
    assert Detector.from_checkpoint(grandchild).evaluate(album.root)["images"] == len(unseen)


def test_detection_reads_deep_images_as_training_did(tmp_path):
    album, output = Album(tmp_path / "set"), tmp_path / "run"
    for seed in range(5):
        album.add(7000 + photo(seed)[..., 0].astype("u2") * 4, seed, "val" if seed else "train", ".tif")
    run(album, output, "train.max_iter=1")
    stored = Checkpoint.load(output / "model_final.pth").intensity
    ((black, white),) = stored["ranges"].values()
    assert (black, white) == pytest.approx((7000, 7900), abs=100)

    cool = 7000 + photo(9)[..., 0].astype("u2")
    cv2.imwrite(str(tmp_path / "cool.tif"), cool)
    by_hand = np.dstack([((cool - black) * 255 / (white - black)).clip(0, 255).round().astype("u1")] * 3)
    from_file, from_array, expected = Detector.from_checkpoint(output / "model_final.pth")(
        [tmp_path / "cool.tif", cool, by_hand]
    )
    assert len(expected)
    for found in (from_file, from_array):
        torch.testing.assert_close(found.scores, expected.scores)

    album.add(20000 + photo(8)[..., 0].astype("u2"), 8, "train", ".tif")
    run(album, output, "--resume", "train.max_iter=2")
    assert Checkpoint.load(output / "model_final.pth").intensity == stored
