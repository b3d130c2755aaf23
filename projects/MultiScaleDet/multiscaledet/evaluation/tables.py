"""The two tables that scoring compares: a split's labelled objects, and detections on it.

Both have a row for each box. `images` holds positions in the split, `classes` positions in the class names, and
`boxes` is (N, 4) float64 x1, y1, x2, y2 in pixels from 0.
"""

from dataclasses import dataclass

import numpy as np

from ..data.records import Records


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


@dataclass(frozen=True)
class Detections:
    """Sorted by falling score."""

    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray, *, voc_ties: bool) -> "Detections":
        """`rows` is (N, 7): image, class, score, x1, y1, x2, y2.

        Equal scores go by image, or with `voc_ties` as in `voc_eval`: by NumPy's default sort of each class's rows.
        That shows: among rounded scores, a tie at the top of a class moves its 11-point AP by several points.
        """
        classes, scores = rows[:, 1].astype(np.int64), rows[:, 2]
        if voc_ties:
            order = np.concatenate([part[np.argsort(-scores[part])] for part in rows_by_class(classes, 1)])
        else:
            order = np.argsort(rows[:, 0], kind="stable")
        order = order[np.argsort(-scores[order], kind="stable")]
        return cls(rows[order, 0].astype(np.int64), classes[order], rows[order, 3:], scores[order])

    def above(self, threshold: float) -> "Detections":
        count = np.count_nonzero(self.scores >= threshold)
        return Detections(self.images[:count], self.classes[:count], self.boxes[:count], self.scores[:count])


def rows_by_class(classes: np.ndarray, at_least: int) -> list[np.ndarray]:
    """The rows of each class, in order, for `at_least` that many classes."""
    ends = np.bincount(classes, minlength=at_least).cumsum()
    return np.split(np.argsort(classes, kind="stable"), ends[:-1])


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
