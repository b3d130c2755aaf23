"""Which images are held out, and that a checkpoint is never scored on what it trained on."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from multiscaledet import InputError, load_dataset
from multiscaledet.data import fingerprints
from multiscaledet.data.format_1_split import format_1_seen, format_1_val
from multiscaledet.data.look_alikes import SAME_SCENE, Looks
from multiscaledet.data.memory import SeenImages
from multiscaledet.data.scored_images import as_scored, scored_images_text
from multiscaledet.data.splits import remember, scoring_splits, training_splits
from tests.data.pictures import EDITS, Album, frame, photo, with_squares

PLAIN = np.full((128, 160, 3), 60, np.uint8)


@pytest.fixture
def album(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTISCALEDET_CACHE", str(tmp_path / "cache"))
    return Album(tmp_path / "set")


def add_photos(album, seeds, split="train"):
    return [album.add(photo(seed), seed, split) for seed in seeds]


def divide(album, seen=None, how=training_splits):
    return how(load_dataset(album.root), None, seen)


def sides(album, seen=None, how=training_splits):
    splits = divide(album, seen, how).splits
    return album.origins_of(splits["train"]), album.origins_of(splits["val"])


def files(dataset):
    return {name: records.file_names for name, records in dataset.splits.items()}


def test_own_splits_are_kept(album):
    add_photos(album, range(4))
    add_photos(album, [4, 5], "val")
    assert sides(album) == ({0, 1, 2, 3}, {4, 5})


@pytest.mark.parametrize("source", ["train", "val"])
def test_a_tenth_is_held_out_and_never_from_test(album, caplog, source):
    add_photos(album, range(100), source)
    add_photos(album, [100, 101], "test")
    splits = divide(album).splits
    assert len(splits["train"]) + len(splits["val"]) == 100 and 4 <= len(splits["val"]) <= 18
    assert album.origins_of(splits["test"]) == {100, 101}
    assert f"{len(splits['val'])} of the 100 {source} images are held out" in caplog.text


def test_a_side_depends_on_neither_other_images_nor_names_nor_labels(album):
    paths = add_photos(album, range(80))
    _, before = sides(album)
    add_photos(album, range(80, 120))
    for seed, path in enumerate(paths):
        album.label(path, seed * 31)
        album.remove(path) if seed < 20 else album.move(path, "train")
    assert sides(album)[1] & set(range(80)) == before - set(range(20)) != set()


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_tiny_pool_has_both_sides(album, count):
    add_photos(album, range(count))
    train, val = sides(album)
    assert len(val) == 1 and train | val == set(range(count))


def test_one_picture_many_times_trains_with_a_warning(album, caplog):
    for _ in range(4):
        album.add(PLAIN, 0)
    first = divide(album)
    assert [len(part) for part in first.splits.values()] == [3, 1]
    assert "the same picture" in caplog.text
    assert files(divide(album, remember(first), scoring_splits)) == files(first)


def test_copies_stay_together(album):
    for seed in range(50):
        album.add(photo(seed), seed)
        for edit in list(EDITS.values())[seed % 5 :: 5]:
            album.add(edit(photo(seed)), seed, suffix=".png")
    train, val = sides(album)
    assert not train & val and 2 <= len(val) <= 10


@pytest.mark.parametrize(("clips", "speed"), [(10, 1), (10, 5), (3, 1), (3, 5)])
def test_clips_stay_together(album, clips, speed):
    for clip in range(clips):
        for number in range(20):
            album.add(frame(clip, number, speed), clip)
    train, val = sides(album)
    assert not train & val and 1 <= len(val) <= clips / 3


def test_of_one_long_video_a_stretch_is_held_out_with_a_gap(album):
    scenery = cv2.resize(np.random.default_rng(0).integers(0, 255, (9, 40, 3), np.uint8), (640, 128))
    for number in range(120):
        album.add(scenery[:, 3 * number : 3 * number + 160], number)
    first = divide(album)
    train, val = sides(album)
    assert len(val) == 12 and max(val) - min(val) == 11 and len(train) > 95
    assert min(abs(one - other) for one in train for other in val) > 1
    assert files(divide(album, remember(first))) == files(first)


@pytest.mark.parametrize(("background", "side"), [(PLAIN, 24), (photo(0), 24), (photo(0), 6)])
def test_a_fixed_camera_is_not_one_group(album, background, side):
    for seed in range(150):
        album.add(with_squares(background, seed, side=side), seed)
    train, val = sides(album)
    assert 7 <= len(val) <= 25 and len(train | val) == 150
    for seed in range(150, 170):
        album.add(with_squares(background, seed, side=side), seed, "val")
    album.add(EDITS["mirrored"](with_squares(background, 0, side=side)), 0, "val")
    train, val = sides(album)
    assert len(train) == 150 and len(val) >= 19 and 0 not in val


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("split", ["val", "test"])
def test_a_copy_in_the_users_own_split_is_not_scored(album, caplog, edit, split):
    original, *_ = add_photos(album, range(4))
    add_photos(album, [4], "val")
    add_photos(album, [5], "test")
    seen = SeenImages.from_state(json.loads(json.dumps(remember(divide(album)).state())))
    copy = album.add(EDITS[edit](photo(0)), 0, split, ".png")
    assert copy not in files(divide(album))[split]
    assert Path(copy).name in caplog.text
    album.remove(original)
    assert copy in files(divide(album, None, scoring_splits))[split]
    assert copy not in files(divide(album, seen, scoring_splits))[split]


def test_a_copy_of_a_video_frame_in_the_users_own_val_is_not_scored(album):
    for clip, number in np.ndindex(5, 15):
        album.add(frame(clip, number), clip)
    album.add(EDITS["resized"](frame(2, 7)), 2, "val")
    add_photos(album, [9], "val")
    assert sides(album) == ({0, 1, 2, 3, 4}, {9})


def test_a_val_that_repeats_train_is_no_split(album):
    add_photos(album, range(20))
    add_photos(album, range(5), "val")
    first = divide(album)
    train, val = sides(album)
    assert val and not train & val
    assert files(divide(album, remember(first), scoring_splits)) == files(first)


@pytest.mark.parametrize("state", [SeenImages.state, SeenImages.shareable_state])
@pytest.mark.parametrize("split", ["train", "val"])
def test_data_that_was_wholly_trained_on_is_refused(album, state, split):
    paths, (unseen,) = add_photos(album, range(4)), add_photos(album, [4], "val")
    seen = SeenImages.from_state(state(remember(divide(album))))
    album.remove(unseen)
    for path in paths:
        album.move(path, split)
    with pytest.raises(InputError, match="has trained on all"):
        divide(album, seen, scoring_splits)


def change_at_random(album, rng, origins):
    """What a user does between two rounds of training."""
    for _ in range(25):
        path, split = rng.choice(sorted(album.origins)), rng.choice(["train", "val"], p=[0.95, 0.05])
        origin, action = album.origins[path], rng.integers(7)
        if action == 0:
            album.add(photo(seed := next(origins)), seed, split)
        elif action == 1:
            clip = next(origins)
            for number in range(4):
                album.add(frame(clip, 2 * number), clip, "train")
        elif action == 2:  # also of a photo that has been deleted
            origin = int(rng.integers(40)) if rng.random() < 0.5 else origin
            if origin < 40:
                album.add(rng.choice(list(EDITS.values()))(photo(origin)), origin, split, rng.choice([".png", ".jpg"]))
        elif action == 3:
            album.remove(path)
        elif action == 4:
            album.move(path, split)
        elif action == 5:
            album.label(path, int(rng.integers(1000)))
        elif rng.random() < 0.4:
            for path in [path for path in album.origins if Path(path).parent.name == "val"]:
                album.move(path, "train")


@pytest.mark.parametrize("seed", range(4))
def test_no_scored_image_nor_a_copy_was_ever_trained_on(album, seed):
    rng, origins = np.random.default_rng(seed), iter(range(1000 * (seed + 1), 10**6))
    add_photos(album, range(40))
    seen, trained = None, set()
    for _ in range(6):
        dataset = divide(album, seen)
        trained |= album.origins_of(dataset.splits["train"])
        assert not trained & album.origins_of(dataset.splits["val"])
        seen = SeenImages.from_state(remember(dataset, seen).state())
        assert files(divide(album, seen)) == files(dataset)  # a resumed run
        change_at_random(album, rng, origins)
        add_photos(album, [next(origins) for _ in range(3)])
        assert not trained & sides(album, seen, scoring_splits)[1]


def test_groups_are_those_of_a_naive_search():
    rng = np.random.default_rng(0)
    vectors = np.cumsum(rng.normal(size=(6, 250, 256)) * rng.uniform(0, 1, (6, 250, 1)) ** 9, axis=1).reshape(-1, 256)
    vectors = rng.permutation(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    looks, seeds = Looks(vectors, vectors * 0, np.full(len(vectors), SAME_SCENE[1])), rng.random(len(vectors)) < 0.8
    linked, labels = vectors @ vectors.T >= SAME_SCENE[1], np.arange(len(vectors))
    while ((lowest := np.where(linked, labels, len(labels)).min(1)) != labels).any():
        labels = lowest
    expected = {tuple(np.flatnonzero(labels == label)) for label in labels[seeds]}
    assert {tuple(group) for group in looks.groups_around(seeds)} == expected and len(expected) > 20


def test_fingerprints_are_cached_elsewhere_and_follow_the_files(album, tmp_path, monkeypatch):
    paths = [album.add(photo(seed), seed, suffix=".bmp") for seed in range(40)]
    before, first = sorted(album.root.rglob("*")), files(divide(album))
    assert sorted(album.root.rglob("*")) == before and list((tmp_path / "cache").iterdir())
    read, fingerprint = [], fingerprints.fingerprint
    monkeypatch.setattr(fingerprints, "fingerprint", lambda path: read.append(path) or fingerprint(path))
    assert files(divide(album)) == first and not read
    times = Path(paths[3]).stat()
    cv2.imwrite(paths[3], photo(99))  # of the same size and, below, the same modified time
    os.utime(paths[3], ns=(times.st_atime_ns, times.st_mtime_ns))
    second = files(divide(album))
    assert read == [paths[3]]
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert files(divide(album)) == second
    monkeypatch.setenv("MULTISCALEDET_CACHE", paths[0])  # a file, so nothing can be written under it
    assert files(divide(album)) == second


def test_a_format_1_run_keeps_its_split_also_after_images_are_added(album, tmp_path):
    for number in range(50):
        album.add(frame(number // 5, number % 5), number)
    dataset, checkpoint = load_dataset(album.root), tmp_path / "model_final.pth"
    val = format_1_val(dataset.splits["train"]).file_names
    assert val == [dataset.splits["train"].file_names[index] for index in (2, 10, 11, 28, 41)]  # as released
    assert files(divide(album, format_1_seen(dataset, None, checkpoint, same_run=True)))["val"] == val
    entries = [{"file_name": os.path.relpath(file, album.root)} for file in val]
    (tmp_path / "detections.json").write_text(json.dumps(entries), encoding="utf-8")
    add_photos(album, range(100, 120))
    dataset = load_dataset(album.root)
    assert files(divide(album, format_1_seen(dataset, None, checkpoint, same_run=True)))["val"] == val
    seen = format_1_seen(dataset, None, checkpoint, same_run=False)  # its val frames had neighbours in train
    with pytest.raises(InputError, match="has trained on all"):
        divide(album, seen)
    (tmp_path / "detections.json").write_text('[{"file_name": "other/data.jpg"}]', encoding="utf-8")
    assert not len(format_1_seen(dataset, None, checkpoint, same_run=False).trained)


def test_score_finds_the_split_that_detections_were_made_on(album, tmp_path):
    add_photos(album, range(60))
    dataset, detections = load_dataset(album.root), tmp_path / "detections.json"
    for val in (divide(album).splits["val"], format_1_val(dataset.splits["train"])):
        assert as_scored(dataset, detections, val.file_names).splits["val"].file_names == val.file_names
    assert as_scored(dataset, detections, dataset.splits["train"].file_names) is dataset
    run = divide(album)
    (tmp_path / "scored_images.json").write_text(scored_images_text(run, "val"), encoding="utf-8")
    add_photos(album, range(60, 120))
    assert files(as_scored(load_dataset(album.root), detections, files(run)["val"][:1]))["val"] == files(run)["val"]


@pytest.mark.parametrize("name", ["bccd", "steel", "thermal"])
def test_real_sets_of_similar_pictures_do_not_collapse(shared, name, tmp_path):
    paths = sorted(map(str, (shared / "data" / name).rglob("*.jpg")))[:400]
    looks = Looks.of(np.array([fingerprints.fingerprint(path) for path in paths]), SAME_SCENE)
    assert max(map(len, looks.groups_around(np.ones(len(paths), bool)))) < len(paths) / 20
