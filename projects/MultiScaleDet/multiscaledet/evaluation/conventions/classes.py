"""Which class each category of a detections file stands for."""

import logging
from collections.abc import Sequence

import numpy as np

from ...data.records import Dataset, UserId
from ...errors import InputError
from ..detection_files import Category, DetectionFile, id_text, some_of

logger = logging.getLogger(__name__)

_UNKNOWN = -1
_LEAST_WINS, _WINS_A_LOSS = 4, 4
_LEAST_ACCURACY = 0.6  # of another numbering, on the detections that lie on an object
_LEAST_CONSISTENCY = 0.8  # of a numbering that is none of the known ones
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


def class_indices(found: DetectionFile, dataset: Dataset, split: str, sightings: np.ndarray) -> np.ndarray:
    """The class of each of the file's categories.

    `sightings` is (N, 2): for detections that lie on an object, the category's position and the object's class.
    """
    names, ids = dataset.class_names, dataset.category_ids_of(split)
    stated = _indices(found.categories, ids, names)
    categories, classes = sightings.T
    is_right = stated[categories] == classes
    others: dict[tuple[int, ...], tuple[str, np.ndarray]] = {}
    for description, numbers in _numberings(ids, names).items():
        indices = _indices(found.categories, numbers, names)
        if _UNKNOWN not in indices:
            others.setdefault(tuple(indices.tolist()), (description, indices))
    ranked = sorted(others.values(), key=lambda other: -np.count_nonzero(other[1][categories] == classes))
    verdicts = [indices[categories] == classes for _, indices in ranked[:2]]

    if verdicts and _is_clearly_better(verdicts[0], is_right, _LEAST_ACCURACY):
        description, indices = ranked[0]
        if _UNKNOWN not in stated and len(np.unique(categories)) == 1:
            # A detector that always names the same wrong class would look just like this.
            logger.warning("%s: scored as written, but category_id would fit better as %s", found.path, description)
            return stated
        if len(verdicts) > 1 and verdicts[0].sum() == verdicts[1].sum():
            raise InputError(
                f"{found.path}: category_id could be {description}, or {ranked[1][0]}. "
                "Give each detection a category_name"
            )
        logger.warning("%s: category_id is read as %s, which fits the labels", found.path, description)
        return indices

    if _UNKNOWN in stated:
        unknown = (
            f"category_id {number!r}" if name is None else f"category_name {name!r}"
            for (number, name), index in zip(found.categories, stated, strict=True)
            if index == _UNKNOWN
        )
        known = some_of(f"{number} ({name})" for number, name in zip(ids, names, strict=True))
        raise InputError(f"{found.path}: the labels have no {some_of(unknown)}. They have {known}")
    if all(category.name is None for category in found.categories):
        _refuse_unknown_numbering(found, names, sightings, is_right)
    return stated


def _indices(categories: list[Category], ids: Sequence[UserId], names: list[str]) -> np.ndarray:
    by_id = {id_text(number): index for index, number in enumerate(ids)}
    by_name = {name: index for index, name in enumerate(names)}
    # Some tools write the name as the id. Names that are numbers would be mistaken for ids.
    by_id_or_name = {name: index for name, index in by_name.items() if not name.isdecimal()} | by_id
    indices = [
        by_id_or_name.get(id_text(number), _UNKNOWN) if name is None else by_name.get(name, _UNKNOWN)
        for number, name in categories
    ]
    return np.array(indices, dtype=np.int64)


def _numberings(ids: list[UserId], names: list[str]) -> dict[str, list[int]]:
    """The number of each class under each of the other usual numberings."""
    orders: dict[str, Sequence[UserId]] = {"the labels' list of classes": range(len(names)), "the sorted names": names}
    numberings = {}
    if len(numbers := [number for number in ids if isinstance(number, int)]) == len(ids):
        numberings["the labels' id plus 1"] = [number + 1 for number in numbers]
        numberings["the labels' id minus 1"] = [number - 1 for number in numbers]
        orders["the labels' sorted ids"] = numbers
    for order, keys in orders.items():
        for first in (0, 1):
            numberings[f"the position in {order}, from {first}"] = (np.argsort(np.argsort(keys)) + first).tolist()
    if all(name.isdecimal() for name in names):
        numberings["the class's name"] = list(map(int, names))
    if len(names) == len(_COCO_IDS):
        numberings["COCO's own id, from 1 to 90"] = _COCO_IDS
    return numberings


def _is_clearly_better(is_right: np.ndarray, was_right: np.ndarray, least_accuracy: float) -> bool:
    wins, losses = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())
    return bool(wins >= max(_LEAST_WINS, _WINS_A_LOSS * losses) and is_right.mean() >= least_accuracy)


def _refuse_unknown_numbering(
    found: DetectionFile, names: list[str], sightings: np.ndarray, was_right: np.ndarray
) -> None:
    """Refuse a file whose ids each keep landing on one other class. The classes that never show cannot be known."""
    pairs, counts = np.unique(sightings, axis=0, return_counts=True)
    usual = dict(pairs[np.argsort(counts)][np.sort(counts) > 1].tolist())  # the most frequent comes last, and stays
    if len(set(usual.values())) < 2:
        return
    is_right = np.array([usual.get(category) == index for category, index in sightings.tolist()])
    if _is_clearly_better(is_right, was_right, _LEAST_CONSISTENCY) and was_right.mean() < is_right.mean() / 2:
        seen = some_of(f"{found.categories[category][0]} on {names[index]}" for category, index in usual.items())
        raise InputError(
            f"{found.path}: the classes seem to be numbered in another way than in the labels: the file has {seen}. "
            "Give each detection a category_name, or score the file as it is with --as-written"
        )
