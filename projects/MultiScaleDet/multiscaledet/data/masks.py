"""Objects' masks, kept as the labels describe them and drawn only when their image is trained on.

A description is JSON: null, or an object with COCO's polygons, COCO's size and counts, or VOC's file and number.
"""

import json
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from .images import MAX_PIXELS, open_image

NO_MASK = b"null"


def describe_segmentation(segmentation: Any) -> bytes:
    """From a COCO annotation's. Raises ValueError if it is neither polygons nor run lengths."""
    if not segmentation:
        return NO_MASK
    try:
        if isinstance(segmentation, dict):
            (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
            counts = counts if isinstance(counts, str) else list(map(int, counts))
            filled = isinstance(counts, str) or (sum(counts) == height * width and min(counts) >= 0)
            if filled and min(height, width) > 0 and height * width <= MAX_PIXELS:
                return json.dumps({"size": [height, width], "counts": counts}).encode()
        else:
            parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
            polygons = [list(map(float, part)) for part in parts if len(part) >= 6]  # fewer enclose nothing
            if not any(len(part) % 2 for part in polygons):
                return json.dumps({"polygons": polygons} if polygons else None, allow_nan=False).encode()
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise ValueError("its segmentation is neither polygons nor a run-length mask")


def describe_region(path: str, number: int) -> bytes:
    """The pixels of value `number` in a palette image."""
    return json.dumps({"file": path, "number": number}).encode()


@dataclass(frozen=True)
class Masks:
    """A column of `Records`: one mask, or none, for each of M boxes."""

    descriptions: bytes  # end to end, and shared by every selection
    spans: np.ndarray  # (M, 2) where each starts and ends
    scales: np.ndarray  # (M, 2) from the labels' x and y to the image's

    def select(self, rows: np.ndarray | slice) -> "Masks":
        return Masks(self.descriptions, self.spans[rows], self.scales[rows])

    def __add__(self, other: "Masks") -> "Masks":
        same = other.descriptions is self.descriptions
        spans = np.concatenate([self.spans, other.spans + (0 if same else len(self.descriptions))])
        descriptions = self.descriptions if same else self.descriptions + other.descriptions
        return Masks(descriptions, spans, np.concatenate([self.scales, other.scales]))

    @property
    def present(self) -> np.ndarray:
        """(M,)"""
        return self.spans[:, 1] - self.spans[:, 0] > len(NO_MASK)

    def draw(self, height: int, width: int) -> list[np.ndarray | None]:
        """(H, W) uint8 zeros and ones for each box of one image. Raises ValueError if one cannot be drawn."""
        from pycocotools import mask as coco_mask

        read_regions = cache(_read_regions)
        masks: list[np.ndarray | None] = []
        for (start, end), scale in zip(self.spans.tolist(), self.scales, strict=True):
            match json.loads(self.descriptions[start:end]):
                case {"polygons": polygons}:
                    sides = np.array([width, height])  # drawing takes memory by the length of an outline
                    points = ((np.reshape(part, (-1, 2)) * scale).clip(-sides, 2 * sides) for part in polygons)
                    parts = [part.ravel().tolist() for part in points]
                    pixels = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(parts, height, width)))
                case {"size": size, "counts": counts} as runs:
                    pixels = coco_mask.decode(runs if isinstance(counts, str) else coco_mask.frPyObjects(runs, *size))
                case {"file": path, "number": number}:
                    pixels = (read_regions(path) == number).view(np.uint8)
                case _:
                    masks.append(None)
                    continue
            masks.append(_fit(pixels, height, width))
        return masks


class MaskCollector:
    def __init__(self) -> None:
        self._descriptions, self._ends = bytearray(), array("q", [0])

    def add(self, descriptions: Iterable[bytes]) -> None:
        for description in descriptions:
            self._descriptions += description
            self._ends.append(len(self._descriptions))

    def build(self, scales: np.ndarray) -> Masks:
        return Masks(bytes(self._descriptions), np.column_stack([self._ends[:-1], self._ends[1:]]), scales)


def _read_regions(path: str) -> np.ndarray:
    with open_image(path) as image:
        if image.mode not in ("P", "L"):
            raise ValueError("its pixels are colours, not the numbers of objects")
        return np.array(image)


def _fit(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """An image may have been resized since its masks were drawn, but not turned."""
    rows, columns = pixels.shape
    if (rows - columns) * (height - width) < 0:
        raise ValueError(f"a mask is {columns} x {rows}, but the image is {width} x {height}")
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST))
