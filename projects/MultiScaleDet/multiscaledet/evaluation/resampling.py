"""A split's metrics on bootstrap resamples of its images. R: resamples, H: hits of one class.

Detections are matched within an image, so a resample needs no new matching. It only changes how often each image
counts, and all resamples are scored at once as columns of weights.
"""

from collections import defaultdict

import numpy as np
from scipy.sparse import csr_array

from .curves import COCO_RECALLS, ELEVEN_RECALLS, LAMR_FALSE_ALARM_RATES, LEAST_MISS_RATE
from .protocols import AT_50, AT_75, Outcomes
from .scoring import F1_SCORE_THRESHOLD, SIZE_KEYS, Scoring

RESAMPLES = 1000

Samples = dict[str, np.ndarray]  # a metric -> (1 + R,) percent: on the split itself, then on each resample


def image_weights(image_count: int, resamples: int = RESAMPLES) -> np.ndarray:
    """(images, 1 + R): ones, then how often each resample draws each image. All runs get the same weights."""
    rng = np.random.RandomState(0)  # the one generator that NumPy never changes, so stored resamples stay paired
    weights = np.ones((image_count, 1 + resamples), np.float32)
    for column in weights.T[1:]:
        column[:] = np.bincount(rng.randint(image_count, size=image_count), minlength=image_count)
    return weights


def resampled_metrics(scoring: Scoring, weights: np.ndarray) -> Samples:
    """The headline metrics, and each class's as "AP cat" and "AP50 cat". NaN where a resample has no such object."""
    names, recalls = scoring.dataset.class_names, ELEVEN_RECALLS if scoring.is_voc else COCO_RECALLS
    by_class: dict[str, list[np.ndarray]] = defaultdict(list)
    samples: Samples = {}
    for index, object_images, rows in scoring.outcomes.class_rows(len(names)):
        ranking = _Ranking(scoring.outcomes, rows, object_images, weights)
        ap = ranking.ap_at_each_iou(recalls)
        figures = {
            "AP": ap.mean(axis=0),
            "AP50": ap[AT_50],
            "AP75": ap[AT_75],
            "F1": ranking.f1(),
            "LAMR": ranking.lamr(),
        }
        for key, values in figures.items():
            by_class[key].append(ranking.percent(values))
        samples |= {f"{key} {names[index]}": by_class[key][-1] for key in ("AP", "AP50")}
    for key, outcomes in zip(SIZE_KEYS, scoring.size_outcomes, strict=True):
        for _, object_images, rows in outcomes.class_rows(len(names)):
            ranking = _Ranking(outcomes, rows, object_images, weights)
            by_class[key].append(ranking.percent(ranking.ap_at_each_iou(COCO_RECALLS).mean(axis=0)))
    means = {key: np.ma.masked_invalid(values).mean(axis=0).filled(np.nan) for key, values in by_class.items()}
    return means | samples


class _Ranking:
    """One class's detections, by falling score."""

    def __init__(self, outcomes: Outcomes, rows: np.ndarray, object_images: np.ndarray, weights: np.ndarray) -> None:
        self.hit, self.false_alarm = outcomes.hit[:, rows], outcomes.false_alarm[:, rows]
        self.images, self.scores = outcomes.detections.images[rows], outcomes.detections.scores[rows]
        self.weights = weights
        self._objects = self._total(object_images)
        self.object_counts = np.maximum(self._objects, 1)  # (R,)

    def percent(self, fractions: np.ndarray) -> np.ndarray:
        return np.where(self._objects > 0, 100 * fractions, np.nan)

    def _total(self, images: np.ndarray) -> np.ndarray:
        return self.weights[images].sum(axis=0, dtype=np.float64)

    def _counts_at_hits(self, iou: int) -> tuple[np.ndarray, np.ndarray]:
        """(H, R) hits and false alarms so far, after each hit. Every metric of a curve follows from these points."""
        hits, false_alarms = np.flatnonzero(self.hit[iou]), np.flatnonzero(self.false_alarm[iou])
        false_alarms = false_alarms[false_alarms < hits.max(initial=0)]
        # (H, images): the false alarms on each image between the previous hit and this one.
        entries = (
            np.ones(len(false_alarms), np.float32),
            (np.searchsorted(hits, false_alarms), self.images[false_alarms]),
        )
        between = csr_array(entries, shape=(len(hits), len(self.weights)))
        return self.weights[self.images[hits]].cumsum(axis=0), (between @ self.weights).cumsum(axis=0)

    def ap_at_each_iou(self, recalls: np.ndarray) -> np.ndarray:
        """(10, R): the mean, over `recalls`, of the best precision at that recall or beyond."""
        # (recalls, R) hits needed for each recall. Rounding is settled by the same division as in Curve.
        needed = np.ceil(recalls[:, None] * self.object_counts) - 1
        for _ in range(2):
            needed += needed / self.object_counts < recalls[:, None]
        columns = np.arange(needed.shape[1])
        ap = np.zeros((len(self.hit), len(columns)))
        for iou in np.flatnonzero(self.hit.any(axis=1)).tolist():
            hits, false_alarms = self._counts_at_hits(iou)
            precision = hits / np.maximum(hits + false_alarms, 1)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            # One search for all resamples: an offset for each makes their counts one rising sequence.
            offsets = columns * (self.object_counts.max() + 1)
            first = np.searchsorted((hits + offsets).T.ravel(), (needed + offsets).T).T - columns * len(hits)
            reached = needed <= hits[-1]
            ap[iou] = (envelope[first.clip(0, len(hits) - 1), columns] * reached).mean(axis=0)
        return ap

    def f1(self) -> np.ndarray:
        kept = self.scores >= F1_SCORE_THRESHOLD
        hits, false_alarms = (self._total(self.images[kept & mask[AT_50]]) for mask in (self.hit, self.false_alarm))
        return 2 * hits / (hits + false_alarms + self.object_counts)

    def lamr(self) -> np.ndarray:
        hits, false_alarms = self._counts_at_hits(AT_50)
        rates = false_alarms.astype(np.float64) / len(self.weights)
        found = np.array([hits.max(axis=0, where=rates <= rate, initial=0) for rate in LAMR_FALSE_ALARM_RATES])
        return np.exp(np.log((1 - found / self.object_counts).clip(min=LEAST_MISS_RATE)).mean(axis=0))
