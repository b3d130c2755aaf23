"""Resizing, rotation, flips, crops, mosaics and colour changes of a labelled image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ..errors import InputError
from .preprocessing import check_size, check_tile, fitted_shape, resize, tile_shape

_GREY = 114
_MIN_VISIBLE = 0.25  # of a box's area, for it to survive a crop
_MOSAIC_SCALES = (0.5, 1.0)
_AROUND_OBJECT = 0.8  # the share of tiles that are placed over an object; large images are mostly background


class Sample(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8 BGR
    boxes: np.ndarray  # (N, 4)
    classes: np.ndarray  # (N,)
    masks: Sequence[np.ndarray | None] = ()  # if they were asked for, each object's (H, W) uint8 zeros and ones

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]

    def transformed(self, move: Callable[[np.ndarray], np.ndarray], boxes: np.ndarray) -> "Sample":
        masks = [None if mask is None else move(mask) for mask in self.masks]
        return Sample(move(self.image), boxes, self.classes, masks)


@dataclass(frozen=True)
class Augmentation:
    size: Sequence[int]  # see `fitted_shape`
    max_size: Sequence[int] | None = None  # multi-scale training: each batch draws its sides between the two
    keep_ratio: bool = True
    flip: float = 0.0  # probability
    rotation: float = 0.0  # the most degrees, for half of the images
    zoom: Sequence[float] = (1.0, 1.0)  # above 1 it is a random crop, below 1 the image shrinks onto grey
    mosaic: float = 0.0  # probability
    color: float = 0.0  # the most change of brightness and saturation
    plain_ending: float = 0.0  # the last share of the run, which only flips
    tile: int = 0  # train on tiles of this many source pixels; see `tile_shape`

    def __post_init__(self) -> None:
        check_size("the training size", self.size)
        check_size("augmentation.max_size", self.max_size or self.size)
        check_tile("data.tile", self.tile)
        for name in ("flip", "mosaic", "color", "plain_ending"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"augmentation.{name} must be from 0 to 1, not {getattr(self, name)}")
        if len(self.zoom) != 2 or not 0 < self.zoom[0] <= self.zoom[1]:
            raise InputError(f"augmentation.zoom must be [least, most], both above 0, not {self.zoom}")

    def flips_only(self) -> "Augmentation":
        return replace(self, rotation=0.0, zoom=(1.0, 1.0), mosaic=0.0, color=0.0)

    def draw_size(self, rng: Generator) -> list[int]:
        low, high = np.sort([self.size, self.max_size or self.size], axis=0)
        return np.asarray(rng.integers(low, high, endpoint=True)).tolist()

    def shape(self, height: int, width: int, size: Sequence[int]) -> tuple[int, int]:
        """Of the training image that a source image becomes."""
        return fitted_shape(*tile_shape(height, width, self.size, self.tile), size, self.keep_ratio)

    def __call__(self, samples: Sequence[Sample], size: Sequence[int], rng: Generator) -> Sample:
        """One training image, shaped as the first sample is at `size`. Four samples make a mosaic."""
        height, width = self.shape(*samples[0].shape, size)
        windows = [(0, 0, width, height)]
        if len(samples) == 4:
            x, y = (int(side * rng.uniform(0.3, 0.7)) for side in (width, height))
            windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        canvas = np.full((height, width, 3), _GREY, np.uint8)
        pasted = []
        for sample, window in zip(samples, windows, strict=True):
            sample = _cut_tile(sample, tile_shape(*sample.shape, self.size, self.tile), rng)
            zoom = np.exp(rng.uniform(*np.log(self.zoom))) * (rng.uniform(*_MOSAIC_SCALES) if len(samples) == 4 else 1)
            rows, columns = fitted_shape(*sample.shape, size, self.keep_ratio)
            sample = _scale(sample, (max(round(rows * zoom), 1), max(round(columns * zoom), 1)))
            if rng.random() < self.flip:
                sample = _flip(sample)
            if self.rotation and rng.random() < 0.5:
                sample = _rotate(sample, rng.uniform(-self.rotation, self.rotation))
            if self.color:
                sample = sample._replace(image=_recolor(sample.image, *rng.uniform(1 - self.color, 1 + self.color, 2)))
            pasted.append(_paste(sample, canvas, window, rng))
        _, boxes, classes, masks = zip(*pasted, strict=True)
        return Sample(canvas, np.concatenate(boxes), np.concatenate(classes), [mask for part in masks for mask in part])


def _cut_tile(sample: Sample, shape: tuple[int, int], rng: Generator) -> Sample:
    """A random tile. For an object too large for one, the whole image, which is how testing will see it."""
    if shape == sample.shape:
        return sample
    sides = np.array(shape[::-1])
    first, last = np.zeros(2), np.array(sample.image.shape[1::-1]) - sides  # where the tile's corner may be
    if len(sample.boxes) and rng.random() < _AROUND_OBJECT:
        low, high = sample.boxes[rng.integers(len(sample.boxes))].reshape(2, 2)
        if (high - low > sides).any():
            return sample
        first, last = (high - sides).clip(0, last), low.clip(0, last)
    corner = rng.uniform(first, last).round().astype(int)
    return _crop(sample, corner, corner + sides, sides.prod())


def _scale(sample: Sample, shape: tuple[int, int]) -> Sample:
    height, width = sample.shape
    factors = np.tile([shape[1] / width, shape[0] / height], 2)
    return sample.transformed(lambda pixels: resize(pixels, shape), sample.boxes * factors)


def _flip(sample: Sample) -> Sample:
    boxes = sample.boxes.copy()
    boxes[:, [0, 2]] = sample.image.shape[1] - sample.boxes[:, [2, 0]]
    return sample.transformed(lambda pixels: cv2.flip(pixels, 1), boxes)


def _rotate(sample: Sample, degrees: float) -> Sample:
    """A box becomes the bounds of its turned inner ellipse: those of its corners are too loose for most objects."""
    height, width = sample.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)

    def warp(pixels: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(pixels, matrix, (width, height), borderValue=(_GREY if pixels.ndim == 3 else 0,) * 3)

    turn, middle = matrix[:, :2], np.array([width, height]) / 2
    low, high = sample.boxes[:, :2], sample.boxes[:, 2:]
    centers = ((low + high) / 2 - middle) @ turn.T + middle
    halves = np.sqrt(((high - low) / 2) ** 2 @ (turn**2).T)
    return sample.transformed(warp, np.hstack([centers - halves, centers + halves]))


def _recolor(image: np.ndarray, brightness: float, saturation: float) -> np.ndarray:
    return cv2.transform(image, brightness * (saturation * np.eye(3) + (1 - saturation) / 3))


def _crop(sample: Sample, low: np.ndarray, high: np.ndarray, window_area: int) -> Sample:
    """The part from the x and y of `low` to those of `high`, with the objects that are still visible enough."""
    clipped = sample.boxes.clip(np.tile(low, 2), np.tile(high, 2))
    area, visible = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (sample.boxes, clipped))
    # An object that fills the window stays, however little of it that is.
    kept = visible > _MIN_VISIBLE * np.minimum(area, window_area)
    return sample._replace(classes=sample.classes[kept], masks=list(compress(sample.masks, kept))).transformed(
        lambda pixels: pixels[low[1] : high[1], low[0] : high[0]], clipped[kept] - np.tile(low, 2)
    )


def _paste(sample: Sample, canvas: np.ndarray, window: Sequence[int], rng: Generator) -> Sample:
    """Put the image at a random place in a window of the canvas: cropped where it is larger, floating where smaller."""
    start, end = np.reshape(window, (2, 2))
    image_sides = np.array(sample.image.shape[1::-1])
    slack = end - start - image_sides
    shift = start + rng.integers(np.minimum(slack, 0), np.maximum(slack, 0), endpoint=True)
    low, high = np.maximum(shift, start), np.minimum(shift + image_sides, end)
    sample = _crop(sample, low - shift, high - shift, (end - start).prod())

    def place(pixels: np.ndarray) -> np.ndarray:
        whole = canvas if pixels.ndim == 3 else np.zeros(canvas.shape[:2], np.uint8)
        whole[low[1] : high[1], low[0] : high[0]] = pixels
        return whole

    return sample.transformed(place, sample.boxes + np.tile(low, 2))
