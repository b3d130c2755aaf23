"""Resizing, rotation, flips, crops, mosaics and colour changes of a labelled image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ..errors import InputError
from .preprocessing import check_size, fitted_shape, resize

_GREY = 114
_MIN_VISIBLE = 0.25  # of a box's area, for it to survive a crop
_MOSAIC_SCALES = (0.5, 1.0)


class Sample(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8 BGR
    boxes: np.ndarray  # (N, 4)
    classes: np.ndarray  # (N,)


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

    def __post_init__(self) -> None:
        check_size("the training size", self.size)
        check_size("augmentation.max_size", self.max_size or self.size)
        for name in ("flip", "mosaic", "color", "plain_ending"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"augmentation.{name} must be from 0 to 1, not {getattr(self, name)}")
        if len(self.zoom) != 2 or not 0 < self.zoom[0] <= self.zoom[1]:
            raise InputError(f"augmentation.zoom must be [least, most], both above 0, not {self.zoom}")

    def flips_only(self) -> "Augmentation":
        return replace(self, rotation=0.0, zoom=(1.0, 1.0), mosaic=0.0, color=0.0)

    def draw_size(self, rng: Generator) -> list[int]:
        low, high = np.sort([self.size, self.max_size or self.size], axis=0)
        return rng.integers(low, high, endpoint=True).tolist()

    def __call__(self, samples: Sequence[Sample], size: Sequence[int], rng: Generator) -> Sample:
        """One training image, shaped as the first sample is at `size`. Four samples make a mosaic."""
        height, width = fitted_shape(*samples[0].image.shape[:2], size, self.keep_ratio)
        windows = [(0, 0, width, height)]
        if len(samples) == 4:
            x, y = (int(side * rng.uniform(0.3, 0.7)) for side in (width, height))
            windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        canvas = np.full((height, width, 3), _GREY, np.uint8)
        boxes, classes = [], []
        for sample, (left, top, right, bottom) in zip(samples, windows, strict=True):
            zoom = np.exp(rng.uniform(*np.log(self.zoom))) * (rng.uniform(*_MOSAIC_SCALES) if len(samples) == 4 else 1)
            rows, columns = fitted_shape(*sample.image.shape[:2], size, self.keep_ratio)
            sample = _scale(sample, (max(round(rows * zoom), 1), max(round(columns * zoom), 1)))
            if rng.random() < self.flip:
                sample = _flip(sample)
            if self.rotation and rng.random() < 0.5:
                sample = _rotate(sample, rng.uniform(-self.rotation, self.rotation))
            if self.color:
                sample = sample._replace(image=_recolor(sample.image, *rng.uniform(1 - self.color, 1 + self.color, 2)))
            pasted = _paste(sample, canvas[top:bottom, left:right], rng)
            boxes.append(pasted.boxes + np.array([left, top, left, top]))
            classes.append(pasted.classes)
        return Sample(canvas, np.concatenate(boxes), np.concatenate(classes))


def _scale(sample: Sample, shape: tuple[int, int]) -> Sample:
    height, width = sample.image.shape[:2]
    factors = np.tile([shape[1] / width, shape[0] / height], 2)
    return Sample(resize(sample.image, shape), sample.boxes * factors, sample.classes)


def _flip(sample: Sample) -> Sample:
    boxes = sample.boxes.copy()
    boxes[:, [0, 2]] = sample.image.shape[1] - sample.boxes[:, [2, 0]]
    return Sample(cv2.flip(sample.image, 1), boxes, sample.classes)


def _rotate(sample: Sample, degrees: float) -> Sample:
    """A box becomes the bounds of its turned inner ellipse: those of its corners are too loose for most objects."""
    height, width = sample.image.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    image = cv2.warpAffine(sample.image, matrix, (width, height), borderValue=(_GREY,) * 3)
    turn, middle = matrix[:, :2], np.array([width, height]) / 2
    low, high = sample.boxes[:, :2], sample.boxes[:, 2:]
    centers = ((low + high) / 2 - middle) @ turn.T + middle
    halves = np.sqrt(((high - low) / 2) ** 2 @ (turn**2).T)
    return Sample(image, np.hstack([centers - halves, centers + halves]), sample.classes)


def _recolor(image: np.ndarray, brightness: float, saturation: float) -> np.ndarray:
    return cv2.transform(image, brightness * (saturation * np.eye(3) + (1 - saturation) / 3))


def _paste(sample: Sample, window: np.ndarray, rng: Generator) -> Sample:
    """Put the image at a random place in the window: cropped where it is larger, and floating where smaller."""
    window_sides, image_sides = np.array(window.shape[1::-1]), np.array(sample.image.shape[1::-1])
    slack = window_sides - image_sides
    shift = rng.integers(np.minimum(slack, 0), np.maximum(slack, 0), endpoint=True)
    low, high = np.maximum(shift, 0), np.minimum(shift + image_sides, window_sides)
    (left, top), (right, bottom) = low - shift, high - shift
    window[low[1] : high[1], low[0] : high[0]] = sample.image[top:bottom, left:right]
    moved = sample.boxes + np.tile(shift, 2)
    clipped = moved.clip(np.tile(low, 2), np.tile(high, 2))
    area, visible = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (moved, clipped))
    # An object that fills the window stays, however little of it that is.
    kept = visible > _MIN_VISIBLE * np.minimum(area, window_sides.prod())
    return Sample(window, clipped[kept], sample.classes[kept])
