"""Objects' masks, stored as the labels describe them and drawn only when they are needed.

A description is JSON. It is null, or holds COCO's polygons, COCO's run lengths, a file and number of VOC's, a patch of
pixels with its position, or the descriptions of several parts.
"""

import json
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from .images import MAX_PIXELS, open_image

NO_MASK = b"null"


def describe_segmentation(segmentation: Any) -> bytes:
    """From COCO's `segmentation` field. Raises ValueError if it is neither polygons nor run lengths."""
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


def describe_patch(pixels: np.ndarray, left: int, top: int) -> bytes:
    """An (H, W) bool patch, as the lengths of its runs of zeros and ones, row by row."""
    changes = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    runs = np.diff(changes, prepend=0, append=pixels.size).tolist()
    return json.dumps({"runs": runs, "width": pixels.shape[1], "left": left, "top": top}).encode()


def describe_parts(descriptions: list[bytes]) -> bytes:
    parts = [description for description in descriptions if description != NO_MASK] or [NO_MASK]
    return parts[0] if len(parts) == 1 else b'{"parts": [%s]}' % b",".join(parts)


def pixels_of_runs(runs: list[int], width: int) -> np.ndarray:
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, width)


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
        read_regions = cache(_read_regions)
        return [mask and _draw(mask, scale, height, width, read_regions) for mask, scale in self._parsed()]

    def polygons(self, height: int, width: int) -> list[list[list[float]]]:
        """COCO's polygons for each box of one image, or [] where it has no mask."""
        read_regions, outlines = cache(_read_regions), []
        for mask, scale in self._parsed():
            if mask and "polygons" in mask:
                outlines.append(_scaled(mask["polygons"], scale, height, width))
            else:
                outlines.append(_trace(_draw(mask, scale, height, width, read_regions)) if mask else [])
        return outlines

    def _parsed(self) -> Iterable[tuple[Any, np.ndarray]]:
        masks = (json.loads(self.descriptions[start:end]) for start, end in self.spans.tolist())
        return zip(masks, self.scales, strict=True)


class MaskCollector:
    def __init__(self) -> None:
        self._descriptions, self._ends = bytearray(), array("q", [0])

    def add(self, descriptions: Iterable[bytes]) -> None:
        for description in descriptions:
            self._descriptions += description
            self._ends.append(len(self._descriptions))

    def build(self, scales: np.ndarray) -> Masks:
        return Masks(bytes(self._descriptions), np.column_stack([self._ends[:-1], self._ends[1:]]), scales)


def _draw(
    mask: dict[str, Any], scale: np.ndarray, height: int, width: int, read_regions: Callable[[str], np.ndarray]
) -> np.ndarray:
    from pycocotools import mask as coco_mask

    match mask:
        case {"parts": parts}:
            return np.max([_draw(part, scale, height, width, read_regions) for part in parts], axis=0)
        case {"polygons": polygons}:
            parts = coco_mask.frPyObjects(_scaled(polygons, scale, height, width), height, width)
            pixels = coco_mask.decode(coco_mask.merge(parts))
        case {"size": size, "counts": counts}:
            pixels = coco_mask.decode(mask if isinstance(counts, str) else coco_mask.frPyObjects(mask, *size))
        case {"runs": runs, "left": left, "top": top}:
            canvas = Image.new("L", (round(width / scale[0]), round(height / scale[1])))
            canvas.paste(Image.fromarray(pixels_of_runs(runs, mask["width"]).view(np.uint8)), (left, top))
            pixels = np.asarray(canvas)
        case _:
            pixels = (read_regions(mask["file"]) == mask["number"]).view(np.uint8)
    return _fit(pixels, height, width)


def _scaled(polygons: list[list[float]], scale: np.ndarray, height: int, width: int) -> list[list[float]]:
    sides = np.array([width, height])  # drawing takes memory by the length of an outline, so far points are clipped
    return [(np.reshape(part, (-1, 2)) * scale).clip(-sides, 2 * sides).ravel().tolist() for part in polygons]


def _trace(pixels: np.ndarray) -> list[list[float]]:
    """Polygons along the pixels' edges. Each hole is joined to its outline by a slit of no width."""
    import cv2

    doubled = pixels.repeat(2, 0).repeat(2, 1)  # OpenCV traces pixel centres, which then round to the edges
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outlines: dict[int, list[float]] = {}
    for index, contour in enumerate(contours):
        ring, parent = ((contour + 1) // 2).ravel().astype(float).tolist(), int(tree[0, index, 3])
        outline = outlines.setdefault(index if parent < 0 else parent, [])
        outline += ring + ring[:2] + outline[:2]
    return list(outlines.values())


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
