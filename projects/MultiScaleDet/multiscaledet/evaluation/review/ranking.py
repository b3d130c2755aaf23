"""Ranks the suspected label errors of one split.

How far a model can be trusted depends on the model, on the data, and on whether it was trained on these images. So
no score threshold is fixed here. Most labels are right: errors are simulated on copies of them, and a small
classifier learns what tells those copies from the labels as they are. Real labels that look like the copies come first.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ..matching import MATCH_IOU, UNMATCHED, find_overlaps, paired_iou
from ..tables import Detections, Objects
from .classifier import Classifier
from .features import Evidence, leading_detections

KINDS = ("missing", "wrong_class", "bad_box", "spurious")
MISSING, WRONG_CLASS, BAD_BOX, SPURIOUS = range(4)

_ERROR_RATE = 0.01  # assumed of each kind, for each label
_SIMULATED_SHARE = 0.1  # the weight of each simulated kind in the fit, against the real labels
_SIMULATED, _MOST_REAL = 4000, 20_000  # examples of each kind, and real ones, in the fit
_LEAST_CHANCE = 0.001


class Suspects(NamedTuple):
    """One entry for each suspected error, most suspect first."""

    kinds: np.ndarray  # positions in KINDS
    chances: np.ndarray
    labels: np.ndarray  # rows of the objects, or UNMATCHED
    detections: np.ndarray  # rows of the detections, or UNMATCHED


def rank_suspects(objects: Objects, detections: Detections, image_sizes: np.ndarray, class_count: int) -> Suspects:
    """`image_sizes` is (images, 2) width and height. Ignored objects are not judged, but explain detections."""
    if objects.ignored.all():  # with no label to learn from, a detection's own score is all there is
        rows = leading_detections(detections)
        rows = rows[~np.isin(rows, find_overlaps(objects, detections, MATCH_IOU, same_class=False).detections)]
        return Suspects(np.full(len(rows), MISSING), detections.scores[rows], np.full(len(rows), UNMATCHED), rows)
    evidence = Evidence(objects, detections, image_sizes, class_count)
    labels, missing = _suspect_labels(evidence), _suspect_detections(evidence)
    # A misplaced label leaves its object's detection without a label. That is one error, so it gets one entry.
    claimed = np.zeros(len(detections.scores) + 1)
    np.maximum.at(claimed, labels.detections, labels.chances)
    is_own = missing.chances > 2 * claimed[missing.detections]
    columns = [np.concatenate([one, other[is_own]]) for one, other in zip(labels, missing, strict=True)]
    order = np.argsort(-columns[1], kind="stable")[: np.count_nonzero(columns[1] >= _LEAST_CHANCE)]
    return Suspects(*(column[order] for column in columns))


def _suspect_labels(evidence: Evidence) -> Suspects:
    objects, rng = evidence.objects, np.random.default_rng(0)
    rows = np.flatnonzero(~objects.ignored)
    real = evidence.of_labels(objects.where(rows), rows)
    fitted = rng.permutation(len(rows))[:_MOST_REAL]
    kinds = [kind for kind in (WRONG_CLASS, BAD_BOX, SPURIOUS) if kind != WRONG_CLASS or evidence.class_count > 1]
    simulated = [_simulated(evidence, kind, rng.choice(rows, _SIMULATED), rng) for kind in kinds]
    features = np.vstack([real.features[fitted], *simulated])
    targets = np.repeat(np.arange(len(kinds) + 1), [len(fitted), *map(len, simulated)])
    importance = np.where(targets == 0, 1, _SIMULATED_SHARE * len(fitted) / np.bincount(targets)[targets])
    for _ in range(2):  # the second fit gives less weight to the real labels that the first one doubts
        logits = Classifier.fit(features, targets, importance, len(kinds) + 1).logits(real.features)
        logits[:, 1:] += np.log(_ERROR_RATE / _SIMULATED_SHARE)
        chances = softmax(logits, axis=1)
        importance[: len(fitted)] = chances[fitted, 0]
    kind = np.array(kinds)[chances[:, 1:].argmax(axis=1)]
    shown = np.select([kind == WRONG_CLASS, kind == BAD_BOX], [real.rival, real.nearest], UNMATCHED)
    kind[shown == UNMATCHED] = SPURIOUS
    return Suspects(kind, chances[:, 1:].sum(axis=1), rows, shown)


def _simulated(evidence: Evidence, kind: int, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The features of these labels, each given an error of that kind."""
    labels, count = evidence.objects.where(rows), len(rows)
    if kind == WRONG_CLASS:
        classes = (labels.classes + rng.integers(1, evidence.class_count, count)) % evidence.class_count
        return evidence.of_labels(replace(labels, classes=classes), rows).features
    sides, limits = labels.boxes[:, 2:] - labels.boxes[:, :2], evidence.image_sizes[labels.images]
    if kind == SPURIOUS:
        sides = np.minimum(sides * np.exp(rng.normal(0, 0.3, (count, 2))), limits)
        corners = rng.random((count, 2)) * (limits - sides)
        boxes = np.hstack([corners, corners + sides])
        return evidence.of_labels(replace(labels, boxes=boxes), np.full(count, UNMATCHED - 1)).features
    shifts = rng.normal(0, 0.3, (count, 4)) * np.tile(sides, 2)
    shifts[::2, 2:] = shifts[::2, :2]  # half are moved whole, and the others edge by edge
    boxes = (labels.boxes + shifts).clip(0, np.tile(limits, 2))
    ious = paired_iou(boxes, labels.boxes, labels.crowd)
    return evidence.of_labels(replace(labels, boxes=boxes), rows).features[(ious > 0.1) & (ious < 0.6)]


def _suspect_detections(evidence: Evidence) -> Suspects:
    """A detection is a missing label to the extent that others like it have labels."""
    rows, is_labelled, features = evidence.of_detections()
    if not len(rows):
        return Suspects(rows, np.empty(0), rows, rows)
    importance = np.where(is_labelled, _SIMULATED_SHARE, 1)
    for _ in range(2):
        logits = Classifier.fit(features, is_labelled.astype(int), importance, 2).logits(features)
        chances = expit(logits[:, 1] - logits[:, 0] + np.log(_ERROR_RATE / _SIMULATED_SHARE))
        importance = np.where(is_labelled, _SIMULATED_SHARE, 1 - chances)
    count = np.count_nonzero(~is_labelled)
    return Suspects(np.full(count, MISSING), chances[~is_labelled], np.full(count, UNMATCHED), rows[~is_labelled])
