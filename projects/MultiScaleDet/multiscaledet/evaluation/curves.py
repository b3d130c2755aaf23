"""What follows from a ranked list of hits and false alarms: VOC's AP, F1 and the log-average miss rate.

All values are fractions. A curve needs at least one object to find.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

ELEVEN_RECALLS = np.arange(0.0, 1.1, 0.1)  # with the rounding of `voc_eval`, where the fourth is just above 0.3
LAMR_FALSE_ALARM_RATES = np.logspace(-2, 0, 9)


@dataclass(frozen=True)
class Curve:
    """The state after each detection, by falling score."""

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
        envelope = np.maximum.accumulate(np.append(self.precision, 0)[::-1])[::-1]
        return envelope[np.searchsorted(self.recall, recalls)]

    def miss_rate_at(self, false_alarms_per_image: np.ndarray) -> np.ndarray:
        allowed = np.searchsorted(self.false_alarms / self.image_count, false_alarms_per_image, side="right")
        return 1 - np.append(0, self.recall)[allowed]

    def ap_11_point(self) -> float:
        return self.precision_at(ELEVEN_RECALLS).mean()

    def ap_all_point(self) -> float:
        return self.precision_at(np.arange(1, self.object_count + 1) / self.object_count).mean()

    def log_average_miss_rate(self) -> float:
        return np.exp(np.log(self.miss_rate_at(LAMR_FALSE_ALARM_RATES).clip(min=1e-10)).mean())

    def at_score(self, threshold: float) -> tuple[float, float, float]:
        """Precision, recall and F1 of the detections that score at least `threshold`."""
        last = np.count_nonzero(self.scores >= threshold) - 1
        return (self.precision[last], self.recall[last], self.f1[last]) if last >= 0 else (0.0, 0.0, 0.0)

    def best_f1(self) -> tuple[float, float | None]:
        """The best F1 and the score threshold that gives it; there is none if nothing was found."""
        if not self.hits.any():
            return 0.0, None
        ends = np.flatnonzero(np.diff(self.scores, append=-np.inf))  # no threshold parts equal scores
        best = ends[self.f1[ends].argmax()]
        return self.f1[best], float(self.scores[best])
