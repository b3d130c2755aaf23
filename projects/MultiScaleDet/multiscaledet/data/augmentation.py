"""Resizing, rotation, flips, crops, mosaics and colour changes of a labelled image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress

import cv2
import numpy as np
from numpy.random import Generator

from ..errors import InputError
from .preprocessing import check_size, check_tile, fitted_shape, resize, tile_shape
from .sample import Sample
from .user_transforms import Mapper, Transform, adapt_transforms

_GREY = 114
_MIN_VISIBLE = 0.25  # of a box's area, for it to survive a crop
_MOSAIC_SCALES = (0.5, 1.0)
_AROUND_OBJECT = 0.8  # the share of tiles that are placed over an object; large images are mostly background

_fitted_shape = lru_cache(maxsize=1024)(fitted_shape)  # it is slow, being written for tracing


@dataclass(frozen=True)
class Augmentation:
    """The `augmentation` settings of a config. Call it on one sample, or on four for a mosaic."""

    size: Sequence[int]  # see `fitted_shape`
    max_size: Sequence[int] | None = None  # multi-scale training: each batch draws its sides between the two
    keep_ratio: bool = True
    flip: float = 0.0  # probability
    rotation: float = 0.0  # the largest angle in degrees; half of the images are turned
    zoom: Sequence[float] = (1.0, 1.0)  # above 1 it is a random crop, below 1 the image shrinks onto grey
    mosaic: float = 0.0  # probability
    color: float = 0.0  # the largest relative change of brightness and of saturation
    plain_ending: float = 0.0  # the share of the run, at its end, in which images are only flipped
    tile: int = 0  # train on tiles of this many source pixels; see `tile_shape`
    transforms: object = None  # an Albumentations pipeline or Detectron2 augmentations, which run before the rest
    mapper: Mapper | None = None  # a Detectron2 mapper, which replaces all of the above

    def __post_init__(self) -> None:
        check_size("the training size", self.size)
        check_size("augmentation.max_size", self.max_size or self.size)
        check_tile("data.tile", self.tile)
        for name in ("flip", "mosaic", "color", "plain_ending"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"augmentation.{name} must be from 0 to 1, not {getattr(self, name)}")
        if len(self.zoom) != 2 or not 0 < self.zoom[0] <= self.zoom[1]:
            raise InputError(f"augmentation.zoom must be [least, most], both above 0, not {self.zoom}")
        if self.mapper is not None and not callable(self.mapper):
            raise InputError(f"augmentation.mapper must be a function of a data set's dict, not {self.mapper!r:.200}")
        if self._transform and self.mapper:
            raise InputError("augmentation.mapper replaces all other augmentation; leave out augmentation.transforms")

    @cached_property
    def _transform(self) -> Transform | None:
        return adapt_transforms(self.transforms) if self.transforms else None

    @property
    def runs_user_code(self) -> bool:
        return bool(self.transforms or self.mapper)

    def flips_only(self) -> "Augmentation":
        return replace(self, rotation=0.0, zoom=(1.0, 1.0), mosaic=0.0, color=0.0, transforms=None)

    def draw_size(self, rng: Generator) -> list[int]:
        low, high = np.sort([self.size, self.max_size or self.size], axis=0)
        return np.asarray(rng.integers(low, high, endpoint=True)).tolist()

    def shape(self, height: int, width: int, size: Sequence[int]) -> tuple[int, int]:
        """The height and width of the training image that a source image becomes."""
        return _fitted_shape(*tile_shape(height, width, self.size, self.tile), tuple(size), self.keep_ratio)

    def __call__(self, samples: Sequence[Sample], size: Sequence[int], rng: Generator) -> Sample:
        """One training image, shaped as the first sample is at `size`. Four samples make a mosaic."""
        if self._transform:
            samples = [self._transform(self._tile(sample, rng), rng) for sample in samples]
        height, width = self.shape(*samples[0].shape, size)
        windows = [(0, 0, width, height)]
        if len(samples) == 4:
            x, y = (int(side * rng.uniform(0.3, 0.7)) for side in (width, height))
            windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        parts = []
        for sample, window in zip(samples, windows, strict=True):
            sample = self._tile(sample, rng)
            zoom = np.exp(rng.uniform(*np.log(self.zoom))) * (rng.uniform(*_MOSAIC_SCALES) if len(samples) == 4 else 1)
            rows, columns = _fitted_shape(*sample.shape, tuple(size), self.keep_ratio)
            sample = _scale(sample, (max(round(rows * zoom), 1), max(round(columns * zoom), 1)))
            if rng.random() < self.flip:
                sample = _flip(sample)
            if self.rotation and rng.random() < 0.5:
                sample = _rotate(sample, rng.uniform(-self.rotation, self.rotation))
            if self.color:
                sample = sample._replace(image=_recolor(sample.image, *rng.uniform(1 - self.color, 1 + self.color, 2)))
            parts.append(_place(sample, window, rng))
        return _paste(parts, (height, width))

    def _tile(self, sample: Sample, rng: Generator) -> Sample:
        return _cut_tile(sample, tile_shape(*sample.shape, self.size, self.tile), rng)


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


def _place(sample: Sample, window: Sequence[int], rng: Generator) -> tuple[Sample, np.ndarray]:
    """Choose a random place for the image in a window: cropped where it is larger, and floating where it is smaller.

    Returns the visible part, and the x and y of its corner.
    """
    start, end = np.reshape(window, (2, 2))
    image_sides = np.array(sample.image.shape[1::-1])
    slack = end - start - image_sides
    if not (slack.any() or ((sample.boxes < 0) | (sample.boxes > np.tile(image_sides, 2))).any()):
        return sample, start
    shift = start + rng.integers(np.minimum(slack, 0), np.maximum(slack, 0), endpoint=True)
    low, high = np.maximum(shift, start), np.minimum(shift + image_sides, end)
    return _crop(sample, low - shift, high - shift, (end - start).prod()), low


def _paste(parts: Sequence[tuple[Sample, np.ndarray]], shape: tuple[int, int]) -> Sample:
    """The placed parts on a grey canvas."""
    if parts[0][0].shape == shape:
        return parts[0][0]
    canvas, masks = np.full((*shape, 3), _GREY, np.uint8), []
    for part, (x, y) in parts:
        area = np.s_[y : y + part.shape[0], x : x + part.shape[1]]
        canvas[area] = part.image
        for mask in part.masks:
            whole = None
            if mask is not None:
                whole = np.zeros(shape, np.uint8)
                whole[area] = mask
            masks.append(whole)
    boxes = np.concatenate([part.boxes + np.tile(corner, 2) for part, corner in parts])
    return Sample(canvas, boxes, np.concatenate([part.classes for part, _ in parts]), masks)
