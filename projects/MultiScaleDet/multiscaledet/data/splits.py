"""The splits that training and scoring use, such that no scored image, nor a copy of one, was trained on."""

import hashlib
import logging
import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..errors import InputError
from .cache import cache_file, load_arrays, save_arrays
from .fingerprints import LEAST_CACHED, fingerprints
from .holdout import NEITHER, TRAIN, VAL, choose_sides
from .look_alikes import find_copies
from .memory import SeenImages, distinct
from .protocols import protocol_splits
from .records import Dataset, Records, describe

logger = logging.getLogger(__name__)

_RULES_VERSION = b"1"  # raise it when a rule or threshold changes, so that cached answers are not used


def training_splits(dataset: Dataset, protocol: str | None = None, seen: SeenImages | None = None) -> Dataset:
    """The data set with a "train" and a "val" split. Where it has no val, one is held out. Test never becomes either.

    `seen` is the memory of the checkpoint that the run continues or starts from. What it trained on is left out of val
    and test, and so are copies of the train split's images.
    """
    seen = seen or SeenImages()
    if published := _published(dataset, protocol):
        return _require_scorable(_without_trained(published, seen, identical_only=True), "val")
    source = "train" if "train" in dataset.splits else "val"
    if source not in dataset.splits:
        raise InputError(f"{dataset.root}: there is only a test split, and training needs a train split")
    pool = dataset.splits[source]
    if not len(pool.boxes):
        raise InputError(f"{dataset.root}: the {source} split has no boxes to learn from")
    if source == "train" and "val" in dataset.splits:
        clean = _without_trained(dataset, seen, also=pool)
        if _has_usable_val(clean, dataset):
            return clean
        pool += dataset.splits["val"]
        if _is_one_picture(_fingerprints(dataset, pool)):
            return dataset
    divided = _hold_out(dataset, pool, source, seen)
    if "test" not in dataset.splits:
        return divided
    clean = _without_trained(dataset, seen, also=divided.splits["train"], names=("test",))
    return replace(divided, splits=divided.splits | {name: clean.splits[name] for name in {"test"} & {*clean.splits}})


def scoring_splits(dataset: Dataset, protocol: str | None = None, seen: SeenImages | None = None) -> Dataset:
    """The splits to score a checkpoint on, without what its memory, `seen`, says that it trained on.

    Data with a train split and no val gets the val that training would hold out. Other data is not divided.
    """
    seen = seen or SeenImages()
    if published := _published(dataset, protocol):
        return _require_scorable(_without_trained(published, seen, identical_only=True), "val", "test")
    train = dataset.splits.get("train")
    if train and ("val" not in dataset.splits or _holds_any(dataset, train, seen.held_out)):
        return training_splits(dataset, None, seen)
    digests_only = len(seen.trained) and not seen.trained["thumbnail"].any()  # an exported model's memory
    clean = _without_trained(dataset, seen, also=train if digests_only else None)
    if train and not _has_usable_val(clean, dataset):
        return training_splits(dataset, None, seen)
    return _require_scorable(clean, "val", "test")


def remember(dataset: Dataset, seen: SeenImages | None = None) -> SeenImages:
    """The memory for the checkpoints of a run that trains on these splits, and whose ancestors have `seen` others."""
    trained = distinct(_fingerprints(dataset, dataset.splits["train"]), (seen or SeenImages()).trained)
    return SeenImages(trained, distinct(_fingerprints(dataset, dataset.splits["val"])))


def _published(dataset: Dataset, protocol: str | None) -> Dataset | None:
    """A benchmark's splits stay whole, look-alikes included, so that its scores compare with other people's."""
    is_coco = dataset.is_official_coco and {"train", "val"} <= dataset.splits.keys()
    return protocol_splits(dataset, protocol) or (dataset if is_coco else None)


def _fingerprints(dataset: Dataset, records: Records) -> np.ndarray:
    return fingerprints(records.file_names, dataset.root)


def _holds_any(dataset: Dataset, records: Records, pictures: np.ndarray) -> bool:
    return bool(len(pictures) and np.isin(_fingerprints(dataset, records)["digest"], pictures["digest"]).any())


def _has_usable_val(clean: Dataset, dataset: Dataset) -> bool:
    return "val" in clean.splits and bool(len(clean.splits["val"].boxes) or not len(dataset.splits["val"].boxes))


def _require_scorable(dataset: Dataset, *names: str) -> Dataset:
    if not dataset.splits.keys() & names:
        raise _nothing_unseen(dataset)
    return dataset


def _nothing_unseen(dataset: Dataset) -> InputError:
    return InputError(
        f"{dataset.root}: the checkpoint has trained on all of these images, or on look-alikes, so none can be scored "
        "as held out; add a val split of new images"
    )


def _is_one_picture(pictures: np.ndarray) -> bool:
    if same := bool((pictures["digest"] == pictures["digest"][0]).all()):
        logger.warning("All images are the same picture, so the val score says nothing about new images.")
    return same


def _without_trained(
    dataset: Dataset,
    seen: SeenImages,
    *,
    also: Records | None = None,
    names: tuple[str, ...] = ("val", "test"),
    identical_only: bool = False,
) -> Dataset:
    """Take out of the named splits what was trained on, or is about to be (`also`). An emptied split goes too."""
    trained = distinct(*([] if also is None else [_fingerprints(dataset, also)]), seen.trained)
    splits = dict(dataset.splits)
    for name in names if len(trained) else ():
        if name not in splits:
            continue
        pictures = _fingerprints(dataset, splits[name])
        if identical_only:
            leaked = _find_identical(dataset, pictures, trained)
        else:
            leaked = _cached(dataset, f"copies-in-{name}", _find_leaks, pictures, trained, seen=seen)
        if leaked.any():
            files = [
                os.path.relpath(file, dataset.root) for file in splits[name].select(leaked.nonzero()[0]).file_names
            ]
            logger.warning("%s", describe(f"Left out of {name}, as training images or copies of them", files))
            splits[name] = splits[name].select(np.flatnonzero(~leaked))
    return replace(dataset, splits={name: part for name, part in splits.items() if len(part)})


def _find_identical(dataset: Dataset, pictures: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """For a benchmark. The few duplicates between its own splits are part of it, and stay."""
    leaked = np.isin(pictures["digest"], trained["digest"])
    if leaked.any():
        leaked &= ~np.isin(pictures["digest"], _fingerprints(dataset, dataset.splits["train"])["digest"])
    return leaked


def _find_leaks(pictures: np.ndarray, trained: np.ndarray, seen: SeenImages) -> np.ndarray:
    """An image that the checkpoint itself held out keeps its place, unless a new training image is a copy of it."""
    held, leaked = np.isin(pictures["digest"], seen.held_out["digest"]), np.zeros(len(pictures), bool)
    leaked[held] = find_copies(pictures[held], trained, ~np.isin(trained["digest"], seen.trained["digest"]))
    leaked[~held] = find_copies(pictures[~held], trained, np.ones(len(trained), bool))
    return leaked


def _hold_out(dataset: Dataset, pool: Records, source: str, seen: SeenImages) -> Dataset:
    if len(pool) < 2:
        raise InputError(f"{dataset.root}: training needs at least 2 images, so that one can be held out")
    pictures = _fingerprints(dataset, pool)
    if _is_one_picture(pictures):
        sides = np.where(np.arange(len(pool)) == np.argmin(pool.box_counts), VAL, TRAIN)
    else:
        sides = _cached(dataset, "sides", choose_sides, pictures, pool.box_counts > 0, seen=seen)
    train, val = (pool.select(np.flatnonzero(sides == side)) for side in (TRAIN, VAL))
    if not len(val):
        raise _nothing_unseen(dataset)
    logger.warning(
        "The data has no separate %s split: %d of the %d %s images are held out for validation.",
        *("validation" if source == "train" else "train", len(val), len(pool), source),
    )
    if unused := np.count_nonzero(sides == NEITHER):
        logger.warning("%d images are left out of training, as they look too much like held-out ones.", unused)
    if lost := [dataset.class_names[index] for index in np.setdiff1d(val.classes, train.classes)]:
        logger.warning("%s", describe("Classes with no training image, as all of theirs are held out", lost))
    ids = dataset.category_ids_of(source)
    ids_by_split = dataset.split_category_ids | {"train": ids, "val": ids}
    return replace(dataset, splits={"train": train, "val": val}, split_category_ids=ids_by_split)


def _cached(
    dataset: Dataset, topic: str, compute: Callable[..., np.ndarray], *arrays: np.ndarray, seen: SeenImages
) -> np.ndarray:
    """`compute(*arrays, seen)`, or its earlier answer to the same question."""
    if max(map(len, arrays)) < LEAST_CACHED:
        return compute(*arrays, seen)
    question = hashlib.sha256(_RULES_VERSION)
    for array in (*arrays, seen.trained, seen.held_out):
        question.update(b"%d:" % len(array) + (array["digest"] if array.dtype.names else array).tobytes())
    file, key = cache_file(dataset.root, topic), question.hexdigest()
    if key not in (answers := load_arrays(file)):
        answers = dict(list(answers.items())[-3:]) | {key: compute(*arrays, seen)}
        save_arrays(file, **answers)
    return answers[key]
