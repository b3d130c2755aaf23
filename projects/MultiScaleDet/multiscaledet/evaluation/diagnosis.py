"""What went wrong at one score threshold: the kinds of error, confusion between classes, and errors by image."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .matching import MATCH_IOU, UNMATCHED, find_overlaps, hits_and_false_alarms
from .tables import Detections, Objects

BACKGROUND_IOU = 0.1


class Outcome(IntEnum):
    """What became of a detection. A false alarm that fits several kinds is given the first."""

    CORRECT = 0
    IGNORED = 1
    DUPLICATE = 2
    WRONG_CLASS = 3
    POOR_BOX = 4
    WRONG_CLASS_AND_BOX = 5
    BACKGROUND = 6


@dataclass(frozen=True)
class Diagnosis:
    detections: Detections  # those that reach the score threshold
    outcomes: np.ndarray  # an Outcome for each of them
    missed: np.ndarray  # a mask over the objects
    confusions: np.ndarray  # (N, 2) labelled class and detected class, or UNMATCHED where there is none
    false_alarms_by_image: np.ndarray
    misses_by_image: np.ndarray


def diagnose(
    objects: Objects, detections: Detections, matching: np.ndarray, threshold: float, image_count: int
) -> Diagnosis:
    detections = detections.above(threshold)
    matching = matching[: len(detections.scores)]  # a detection's match depends only on those ranked above it
    hit, false_alarm = hits_and_false_alarms(objects, matching)
    missed = ~objects.ignored
    missed[matching[hit]] = False

    pairs = find_overlaps(objects, detections, BACKGROUND_IOU, same_class=False)
    pairs = pairs.where(false_alarm[pairs.detections] & ~objects.ignored[pairs.objects])
    same_class = objects.classes[pairs.objects] == detections.classes[pairs.detections]
    close = pairs.ious > MATCH_IOU
    kinds = np.where(
        close,
        np.where(same_class, Outcome.DUPLICATE, Outcome.WRONG_CLASS),
        np.where(same_class, Outcome.POOR_BOX, Outcome.WRONG_CLASS_AND_BOX),
    )
    outcomes = np.select([hit, false_alarm], [Outcome.CORRECT, Outcome.BACKGROUND], Outcome.IGNORED)
    np.minimum.at(outcomes, pairs.detections, kinds)

    # A missed object under detections of other classes counts as one confusion, with the best-scored of them.
    swaps = pairs.where(close & ~same_class & missed[pairs.objects]).best()
    swaps = swaps.where(np.unique(swaps.objects, return_index=True)[1])
    labelled_as = np.where(hit, detections.classes, UNMATCHED)
    labelled_as[swaps.detections] = objects.classes[swaps.objects]
    unseen = objects.classes[np.setdiff1d(np.flatnonzero(missed), swaps.objects)]
    confusions = np.vstack(
        [
            np.column_stack([labelled_as, detections.classes])[hit | false_alarm],
            np.column_stack([unseen, np.full_like(unseen, UNMATCHED)]),
        ]
    )
    return Diagnosis(
        detections,
        outcomes,
        missed,
        confusions,
        false_alarms_by_image=np.bincount(detections.images[false_alarm], minlength=image_count),
        misses_by_image=np.bincount(objects.images[missed], minlength=image_count),
    )
