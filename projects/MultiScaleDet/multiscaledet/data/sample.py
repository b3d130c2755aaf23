"""A labelled image on its way through augmentation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Sample(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8 BGR
    boxes: np.ndarray  # (N, 4)
    classes: np.ndarray  # (N,)
    masks: Sequence[np.ndarray | None] = ()  # each object's (H, W) uint8 zeros and ones, if masks were asked for

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]

    def transformed(self, move: Callable[[np.ndarray], np.ndarray], boxes: np.ndarray) -> "Sample":
        """With `move` applied to the image and to each mask, and with these boxes."""
        masks = [None if mask is None else move(mask) for mask in self.masks]
        return Sample(move(self.image), boxes, self.classes, masks)
