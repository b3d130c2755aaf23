"""The metrics of a ranked list of hits and false alarms: AP, F1 and the log-average miss rate.

All values are fractions, not percentages. A curve needs at least one object to find.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

ELEVEN_RECALLS = np.arange(0.0, 1.1, 0.1)  # with the rounding of `voc_eval`, where the fourth is just above 0.3
COCO_RECALLS = np.linspace(0, 1, 101)
LAMR_FALSE_ALARM_RATES = np.logspace(-2, 0, 9)
LEAST_MISS_RATE = 1e-10  # stands for 0 in the logarithm


@dataclass(frozen=True)
class Curve:
    """The numbers of hits and false alarms so far, after each detection in order of falling score."""

    scores: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    object_count: int
    image_count: int

    @classmethod
    def from_outcomes(
        cls, scores: np.ndarray, hit: np.ndarray, false_alarm: np.ndarray, object_count: int, image_count: int
    ) -> "Curve":
        counted = hit | false_alarm
        return cls(scores[counted], hit[counted].cumsum(), false_alarm[counted].cumsum(), object_count, image_count)

    @cached_property
    def precision(self) -> np.ndarray:
        return self.hits / (self.hits + self.false_alarms)

    @cached_property
    def recall(self) -> np.ndarray:
        return self.hits / self.object_count

    @cached_property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / (self.hits + self.false_alarms + self.object_count)

    def precision_at(self, recalls: np.ndarray) -> np.ndarray:
        """The best precision at each of these recalls or beyond; 0 where it is never reached."""
        hits = np.arange(1, self.hits[-1] + 1 if len(self.hits) else 1)
        precision = hits / (np.searchsorted(self.hits, hits) + 1)  # it peaks at the hits, which are few
        envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        return envelope[np.searchsorted(hits / self.object_count, recalls)]

    def miss_rate_at(self, false_alarms_per_image: np.ndarray) -> np.ndarray:
        allowed = np.searchsorted(self.false_alarms / self.image_count, false_alarms_per_image, side="right")
        return 1 - np.append(0, self.recall)[allowed]

    def ap_11_point(self) -> float:
        return self.precision_at(ELEVEN_RECALLS).mean()

    def ap_101_point(self) -> float:
        return self.precision_at(COCO_RECALLS).mean()

    def ap_all_point(self) -> float:
        return self.precision_at(np.arange(1, self.object_count + 1) / self.object_count).mean()

    def log_average_miss_rate(self) -> float:
        return np.exp(np.log(self.miss_rate_at(LAMR_FALSE_ALARM_RATES).clip(min=LEAST_MISS_RATE)).mean())

    def at_score(self, threshold: float | np.ndarray) -> np.ndarray:
        """(3, ...) precision, recall and F1 of the detections that score at least `threshold`; 0 if there are none."""
        kept = np.searchsorted(-self.scores, -threshold, side="right")
        return np.array([np.append(0, values)[kept] for values in (self.precision, self.recall, self.f1)])

    def best_f1(self) -> tuple[float, float | None]:
        """The best F1 and the score threshold that gives it; there is none if nothing was found."""
        if not self.hits.any():
            return 0.0, None
        ends = np.flatnonzero(np.diff(self.scores, append=-np.inf))  # a threshold cannot separate equal scores
        best = ends[self.f1[ends].argmax()]
        return self.f1[best], float(self.scores[best])
