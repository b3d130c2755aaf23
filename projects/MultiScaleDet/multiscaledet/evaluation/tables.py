"""The two tables that scoring compares: a split's labelled objects, and detections on it.

Both have a row for each box. `images` holds positions in the split, `classes` positions in the class names, and
`boxes` is (N, 4) float64 x1, y1, x2, y2 in pixels from 0.
"""

from dataclasses import dataclass

import numpy as np

from multiscaledet.data.records import Records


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
    """Sorted by falling score, then by image, so that the order in which images were processed does not matter."""

    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Detections":
        """`rows` is (N, 7): image, class, score, x1, y1, x2, y2."""
        rows = rows[np.lexsort((rows[:, 0], -rows[:, 2]))]
        return cls(rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64), rows[:, 3:], rows[:, 2])

    def above(self, threshold: float) -> "Detections":
        count = np.count_nonzero(self.scores >= threshold)
        return Detections(self.images[:count], self.classes[:count], self.boxes[:count], self.scores[:count])


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
