from pathlib import Path

import numpy as np
import pytest

from multiscaledet.data.records import Dataset, Records
from multiscaledet.data.splits import training_splits
from multiscaledet.errors import InputError


def records(names):
    """One box an image, and no files."""
    count = len(names)
    ones, no = np.ones(count, np.int64), np.zeros(count, bool)
    boxes = np.array([0, 0, 1, 1]) + np.arange(count, dtype=float)[:, None]
    paths, ids = (np.array([form.format(name).encode() for name in names]) for form in ("/{}.jpg", '"{}"'))
    return Records(paths, ids, ones, ones, no, ones, boxes, ones * 0, no, no, ones)


def split(protocol=None, **splits):
    result = training_splits(Dataset(Path("/"), "voc", ["aeroplane", "tvmonitor"], [0, 1], splits), protocol)
    ids = {name: set(part.image_ids) for name, part in result.splits.items()}
    assert sum(map(len, ids.values())) == len(set().union(*ids.values()))
    return ids


def sizes(ids):
    return [len(ids[name]) for name in ("train", "val", "test")]


def voc2007():
    ids = [f"{number:06d}" for number in range(1, 9964)]
    return {"train": records(ids[:2501]), "val": records(ids[2501:5011]), "test": records(ids[5011:])}


@pytest.mark.parametrize(
    ("protocol", "expected"), [("A", [7971, 996, 996]), ("B", [6975, 1494, 1494]), ("C", [5977, 1993, 1993])]
)
def test_the_papers_ratios(protocol, expected):
    assert sizes(split(protocol, **voc2007())) == expected


def test_07_12():
    splits = voc2007()
    splits["train"] += records([f"2008_{number:06d}" for number in range(11540)])
    ids = split("07+12", **splits)
    assert ids["test"] == set(splits["test"].image_ids)
    assert len(ids["train"]) + len(ids["val"]) == 16551
    assert 500 <= len(ids["val"]) < 504
    assert split("A", **splits) == split("A", **voc2007())


@pytest.mark.parametrize("protocol", ["A", "07+12"])
def test_a_protocol_leaves_other_data_alone(caplog, protocol):
    splits = voc2007() | {"train": records(["000001"])}
    assert split(protocol, **splits) == split(**splits)
    assert "own splits are used" in caplog.text


@pytest.mark.parametrize(
    ("splits", "cause"),
    [({"test": records("ab")}, "only a test"), ({"train": records("a")}, "at least 2"), ({"protocol": "D"}, "Unknown")],
)
def test_refusals(splits, cause):
    with pytest.raises(InputError, match=cause):
        split(**splits)
