"""Which detection found which object, by the VOC rule or the COCO rule.

A matching is an array with an entry for each detection: the row of its object, or UNMATCHED for a false alarm.
A detection that is matched to an ignored object counts neither way.
"""

from typing import NamedTuple

import numpy as np

from .tables import Detections, Objects

UNMATCHED = -1
MATCH_IOU = 0.5
_PAIRS_AT_ONCE = 1 << 18  # bounds the memory, however crowded the images are


class Overlaps(NamedTuple):
    """Pairs of a detection's row and an object's row, with their IoU; by rising detection, then rising object."""

    detections: np.ndarray
    objects: np.ndarray
    ious: np.ndarray

    def where(self, keep: np.ndarray) -> "Overlaps":
        return Overlaps(*(column[keep] for column in self))

    def best(self) -> "Overlaps":
        """Each detection's pair with the highest IoU; of equals, the first."""
        order = np.lexsort((-self.ious, self.detections))
        return self.where(order[np.unique(self.detections[order], return_index=True)[1]])


def find_overlaps(objects: Objects, detections: Detections, min_iou: float, *, same_class: bool) -> Overlaps:
    """All pairs on one image that overlap by at least `min_iou`, which is above 0."""
    object_groups, detection_groups = objects.images, detections.images
    if same_class:
        object_groups = object_groups << 32 | objects.classes
        detection_groups = detection_groups << 32 | detections.classes
    by_group = np.argsort(object_groups, kind="stable")
    sorted_groups = object_groups[by_group]
    starts = np.searchsorted(sorted_groups, detection_groups)
    counts = np.searchsorted(sorted_groups, detection_groups, side="right") - starts

    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1
    found, labelled = detections.boxes.T.copy(), objects.boxes.T.copy()
    parts = []
    for chunk in np.split(np.arange(len(counts)), cuts):
        repeats = counts[chunk]
        rows = np.repeat(chunk, repeats)
        within_group = np.arange(len(rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        columns = by_group[starts[rows] + within_group]
        for low, high in ((0, 2), (1, 3)):  # most pairs do not touch, and one axis at a time drops them cheaply
            touch = (found[low][rows] < labelled[high][columns]) & (labelled[low][columns] < found[high][rows])
            rows, columns = rows[touch], columns[touch]
        ious = paired_iou(detections.boxes[rows], objects.boxes[columns], objects.crowd[columns])
        parts.append(Overlaps(rows, columns, ious).where(ious >= min_iou))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def paired_iou(found: np.ndarray, labelled: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """(N, 4), (N, 4) -> (N,). Against a crowd it is the share of the detection that lies inside, as in COCO."""
    common = _area(np.maximum(found[:, :2], labelled[:, :2]), np.minimum(found[:, 2:], labelled[:, 2:]))
    found_area = _area(found[:, :2], found[:, 2:])
    union = np.where(crowd, found_area, found_area + _area(labelled[:, :2], labelled[:, 2:]) - common)
    return np.divide(common, union, out=np.zeros_like(common), where=common > 0)


def _area(top_left: np.ndarray, bottom_right: np.ndarray) -> np.ndarray:
    sides = np.maximum(bottom_right - top_left, 0)
    return sides[:, 0] * sides[:, 1]


def match(objects: Objects, detections: Detections, thresholds: np.ndarray, *, voc: bool) -> np.ndarray:
    """(T, N): a matching for each IoU threshold."""
    pairs = find_overlaps(objects, detections, thresholds.min(), same_class=True)
    return match_pairs(objects, pairs, thresholds, len(detections.scores), voc=voc)


def match_pairs(objects: Objects, pairs: Overlaps, thresholds: np.ndarray, count: int, *, voc: bool) -> np.ndarray:
    """`match` for `count` detections whose overlaps are known.

    By falling score, each detection takes the first of its candidate objects that is still free. Under VOC's rule its
    only candidate is the object that it overlaps most. Under COCO's, its candidates are all the objects that it
    overlaps enough, by falling IoU, with the ignored ones last.
    """
    if voc:
        pairs, reusable = pairs.best(), objects.ignored
    else:
        order = np.lexsort((-pairs.objects, -pairs.ious, objects.ignored[pairs.objects], pairs.detections))
        pairs, reusable = pairs.where(order), objects.crowd
    matches = np.full((len(thresholds), count), UNMATCHED)
    for matching, threshold in zip(matches, thresholds, strict=True):
        _assign(pairs.where(pairs.ious > threshold if voc else pairs.ious >= threshold), reusable, matching)
    return matches


def _assign(candidates: Overlaps, reusable: np.ndarray, matching: np.ndarray) -> None:
    """Fill in `matching`. A `reusable` object stays free after a detection has taken it."""
    contested = np.zeros(len(reusable), bool)  # objects that some detection could exchange for another
    has_choice = np.bincount(candidates.detections)[candidates.detections] > 1
    contested[candidates.objects[has_choice]] = True

    # Any other object simply goes to its best-scored detection. Most do, and that needs no loop.
    simple = candidates.where(~contested[candidates.objects])
    granted = reusable[simple.objects]
    granted[np.unique(simple.objects, return_index=True)[1]] = True
    matching[simple.detections[granted]] = simple.objects[granted]

    rest = candidates.where(contested[candidates.objects])
    chosen: dict[int, int] = {}
    taken: set[int] = set()
    columns = (rest.detections, rest.objects, reusable[rest.objects])
    for detection, candidate, stays_free in zip(*(column.tolist() for column in columns), strict=True):
        if detection not in chosen and candidate not in taken:
            chosen[detection] = candidate
            if not stays_free:
                taken.add(candidate)
    matching[list(chosen)] = list(chosen.values())


def hits_and_false_alarms(objects: Objects, matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two masks of the shape of `matches`. A detection that is in neither lies on an ignored object."""
    counted = np.append(~objects.ignored, False)  # UNMATCHED indexes the last entry
    return counted[matches], matches == UNMATCHED
