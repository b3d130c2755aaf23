"""The difference between two sets of runs, with a 95% interval that covers the choice of seeds and of images."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from .resampling import Samples

SeededSamples = Mapping[int, Samples]  # the runs of one setting, by seed


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float
    covers_seeds: bool  # False with one run on each side: the interval then says nothing about training again

    def __str__(self) -> str:
        return f"{self.mean:+.1f} [{self.low:+.1f}, {self.high:+.1f}]"

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def differences(runs: SeededSamples, baseline: SeededSamples) -> dict[str, Difference]:
    """For each metric, the mean of `runs` minus that of `baseline`. All must be scored on the same images."""
    is_paired = runs.keys() == baseline.keys()
    keys = next(iter(baseline.values()))
    return {key: _difference(_by_seed(runs, key), _by_seed(baseline, key), is_paired) for key in keys}


def _by_seed(runs: SeededSamples, key: str) -> np.ndarray:
    return np.array([runs[seed][key] for seed in sorted(runs)])


def _difference(runs: np.ndarray, baseline: np.ndarray, is_paired: bool) -> Difference:
    """Both are (seeds, 1 + resamples).

    The variance from the images is the bootstrap's. That from the seeds is estimated from a handful of runs, which a
    bootstrap would make far too small, so it enters through Student's t with Welch's degrees of freedom.
    """
    gaps = runs.mean(axis=0) - baseline.mean(axis=0)
    resampled = gaps[1:][np.isfinite(gaps[1:])]
    parts = [(resampled.var(ddof=1), len(resampled) - 1)]  # each is a variance and its degrees of freedom
    repeated = [side[:, 0] for side in ([runs - baseline] if is_paired else [runs, baseline]) if len(side) > 1]
    for values in repeated:
        is_alone = not is_paired and len(repeated) == 1  # the other side's one run is taken to vary as much
        parts.append((values.var(ddof=1) * (1 / len(values) + is_alone), len(values) - 1))
    variance, half_width = sum(part for part, _ in parts), 0.0
    if variance > 1e-18:
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
        half_width = stdtrit(freedom, 0.975) * np.sqrt(variance)
    return Difference(float(gaps[0]), float(gaps[0] - half_width), float(gaps[0] + half_width), bool(repeated))
