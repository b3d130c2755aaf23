"""The splits that training uses: the data's own, a held-out validation part, or a published protocol."""

import logging
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..errors import InputError
from .records import Dataset, Records

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1
HELD_OUT_MOST = 2000
_HELD_OUT_OF_07_12 = 500
_MOST_COPIES = 4
_SEED = 0  # not the run's seed: runs that are compared must be scored on the same images
_PAPER_SHARES = {"A": 0.1, "B": 0.15, "C": 0.2}  # of val, and of test
_VOC2007_IDS = frozenset(f"{number:06d}" for number in range(1, 9964))
_VOC2007_TEST_SIZE = 4952


def training_splits(dataset: Dataset, protocol: str | None = None) -> Dataset:
    """The data set with a "train" and a "val" split. A test split never becomes either, but for "A", "B" and "C".

    Those are the first paper's ratios over all of VOC2007; "07+12" trains on both years' trainval. Data that a
    protocol was not made for keeps its own splits.
    """
    if protocol is not None:
        if protocol not in (*_PAPER_SHARES, "07+12"):
            raise InputError(f"Unknown split protocol {protocol!r}: choose A, B, C or 07+12")
        splits = _voc_07_12(dataset) if protocol == "07+12" else _paper_splits(dataset, _PAPER_SHARES[protocol])
        if splits:
            return replace(dataset, splits=splits)
        needs = "VOC2007 and VOC2012" if protocol == "07+12" else "the whole of VOC2007"
        logger.warning("Split protocol %s needs %s, so the data's own splits are used.", protocol, needs)

    source = "train" if "train" in dataset.splits else "val"
    if source not in dataset.splits:
        raise InputError(f"{dataset.root}: there is only a test split, and training needs a train split")
    pool = dataset.splits[source]
    if not len(pool.boxes):
        raise InputError(f"{dataset.root}: the {source} split has no boxes to learn from")
    if source == "train" and "val" in dataset.splits:
        return dataset
    if len(pool) < 2:
        raise InputError(f"{dataset.root}: training needs at least 2 images, so that one can be held out")
    train, val = _hold_out(pool, min(max(1, round(HELD_OUT_SHARE * len(pool))), HELD_OUT_MOST))
    logger.warning(
        "The data has no %s split: %d of the %d %s images are held out for validation (seed %d).",
        *("validation" if source == "train" else "train", len(val), len(pool), source, _SEED),
    )
    ids = dataset.category_ids_of(source)
    return replace(
        dataset,
        splits={"train": train, "val": val} | {name: part for name, part in dataset.splits.items() if name == "test"},
        split_category_ids=dataset.split_category_ids | {"train": ids, "val": ids},
    )


def _shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(_SEED).permutation(count)  # the one generator that NumPy keeps the same for ever


def _copies(pool: Records) -> list[list[int]]:
    """Groups that are one photo: Roboflow's augmented a_jpg.rf.HASH.jpg, or a few images with the very same boxes.

    No pixels are read, so scoring without the images holds out the same ones.
    """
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


def _hold_out(pool: Records, count: int) -> tuple[Records, Records]:
    """Copies of one photo stay together, every class stays in training, and val has a box, as far as can be."""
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
    train, val = _hold_out(pool, _HELD_OUT_OF_07_12)
    return {"train": train, "val": val, "test": test}


def _is_voc(dataset: Dataset) -> bool:
    return dataset.format == "voc" and {"aeroplane", "tvmonitor"} <= set(dataset.class_names)
