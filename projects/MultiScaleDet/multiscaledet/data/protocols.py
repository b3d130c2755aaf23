"""The fixed splits of Pascal VOC that the papers use."""

import logging
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..errors import InputError
from .records import Dataset, Records

logger = logging.getLogger(__name__)

_HELD_OUT_OF_07_12 = 500
_MOST_COPIES = 4
_SEED = 0  # not the run's seed: runs that are compared must be scored on the same images
_PAPER_SHARES = {"A": 0.1, "B": 0.15, "C": 0.2}  # of val, and of test
_VOC2007_IDS = frozenset(f"{number:06d}" for number in range(1, 9964))
_VOC2007_TEST_SIZE = 4952


def protocol_splits(dataset: Dataset, protocol: str | None) -> Dataset | None:
    """The data set in a protocol's splits, or None if there is no protocol or it was not made for this data.

    "A", "B" and "C" are the first paper's ratios over all of VOC2007, and "07+12" trains on both years' trainval.
    """
    if not protocol:
        return None
    if protocol not in (*_PAPER_SHARES, "07+12"):
        raise InputError(f"Unknown split protocol {protocol!r}: choose A, B, C or 07+12")
    splits = _voc_07_12(dataset) if protocol == "07+12" else _paper_splits(dataset, _PAPER_SHARES[protocol])
    if splits:
        return replace(dataset, splits=splits)
    needs = "VOC2007 and VOC2012" if protocol == "07+12" else "the whole of VOC2007"
    logger.warning("Split protocol %s needs %s, so the data's own splits are used.", protocol, needs)
    return None


def _joined(dataset: Dataset, names: tuple[str, ...]) -> Records:
    empty = next(iter(dataset.splits.values()))[:0]
    return sum((dataset.splits[name] for name in names if name in dataset.splits), empty)


def _voc2007_part(records: Records) -> Records:
    """In the order of the ids, so that the result does not depend on the lists that they came from."""
    positions = {str(image_id): index for index, image_id in enumerate(records.image_ids)}
    return records.select(positions[image_id] for image_id in sorted(_VOC2007_IDS.intersection(positions)))


def _paper_splits(dataset: Dataset, share: float) -> dict[str, Records] | None:
    photos = _voc2007_part(_joined(dataset, ("train", "val", "test")))
    if not _is_voc(dataset) or len(photos) < len(_VOC2007_IDS):
        return None
    count = round(share * len(photos))
    test, val, train = (photos.select(np.sort(part)) for part in np.split(_shuffled(len(photos)), [count, 2 * count]))
    return {"train": train, "val": val, "test": test}


def _voc_07_12(dataset: Dataset) -> dict[str, Records] | None:
    pool, test = _joined(dataset, ("train", "val")), _voc2007_part(_joined(dataset, ("test",)))
    has_2012 = any(re.fullmatch(r"20\d\d_\d{6}", str(image_id)) for image_id in pool.image_ids)
    if not (_is_voc(dataset) and has_2012 and len(_voc2007_part(pool)) and len(test) == _VOC2007_TEST_SIZE):
        return None
    train, val = hold_out_by_position(pool, _HELD_OUT_OF_07_12)
    return {"train": train, "val": val, "test": test}


def _is_voc(dataset: Dataset) -> bool:
    return dataset.format == "voc" and {"aeroplane", "tvmonitor"} <= set(dataset.class_names)


def _shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(_SEED).permutation(count)  # the one generator that NumPy keeps the same for ever


def _copies(pool: Records) -> list[list[int]]:
    """Groups that are one photo: Roboflow's augmented a_jpg.rf.HASH.jpg, or a few images with the very same boxes."""
    named, labelled = defaultdict(list), defaultdict(list)
    for index, name in enumerate(pool.file_names):
        if ".rf." in name or not pool.box_counts[index]:
            named[re.sub(r"\.rf\.\w+\.\w+$", "", name)].append(index)
        else:
            labelled[pool.boxes[pool.offsets[index] : pool.offsets[index + 1]].tobytes()].append(index)
    groups = list(named.values())
    for group in labelled.values():
        groups += [group] if len(group) <= _MOST_COPIES else [[index] for index in group]  # more: a fixed camera
    return sorted(groups) if len(groups) > 1 else [[index] for index in range(len(pool))]


def hold_out_by_position(pool: Records, count: int) -> tuple[Records, Records]:
    """Train and val. Where possible, copies stay together, every class stays in training, and val has a box."""
    groups = _copies(pool)
    groups = [groups[index] for index in _shuffled(len(groups))]

    remaining = np.bincount(pool.classes)
    held: list[int] = []
    for group in groups:
        classes = np.concatenate([pool.classes[pool.offsets[index] : pool.offsets[index + 1]] for index in group])
        after = remaining - np.bincount(classes, minlength=len(remaining))
        if after[classes].all() and (held or len(classes)):
            held += group
            remaining = after
        if len(held) >= count:
            break
    held = held or min(groups, key=lambda group: pool.box_counts[group].sum())
    return pool.select(np.setdiff1d(np.arange(len(pool)), held)), pool.select(sorted(held))
