"""Rows with more than a box's four numbers, whose layout only the whole data set can tell."""

import numpy as np
import pytest

from multiscaledet.errors import InputError


def ring(rng, centre, size, count):
    """A convex polygon."""
    angles = rng.uniform(0, 6.3) + (np.arange(count) + rng.uniform(-0.3, 0.3, count)) * 2 * np.pi / count
    return centre + np.column_stack([np.cos(angles), np.sin(angles)]) * size / 2


def keypoints(rng, centre, size, count, third=None):
    points = centre + rng.uniform(-0.5, 0.5, (count, 2)) * size
    return points if third is None else np.column_stack([points, third(count)])


def oriented(rng, centre, size):
    half = ring(rng, centre, size, 4)[:2]
    return np.vstack([half, 2 * centre - half])


# Each gives the numbers after a box, or a polygon and the numbers after it.
AFTER_A_BOX = {
    "confidence": lambda rng, *box: [rng.random()],
    "track id": lambda rng, *box: [rng.integers(50)],
    "confidence, id": lambda rng, *box: [rng.random(), rng.integers(2)],
    "id, confidence": lambda rng, *box: [rng.integers(50), rng.random()],
    "confidence, id, two attributes": lambda rng, *box: [rng.random(), rng.integers(50), 0, 1],
    **{f"{n} keypoints": lambda rng, *box, n=n: keypoints(rng, *box, n) for n in (1, 2, 5, 17)},
    **{
        f"{n} with visibility": lambda rng, *box, n=n: keypoints(rng, *box, n, lambda k: rng.integers(3, size=k))
        for n in (1, 2, 17)
    },
    "17 with confidences": lambda rng, *box: [*keypoints(rng, *box, 17, rng.random).ravel(), rng.random()],
}
POLYGONS = {
    "oriented": lambda rng, *box: (oriented(rng, *box), []),
    "oriented, confidence": lambda rng, *box: (oriented(rng, *box), [rng.random()]),
    "oriented, confidence, id": lambda rng, *box: (oriented(rng, *box), [rng.random(), rng.integers(50)]),
    **{f"{n} corners": lambda rng, *box, n=n: (ring(rng, *box, n), []) for n in (3, 4, 5, 20)},
    "any corners": lambda rng, *box: (ring(rng, *box, rng.integers(3, 12)), []),
    "any corners, confidence": lambda rng, *box: (ring(rng, *box, rng.integers(3, 12)), [rng.random()]),
    "any corners, confidence, id": lambda rng, *box: (
        ring(rng, *box, rng.integers(3, 12)),
        [rng.random(), rng.integers(50)],
    ),
}


@pytest.mark.parametrize("spread", [0.3, 0.02], ids=["anywhere", "centred"])
@pytest.mark.parametrize("layout", [*AFTER_A_BOX, *POLYGONS])
def test_each_layout_gives_the_true_boxes(files, layout, spread):
    rng, rows, expected = np.random.default_rng(0), [], []
    for _ in range(40):
        centre, size = 0.5 + rng.uniform(-spread, spread, 2), rng.uniform(0.05, 0.3, 2)
        if layout in POLYGONS:
            points, extras = POLYGONS[layout](rng, centre, size)
            rows.append([*points.ravel(), *extras])
            expected.append([*points.min(0), *points.max(0)])
        else:
            rows.append([*centre, *size, *np.ravel(AFTER_A_BOX[layout](rng, centre, size))])
            expected.append([*(centre - size / 2), *(centre + size / 2)])
    text = "".join(f"0 {' '.join(f'{value:.6g}' for value in row)}\n" for row in rows)
    dataset = files.load({"classes.txt": "cat", "a.jpg": None, "a.txt": text})
    assert dataset.splits["train"].boxes == pytest.approx(np.array(expected) * [64, 48, 64, 48], abs=0.01)
    assert bool(dataset.notes) == (layout not in ("oriented", "any corners"))


@pytest.mark.parametrize("first", ["7", "0.95"])
def test_an_id_or_confidence_before_the_box(files, first):
    dataset = files.load({"classes.txt": "a", "a.jpg": None, "a.txt": f"0 {first} .5 .5 .25 .25\n" * 5})
    assert (files.boxes(dataset), len(dataset.notes)) == ([("a", 24, 18, 40, 30)] * 5, 1)


def test_the_yaml_files_task_decides(files):
    content = {"a.jpg": None, "a.txt": "0 .5 .5 .25 .25 .75 1"}
    assert files.boxes(files.load(content | {"data.yaml": "names: [a]"})) == [("a", 24, 18, 40, 30)]
    assert files.boxes(files.load({"data.yaml": "names: [a]\ntask: segment"})) == [("a", 16, 12, 48, 48)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["0 .1 .1 .9 .1 .9 .9", "0 .1 .1 .9 .1 .9 .9 .2"], "line 2: a row is a class and"),
        (["0 .5 .5 .2 .2 -0.78"], "write a turned box as its four corners"),
        ([f"0 .6 .6 .9{n} .9" for n in range(6)], "look like x1 y1 x2 y2"),
    ],
)
def test_refusals(files, rows, cause):
    with pytest.raises(InputError, match=cause):
        files.load({"classes.txt": "cat", "a.jpg": None, "a.txt": "\n".join(rows)})
