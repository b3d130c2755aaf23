import numpy as np
import pytest

from multiscaledet.data.records import Dataset, Records
from multiscaledet.data.splits import training_splits
from multiscaledet.errors import InputError


def records(names, classes=None, corners=None):
    """One box an image."""
    count = len(names)
    ones, no = np.ones(count, np.int64), np.zeros(count, bool)
    boxes = np.array([0, 0, 1, 1]) + np.array(range(count) if corners is None else corners, float)[:, None]
    paths, ids = (np.array([form.format(name).encode() for name in names]) for form in ("/{}.jpg", '"{}"'))
    return Records(paths, ids, ones, ones, no, ones, boxes, np.array(classes or [0] * count), no, no, ones)


def split(protocol=None, **splits):
    result = training_splits(Dataset("set", "voc", ["aeroplane", "tvmonitor"], [0, 1], splits), protocol)
    ids = {name: set(part.image_ids) for name, part in result.splits.items()}
    assert sum(map(len, ids.values())) == len(set().union(*ids.values()))
    return ids


def sizes(ids):
    return [len(ids[name]) for name in ("train", "val", "test")]


def voc2007():
    ids = [f"{number:06d}" for number in range(1, 9964)]
    return {"train": records(ids[:2501]), "val": records(ids[2501:5011]), "test": records(ids[5011:])}


def test_own_splits_are_kept():
    assert split(train=records("ab"), val=records("c")) == {"train": {"a", "b"}, "val": {"c"}}


@pytest.mark.parametrize("source", ["train", "val"])
def test_val_is_held_out_the_same_each_time_and_never_from_test(caplog, source):
    splits = {source: records(range(50)), "test": records("xy")}
    assert split(**splits) == split(**splits)
    assert sizes(split(**splits)) == [45, 5, 2]
    assert f"5 of the 50 {source} images are held out" in caplog.text


def test_a_rare_class_stays_in_training():
    for rare in range(10):
        assert str(rare) in split(train=records(range(10), [int(n == rare) for n in range(10)]))["train"]


def test_copies_of_a_photo_stay_together():
    augmented = split(train=records([f"{photo}_jpg.rf.{copy}" for photo in range(20) for copy in "abc"]))
    repeated = split(
        train=records([f"{photo}_{copy}" for photo in range(20) for copy in "abc"], None, np.arange(60) // 3)
    )
    for ids in (augmented, repeated):
        train, val = ({name.split("_")[0] for name in ids[part]} for part in ("train", "val"))
        assert (len(train), len(val), train & val) == (18, 2, set())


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
