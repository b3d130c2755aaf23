"""The ways in which tools write a box as four numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

Convert = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (N, 4) numbers, (N, 2) image sizes -> (N, 4) corners

COCO_LAYOUT, DEVKIT_LAYOUT = "x, y, width, height", "xmin, ymin, xmax, ymax, counted from 1"
_LAYOUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    COCO_LAYOUT: lambda box: np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]),
    "x1, y1, x2, y2": lambda box: box,
    "centre x, centre y, width, height": lambda box: np.hstack(
        [box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2]
    ),
    "y1, x1, y2, x2": lambda box: box[:, [1, 0, 3, 2]],
    DEVKIT_LAYOUT: lambda box: box - [1, 1, 0, 0],  # both ends are part of the box
}
_INPUT_SIDES = sorted({*range(128, 1537, 32), 100, 300, 500, 600, 1000, 1333, 1920, 2048})


@dataclass(frozen=True)
class BoxReading:
    layout: str
    is_fractions: bool = False

    def __str__(self) -> str:
        return f"{self.layout}, in {'fractions of the image' if self.is_fractions else 'pixels'}"

    def corners(self, numbers: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
        """(N, 4) numbers and (N, 2) widths and heights -> (N, 4) x1, y1, x2, y2 in pixels from 0."""
        corners = _LAYOUTS[self.layout](numbers)
        return corners * np.tile(image_sizes, 2) if self.is_fractions else corners


OTHER_READINGS = [
    BoxReading(layout, is_fractions) for is_fractions in (False, True) for layout in _LAYOUTS if layout != DEVKIT_LAYOUT
]


def resizings(scale: np.ndarray) -> Iterator[tuple[str, Convert]]:
    """A fixed `scale` in x and y, then the usual ways to resize an image, each with the function that undoes it."""
    yield "scaled by {:.2f} x {:.2f}".format(*scale), partial(_unscaled, scale=scale)
    for side in _INPUT_SIDES:
        yield f"stretched to {side} x {side}", partial(_unstretched, side=side)
        yield f"scaled to a longer side of {side}", partial(_from_longer_side, side=side, centred=False)
        yield f"letterboxed to {side} x {side}", partial(_from_longer_side, side=side, centred=True)
        yield f"scaled to a shorter side of {side}", partial(_from_shorter_side, side=side)


def _unscaled(corners: np.ndarray, sizes: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return corners / np.tile(scale, 2)


def _unstretched(corners: np.ndarray, sizes: np.ndarray, side: int) -> np.ndarray:
    return corners * np.tile(sizes, 2) / side


def _from_longer_side(corners: np.ndarray, sizes: np.ndarray, side: int, centred: bool) -> np.ndarray:
    longer = sizes.max(axis=1, keepdims=True)
    return corners * longer / side - centred * np.tile(longer - sizes, 2) / 2


def _from_shorter_side(corners: np.ndarray, sizes: np.ndarray, side: int) -> np.ndarray:
    return corners * sizes.min(axis=1, keepdims=True) / side
