"""How well one reading of a file's best detections fits the labels, whatever their classes."""

from dataclasses import dataclass

import numpy as np

from ...data.records import Records
from ..matching import MATCH_IOU, Overlaps, find_overlaps
from ..tables import Detections, Objects

_LEAST_WINS = 5  # detections that one reading must fit better than another
_LEAST_GAIN = 0.1  # in IoU, for such a win
_EXACT_IOU, _EXACT_WINS = 0.98, 3  # an exact fit is hardly chance, and counts as several wins
_WINS_A_LOSS = 4
_SCALE_STEP, _SIZE_TOLERANCE = 0.02, 0.25  # both are logarithms of ratios
_LEAST_SHARE, _LEAST_MEDIAN_IOU, _MOST_BIAS = 0.25, 0.65, 0.08


def nearest_pairs(objects: Objects, detections: Detections) -> Overlaps:
    """Each detection with the object that it covers best, of any class. An object keeps its best-scored detection."""
    pairs = find_overlaps(objects, detections, MATCH_IOU, same_class=False)
    pairs = pairs.where(~objects.crowd[pairs.objects]).best()
    return pairs.where(np.unique(pairs.objects, return_index=True)[1])


@dataclass(frozen=True)
class Fit:
    ious: np.ndarray  # (N,) each detection's IoU with its object, or 0
    is_convincing: bool  # many detections fit, as closely as a detector's do, and not all off to one side
    bias: np.ndarray | float = 0.0  # (4,) the median offset of each edge, as a share of the object's size

    def beats(self, other: "Fit") -> bool:
        gains = self.ious - other.ious
        wins = np.where(self.ious >= _EXACT_IOU, _EXACT_WINS, 1)[gains > _LEAST_GAIN].sum()
        return bool(wins >= max(_LEAST_WINS, _WINS_A_LOSS * np.count_nonzero(gains < -_LEAST_GAIN)))


class Sample:
    """Some detections, placed on the images at `positions` in `records`."""

    def __init__(self, records: Records, positions: np.ndarray) -> None:
        self._is_placed = positions >= 0
        images, self._images = np.unique(positions.clip(0), return_inverse=True)
        self._objects = Objects.from_records(records.select(images))
        self.image_sizes = np.column_stack([records.widths, records.heights])[images[self._images]]

    def fit(self, boxes: np.ndarray) -> Fit:
        """`boxes` is (N, 4) x1, y1, x2, y2 in pixels."""
        boxes, unused = boxes * self._is_placed[:, None], np.zeros(len(boxes))
        pairs = nearest_pairs(self._objects, Detections(self._images, unused, boxes, unused))
        ious = np.zeros(len(boxes))
        ious[pairs.detections] = pairs.ious
        possible = min(int(self._is_placed.sum()), len(self._objects.boxes))
        if len(pairs.ious) < max(_LEAST_SHARE * possible, 1):
            return Fit(ious, False)
        labelled = self._objects.boxes[pairs.objects]
        offsets = (boxes[pairs.detections] - labelled) / np.tile(labelled[:, 2:] - labelled[:, :2], 2)
        bias = np.median(offsets, axis=0)
        return Fit(ious, bool(np.median(pairs.ious) >= _LEAST_MEDIAN_IOU and np.abs(bias).max() <= _MOST_BIAS), bias)

    def likely_scale(self, boxes: np.ndarray) -> np.ndarray:
        """(2,) the factors in x and y that would best explain these boxes as scaled objects.

        Each pair of a box and an object on one image votes for the ratio of their centres, if their sizes agree.
        """
        rows, columns = np.nonzero(self._images[:, None] == self._objects.images)
        found, labelled = boxes[rows], self._objects.boxes[columns]
        with np.errstate(divide="ignore", invalid="ignore"):
            by_centre = np.log((found[:, :2] + found[:, 2:]) / (labelled[:, :2] + labelled[:, 2:]))
            by_size = np.log((found[:, 2:] - found[:, :2]) / (labelled[:, 2:] - labelled[:, :2]))
            votes = by_centre[(np.abs(by_centre - by_size) < _SIZE_TOLERANCE).all(axis=1)]
        if not len(votes):
            return np.ones(2)
        steps, counts = np.unique((votes / _SCALE_STEP).round(), axis=0, return_counts=True)
        is_near = (np.abs(votes / _SCALE_STEP - steps[counts.argmax()]) < 1.5).all(axis=1)
        return np.exp(np.median(votes[is_near], axis=0))
