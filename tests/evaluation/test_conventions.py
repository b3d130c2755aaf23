"""Detections in other tools' conventions score as in the stated one, and poor ones score as poor."""

import json
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest

from multiscaledet import InputError, score_detections

SIDE, IMAGES = 400, 20
NAMES = {2: "zebra", 3: "ant", 4: "moth", 9: "bee"}


@pytest.fixture
def scene(write_coco):
    """A folder, and a fair detector's rows on it: image id, category id, x, y, w, h, score."""
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(10, 290, (80, 2)), rng.uniform(20, 100, (80, 2))])
    objects = np.column_stack([np.arange(80) % IMAGES + 1, rng.choice([2, 3, 4], 80), boxes])
    files = {image: f"{IMAGES + 1 - image:04d}.png" for image in range(1, IMAGES + 1)}  # numbers, but not the ids
    root = write_coco([(int(i), int(c), box) for i, c, *box in objects.tolist()], files, NAMES)
    found = np.column_stack([np.vstack([objects[:70], objects]), rng.uniform(0.05, 0.95, 150)])
    found[:, 2:6] += rng.normal(0, 0.05, (150, 4)) * np.tile(found[:, 4:6], 2)
    found[70:, 2:4], found[70:, 6] = rng.uniform(0, 300, (80, 2)), found[70:, 6] / 2  # false alarms
    found[:6, 1] = 3
    return root, found


@pytest.fixture
def score(scene, write_results):
    def run(rows, **options):
        entries = [(int(image), int(category), box, value) for image, category, *box, value in rows.tolist()]
        results = score_detections(scene[0], write_results(entries), **options)
        return [results[key] for key in ("AP", "AP50", "F1", "LAMR")]

    return run


def changed(rows, change, seed=0):
    """`change` gives the new columns from an object that has the old ones, and `rng`."""
    columns = dict(zip(("image", "category", "x", "y", "w", "h", "score"), rows.T, strict=True))
    old = SimpleNamespace(**columns, rng=np.random.default_rng(seed), n=len(rows))
    return np.column_stack(list((columns | change(old)).values()))


def corners(d):
    return dict(w=d.x + d.w, h=d.y + d.h)


def centres(d):
    return dict(x=d.x + d.w / 2, y=d.y + d.h / 2)


def scaled(factor):
    return lambda d: {name: factor * getattr(d, name) for name in "xywh"}


def renumbered(*ids):
    return lambda d: dict(category=np.array(ids)[d.category.astype(int) - 2])


KNOWABLE = {
    "corners": [corners],
    "centres": [centres],
    "y first": [lambda d: dict(x=d.y, y=d.x, w=d.y + d.h, h=d.x + d.w)],
    "fractions": [scaled(1 / SIDE)],
    "corners in fractions": [corners, scaled(1 / SIDE)],
    "centres in fractions": [centres, scaled(1 / SIDE)],
    "classes from 0": [renumbered(0, 1, 2)],
    "classes from 1": [renumbered(1, 2, 3)],
    "classes by sorted name": [renumbered(3, 0, 2)],
    "percent": [lambda d: dict(score=100 * d.score)],
    "images from 0": [lambda d: dict(image=d.image - 1)],
    "file names that are also valid ids": [lambda d: dict(image=IMAGES + 1 - d.image)],
    "all at once": [corners, renumbered(0, 1, 2), lambda d: dict(image=d.image - 1, score=100 * d.score)],
}
POOR = {
    "anywhere": lambda d: dict(x=d.rng.uniform(0, 300, d.n), y=d.rng.uniform(0, 300, d.n)),
    "scattered": lambda d: dict(x=d.rng.normal(d.x, d.w / 2), y=d.rng.normal(d.y, d.h / 2)),
    "shifted most of the way to centres": lambda d: dict(x=d.x + 0.35 * d.w, y=d.y + 0.35 * d.h),
    "too large": lambda d: dict(w=2 * d.w, h=2 * d.h),
    "any class": lambda d: dict(category=d.rng.choice([2, 3, 4], d.n)),
    "one class": renumbered(3, 3, 3),
    "any image": lambda d: dict(image=d.rng.integers(1, IMAGES + 1, d.n)),
}


@pytest.mark.parametrize("name", KNOWABLE)
def test_another_convention_gives_the_same_scores_and_is_named(name, scene, score, caplog):
    expected = score(scene[1])
    assert expected[1] > 60 and "found.json" not in caplog.text
    assert score(reduce(changed, KNOWABLE[name], scene[1])) == pytest.approx(expected, abs=1e-4)
    assert "read as" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([scaled(640 / SIDE)], "resized"),
        ([scaled(0.37)], "resized"),
        ([corners, scaled(512 / SIDE)], "resized"),
        ([renumbered(4, 9, 3)], "numbered in another way"),
        ([POOR["anywhere"], scaled(1 / SIDE)], "fractions"),
    ],
)
def test_a_convention_that_cannot_be_known_is_refused(changes, cause, scene, score):
    rows = reduce(changed, changes, scene[1])
    with pytest.raises(InputError, match=cause):
        score(rows)
    assert score(rows, as_written=True)[1] < 10


@pytest.mark.parametrize("name", POOR)
def test_poor_detections_are_scored_as_written(name, scene, score):
    rows = changed(scene[1], POOR[name])
    expected = score(rows, as_written=True)
    assert score(rows) == expected and expected[1] < 40


def test_devkit_files_with_widths_and_heights(write_voc, tmp_path):
    boxes = [[11 + 60 * n, 101, 50 + 60 * n, 150] for n in range(4)]
    root = write_voc([("a", "cat", box, 0) for box in boxes], ["a"])
    (tmp_path / "cat.txt").write_text("".join(f"a 0.9 {x - 1} {y - 1} 40 50\n" for x, y, _, _ in boxes))
    assert score_detections(root, tmp_path)["AP"] == 100


def test_names_in_place_of_ids(write_coco, write_results):
    root = write_coco([(1, 3, [10, 10, 50, 50])])
    assert score_detections(root, write_results([("val1.png", "cat", [10, 10, 50, 50], 0.9)]))["AP"] == 100


def test_real_detections_with_contiguous_classes_and_corners(shared, write_results):
    root = shared / "data/scoring/coco100"
    entries = json.loads((root / "detections.json").read_bytes())
    ids = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
    for entry in entries:
        x, y, w, h = entry["bbox"]
        entry |= {"bbox": [x, y, x + w, y + h], "category_id": ids.index(entry["category_id"]) + 1}
    assert score_detections(root, write_results(entries))["AP"] == pytest.approx(50.46, abs=0.02)
