"""What a model's detections say about a label, and what the labels say about a detection, as a few numbers each."""

from typing import NamedTuple

import numpy as np

from ..matching import MATCH_IOU, UNMATCHED, Overlaps, find_overlaps
from ..tables import Detections, Objects

_NEAR_IOU, _CLASS_IOU = 0.05, 0.4
_SUPPORT_IOUS = (0.1, 0.3, 0.5, 0.7)
_SCORE_FLOOR = 0.01  # added before the logarithm, since a score of 0 only means that the detection was not kept
_BORROWED = 5  # average labels that are added to the mean of a class, to steady a rare one
_LEAST_SCORE = 0.03  # of a detection that may be a missing label


class LabelEvidence(NamedTuple):
    features: np.ndarray  # (M, F)
    nearest: np.ndarray  # (M,) the row of the detection that is most likely the label's object, or UNMATCHED
    rival: np.ndarray  # (M,) the row of the best detection of another class on the label, or UNMATCHED


class Evidence:
    """One split's labels and detections."""

    def __init__(self, objects: Objects, detections: Detections, image_sizes: np.ndarray, class_count: int) -> None:
        self.objects, self.detections, self.image_sizes, self.class_count = (
            objects,
            detections,
            image_sizes,
            class_count,
        )
        self._pairs = pairs = find_overlaps(objects, detections, _NEAR_IOU / 5, same_class=False)
        count, best = len(detections.scores), pairs.best()
        # Each detection's owner is the label that it overlaps most.
        self._owner = np.full(count, UNMATCHED)
        self._owner[best.detections] = best.objects
        self._owner_iou = _largest(best.detections, best.ious, count)
        others = pairs.where(pairs.objects != self._owner[pairs.detections])
        self._second_iou = _largest(others.detections, others.ious, count)
        self._usual_shapes = _usual_shapes(objects, class_count)
        on_label = pairs.where(pairs.ious >= _CLASS_IOU)
        scores = _largest(on_label.objects, detections.scores[on_label.detections], len(objects.boxes))
        support = np.log(scores + _SCORE_FLOOR)
        # How well the model sees each class. Where it sees few of the objects, one more miss says little.
        totals = np.bincount(objects.classes, support - support.mean(), class_count)
        self._class_support = totals / (np.bincount(objects.classes, minlength=class_count) + _BORROWED)

    def of_labels(self, labels: Objects, replaced: np.ndarray) -> LabelEvidence:
        """The evidence on real or simulated labels. `replaced` is the real label that each stands in for, if any."""
        found, count = self.detections, len(labels.boxes)
        pairs = find_overlaps(labels, found, _NEAR_IOU, same_class=False)
        is_own = self._owner[pairs.detections] == replaced[pairs.objects]
        elsewhere = np.where(is_own, self._second_iou[pairs.detections], self._owner_iou[pairs.detections])
        pairs = pairs.where(pairs.ious >= np.where(elsewhere < 0.3, 0, elsewhere))  # not a neighbour's detection
        scores, rows = found.scores[pairs.detections], pairs.objects
        is_same = found.classes[pairs.detections] == labels.classes[rows]

        def support(keep: np.ndarray) -> np.ndarray:
            return np.log(_largest(rows[keep], scores[keep], count) + _SCORE_FLOOR)

        nearest, nearest_iou = _best_detection(pairs, scores * pairs.ious**0.5, count)
        nearest_score = np.append(found.scores, 0)[nearest]
        on_it = pairs.ious >= np.minimum(_CLASS_IOU, nearest_iou[rows])
        rival, _ = _best_detection(pairs.where(on_it & ~is_same), scores[on_it & ~is_same], count)
        same, other = support(on_it & is_same), support(on_it & ~is_same)
        size = _log_shapes(labels.boxes)[:, 0]
        columns = [
            *(support(pairs.ious >= iou) for iou in _SUPPORT_IOUS),
            same,
            other,
            np.maximum(other - same, 0),
            nearest_score,
            nearest_iou,
            np.maximum(nearest_iou - 0.6, 0),
            nearest_score * (1 - nearest_iou),
            size,
            self._class_support[labels.classes],
            self._oddness(labels.boxes, labels.classes),
            self._is_at_edge(labels.boxes, labels.images),
        ]
        return LabelEvidence(np.column_stack(columns), nearest, rival)

    def of_detections(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of the detections that lead their neighbours, whether each has a label, and their features.

        The features of one with a label are those that it would have if the label were missing.
        """
        found = self.detections
        rows = leading_detections(found)
        is_labelled = self._owner_iou >= MATCH_IOU
        pairs = self._pairs
        pairs = pairs.where(~is_labelled[pairs.detections] | (pairs.objects != self._owner[pairs.detections]))
        areas = _area(found.boxes[pairs.detections]), _area(self.objects.boxes[pairs.objects])
        common = pairs.ious * (areas[0] + areas[1]) / (1 + pairs.ious)
        inside = np.where(self.objects.crowd[pairs.objects], pairs.ious, common / areas[0])
        overlaps = (pairs.ious, inside, np.minimum(common / areas[1], 1))
        columns = [
            np.log(found.scores[rows]),
            found.scores[rows],
            *(_largest(pairs.detections, overlap, len(found.scores))[rows] for overlap in overlaps),
            _log_shapes(found.boxes[rows])[:, 0],
            self._oddness(found.boxes[rows], found.classes[rows]),
            self._is_at_edge(found.boxes[rows], found.images[rows]),
        ]
        return rows, is_labelled[rows], np.column_stack(columns)

    def _oddness(self, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """How unusual each box's size and aspect ratio are for its class."""
        means, variances = self._usual_shapes
        return np.log1p((_log_shapes(boxes) - means[classes]) ** 2 / variances[classes])

    def _is_at_edge(self, boxes: np.ndarray, images: np.ndarray) -> np.ndarray:
        """An object that the image's edge cuts off is harder both to label and to detect."""
        margins = np.hstack([boxes[:, :2], self.image_sizes[images] - boxes[:, 2:]])
        return (margins < 0.1 * np.tile(boxes[:, 2:] - boxes[:, :2], 2)).any(axis=1)


def leading_detections(detections: Detections) -> np.ndarray:
    """The rows of the detections that no better-scored one, of any class, covers. Each stands for one object."""
    strong = detections.above(_LEAST_SCORE)
    never = np.zeros(len(strong.scores), bool)
    as_objects = Objects(strong.images, strong.classes, strong.boxes, _area(strong.boxes), never, never)
    pairs = find_overlaps(as_objects, strong, MATCH_IOU, same_class=False)
    return np.setdiff1d(np.arange(len(never)), pairs.detections[pairs.objects < pairs.detections])


def _largest(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """(count,) the largest value of each row, or 0."""
    largest = np.zeros(count)
    np.maximum.at(largest, rows, values)
    return largest


def _best_detection(pairs: Overlaps, merits: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each label, the row of its detection with the highest merit or UNMATCHED, and their IoU."""
    ranked = pairs.where(np.argsort(-merits, kind="stable"))
    best = ranked.where(np.unique(ranked.objects, return_index=True)[1])
    rows = np.full(count, UNMATCHED)
    rows[best.objects] = best.detections
    return rows, _largest(best.objects, best.ious, count)


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)


def _log_shapes(boxes: np.ndarray) -> np.ndarray:
    """(N, 2) logarithms of each box's size and aspect ratio."""
    width, height = np.log(np.maximum(boxes[:, 2:] - boxes[:, :2], 1)).T
    return np.column_stack([(width + height) / 2, width - height])


def _usual_shapes(objects: Objects, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """(classes, 2) means and variances of the log shapes. A rare class leans on those of all classes."""
    shapes = _log_shapes(objects.boxes)
    moments = []
    for values in (shapes, shapes**2):
        sums = np.zeros((class_count, 2)) + _BORROWED * values.mean(axis=0)
        np.add.at(sums, objects.classes, values)
        moments.append(sums / (np.bincount(objects.classes, minlength=class_count)[:, None] + _BORROWED))
    return moments[0], moments[1] - moments[0] ** 2 + 0.01
