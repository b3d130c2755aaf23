"""The two tables that scoring compares: a split's labelled objects, and detections on it.

Both have a row for each box. `images` holds positions in the split, `classes` positions in the class names, and
`boxes` is (N, 4) float64 x1, y1, x2, y2 in pixels from 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.records import Records, UserId


@dataclass(frozen=True)
class Objects:
    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    crowd: np.ndarray
    ignored: np.ndarray  # crowd or difficult: finding one earns nothing and missing one costs nothing

    @classmethod
    def from_records(cls, records: Records) -> "Objects":
        classes, ignored = records.classes.astype(np.int64), records.iscrowd | records.difficult
        return cls(records.box_images, classes, records.boxes, records.areas, records.iscrowd, ignored)

    def where(self, keep: np.ndarray) -> "Objects":
        return Objects(*(column[keep] for column in vars(self).values()))


@dataclass(frozen=True)
class Detections:
    """Sorted by falling score."""

    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray, ties: np.ndarray | None = None) -> "Detections":
        """`rows` is (N, 7): image, class, score, x1, y1, x2, y2. `ties` is the order in which equal scores rank."""
        order = np.arange(len(rows)) if ties is None else ties
        order = order[np.argsort(-rows[order, 2], kind="stable")]
        return cls(rows[order, 0].astype(np.int64), rows[order, 1].astype(np.int64), rows[order, 3:], rows[order, 2])

    def where(self, keep: np.ndarray | slice) -> "Detections":
        return Detections(self.images[keep], self.classes[keep], self.boxes[keep], self.scores[keep])

    def above(self, threshold: float) -> "Detections":
        return self.where(slice(np.count_nonzero(self.scores >= threshold)))


def voc_ties(rows: np.ndarray) -> np.ndarray:
    """The order of equal scores in `voc_eval`: that of NumPy's default sort on each class's rows.

    It matters for rounded scores, where a tie at the top of a class can move its 11-point AP by several points.
    """
    return np.concatenate([part[np.argsort(-rows[part, 2])] for part in rows_by_group(rows[:, 1].astype(np.int64), 1)])


def coco_ties(rows: np.ndarray, image_ids: Sequence[UserId]) -> np.ndarray:
    """The order of equal scores in pycocotools: by image id, and then as in the file."""
    by_id = sorted(range(len(image_ids)), key=lambda image: (isinstance(image_ids[image], str), image_ids[image]))
    return np.argsort(np.argsort(by_id)[rows[:, 0].astype(np.int64)], kind="stable")


def rows_by_group(groups: np.ndarray, at_least: int) -> list[np.ndarray]:
    """The rows of each group, such as a class or an image, in order. There are `at_least` that many groups."""
    ends = np.bincount(groups, minlength=at_least).cumsum()
    return np.split(np.argsort(groups, kind="stable"), ends[:-1])
