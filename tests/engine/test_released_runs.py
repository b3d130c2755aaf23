"""Run folders that the first release's own code writes, taken from this repository's history."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch

from multiscaledet import Detector, load_config
from multiscaledet.cli import main
from multiscaledet.data.scenes import write_scenes
from multiscaledet.engine.trainer import Trainer
from multiscaledet.weights.checkpoint import Checkpoint
from tests.helpers import TINY, train_arguments

RELEASE = "83fc811"
FP32 = "train.precision=fp32"
TRAIN_AND_DETECT = """
import json, sys, torch
from multiscaledet import Detector
from multiscaledet.cli import main
for folder, image, arguments in json.loads(sys.argv[1]):
    assert main(arguments) == 0
    found = Detector.from_checkpoint(f"{folder}/model_final.pth", device="cpu", precision="fp32")(image)
    torch.save([found.pred_boxes.tensor, found.scores, found.pred_classes], f"{folder}.pth")
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Holds the release's code, data without a val split, and a run of each kind with its detections on one image."""
    root = tmp_path_factory.mktemp("released")
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "configs", "projects"]
    if not shutil.which("git") or (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("this copy of the project has no history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(root, filter="data")
    write_scenes(root / "data", 20, 1)
    shutil.move(root / "data/val/scene_0000.jpg", root / "photo.jpg")
    (root / "data/annotations/instances_val.json").unlink()
    runs = [
        [kind, "photo.jpg", train_arguments(kind, root / "data", root / kind, "train.max_iter=3", FP32)]
        for kind in TINY
    ]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(root / "projects/MultiScaleDet"), *sys.path])}
    subprocess.run([sys.executable, "-c", TRAIN_AND_DETECT, json.dumps(runs)], cwd=root, env=environment, check=True)
    return root


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("kind", TINY)
def test_they_detect_the_same_score_and_resume(kind, released, tmp_path):
    folder = shutil.copytree(released / kind, tmp_path / "run")
    assert torch.load(folder / "model_final.pth")["format_version"] == 1
    found = Detector.from_checkpoint(folder / "model_final.pth", device="cpu", precision="fp32")(released / "photo.jpg")
    boxes, scores, classes = torch.load(released / f"{kind}.pth")
    assert len(scores)
    torch.testing.assert_close(found.scores, scores, atol=1e-5, rtol=0)
    torch.testing.assert_close(found.pred_boxes.tensor[0], boxes[0], atol=1e-2, rtol=0)
    assert found.pred_classes[0] == classes[0]

    def scored():
        return {entry["file_name"] for entry in read(folder / "detections.json")}

    arguments = train_arguments(kind, released / "data", folder, FP32)
    results, held_out = read(folder / "results.json"), scored()
    (folder / "results.json").unlink()
    assert main([*arguments, "--eval-only"]) == 0
    keys = ("AP", "AP50", "images", "objects", "steps")
    assert [read(folder / "results.json")[key] for key in keys] == pytest.approx([results[key] for key in keys])
    assert scored() == held_out

    before = Checkpoint.load(folder / "model_final.pth")
    assert main([*arguments, "--resume", "train.max_iter=5"]) == 0
    after = Checkpoint.load(folder / "model_final.pth")
    assert (after.iteration, after.config["model"]) == (5, before.config["model"])
    assert "after step 3" in (folder / "log.txt").read_text(encoding="utf-8")
    assert scored() == held_out


def test_a_copy_of_the_released_custom_py_is_planned_and_repeats(released, scenes, tmp_path):
    overrides = [*TINY["hybrid"][1], f"data.root={scenes}", f"train.output_dir={tmp_path}", "data.val_dataset="]
    trainer = Trainer(load_config(released / "configs/custom.py", overrides))
    assert trainer.cfg.model.finest_stride == 4  # the file says 8
    assert trainer.feed.repeats == 2
