"""Line charts laid out for the HTML templates, which draw them as SVG so that names stay text in any script."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

WIDTH, HEIGHT = 420, 240  # of the plotting area
PERCENT = range(0, 101, 20)  # the ticks of an axis in percent


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[float]  # the first and the last are the ends of the axis
    logarithmic: bool = False

    @classmethod
    def from_zero(cls, label: str, largest: float, *, integer: bool = False) -> "Axis":
        locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=integer)
        return cls(label, list(locator.tick_values(0, largest if largest > 0 else 1)))

    def fraction(self, values: ArrayLike) -> np.ndarray:
        scale = np.log if self.logarithmic else np.asarray
        start, end = scale(self.ticks[0]), scale(self.ticks[-1])
        return (scale(values) - start) / (end - start)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: dict[str, tuple[np.ndarray, np.ndarray]]
    mark: float | None = None  # a dashed line at this x

    def points(self, name: str) -> list[str]:
        """A line's points as "x,y" in the plotting area, whose y runs downwards."""
        xs, ys = self.lines[name]
        positions = zip(WIDTH * self.x.fraction(xs), HEIGHT * (1 - self.y.fraction(ys)), strict=True)
        return [f"{x:.0f},{y:.0f}" for x, y in positions]
