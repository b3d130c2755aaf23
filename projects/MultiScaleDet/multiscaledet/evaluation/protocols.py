"""VOC's and COCO's protocols: which detections are hits and which are false alarms, at each IoU threshold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from .curves import Curve
from .matching import find_overlaps, hits_and_false_alarms, match, match_pairs
from .tables import Detections, Objects, rows_by_group

SIZE_EDGES = (0, 32**2, 96**2, 1e10)  # small, medium and large, in square pixels
OFFICIAL_MAX_DETECTIONS = 100
AT_50, AT_75 = 0, 5  # positions among the ten IoU thresholds
# These differ only in rounding, which decides an IoU that lies exactly on a threshold.
_VOC_IOUS, _COCO_IOUS = np.arange(50, 100, 5) / 100, np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Outcomes:
    """What became of N detections, sorted by falling score, at each of the ten IoU thresholds."""

    objects: Objects
    detections: Detections
    matching: np.ndarray  # (N,) at IoU 0.5
    hit: np.ndarray  # (10, N)
    false_alarm: np.ndarray  # (10, N)

    def class_rows(self, class_count: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each class that has objects to find: its index, the image of each object, and its detections' rows."""
        counted = ~self.objects.ignored
        images = self.objects.images[counted]
        object_rows = rows_by_group(self.objects.classes[counted], class_count)
        for index, rows in enumerate(rows_by_group(self.detections.classes, class_count)):
            if len(object_rows[index]):
                yield index, images[object_rows[index]], rows

    def curves(self, rows: np.ndarray | slice, object_count: int, image_count: int) -> Iterator[Curve]:
        """The curve of these detections at each IoU threshold."""
        scores = self.detections.scores[rows]
        for hit, false_alarm in zip(self.hit, self.false_alarm, strict=True):
            yield Curve.from_outcomes(scores, hit[rows], false_alarm[rows], object_count, image_count)


def voc_outcomes(objects: Objects, detections: Detections) -> Outcomes:
    matches = match(objects, detections, _VOC_IOUS, voc=True)
    return Outcomes(objects, detections, matches[AT_50].copy(), *hits_and_false_alarms(objects, matches))


def coco_outcomes(objects: Objects, detections: Detections) -> list[Outcomes]:
    """The outcomes for all objects, then for the small, the medium and the large ones."""
    pairs = find_overlaps(objects, detections, _COCO_IOUS[AT_50], same_class=True)
    areas = np.prod(detections.boxes[:, 2:] - detections.boxes[:, :2], axis=1)
    outcomes = []
    for low, high in ((0, SIZE_EDGES[-1]), *pairwise(SIZE_EDGES)):
        # Objects of another size are ignored, and so are false alarms of another size.
        sized = replace(objects, ignored=objects.ignored | (objects.areas < low) | (objects.areas > high))
        matches = match_pairs(sized, pairs, _COCO_IOUS, len(areas), voc=False)
        hit, false_alarm = hits_and_false_alarms(sized, matches)
        false_alarm &= (low <= areas) & (areas <= high)
        outcomes.append(Outcomes(sized, detections, matches[AT_50].copy(), hit, false_alarm))
    return outcomes


def within_official_cap(detections: Detections) -> Detections:
    """The best 100 detections of each class on each image, which are all that the COCO benchmark counts."""
    groups = detections.images << 32 | detections.classes
    order = np.argsort(groups, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return detections.where(np.sort(order[ranks < OFFICIAL_MAX_DETECTIONS]))
