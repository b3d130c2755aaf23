"""The upright box around a turned rectangle, an ellipse or an outline, and objects that are drawn in several parts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .labels import Box, Corners
from .masks import NO_MASK, describe_parts, describe_patch, describe_segmentation

_ELLIPSE_POINTS = 48


def box_around(outline: Sequence[float]) -> Corners:
    """`outline` is x, y, x, y, ..."""
    xs, ys = outline[0::2], outline[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def turned_box(corners: Corners, degrees: float) -> Corners:
    """The box around a rectangle that is turned about its centre."""
    return box_around(_turned_outline(corners, degrees, [(-1, -1), (1, -1), (1, 1), (-1, 1)])) if degrees else corners


def _turned_outline(corners: Corners, degrees: float, points: Sequence[tuple[float, float]]) -> list[float]:
    """`points` run from -1 to 1 across the rectangle. The turn is clockwise on the screen."""
    x1, y1, x2, y2 = corners
    cos, sin = (round(function(math.radians(degrees)), 15) for function in (math.cos, math.sin))
    offsets = np.array(points) * ((x2 - x1) / 2, (y2 - y1) / 2) @ [[cos, sin], [-sin, cos]]
    return (offsets + np.array([x1 + x2, y1 + y2]) / 2).ravel().tolist()


class Region(NamedTuple):
    """What one drawn shape covers."""

    corners: Corners
    mask: bytes = NO_MASK  # a rectangle has none


def polygon_region(outline: list[float]) -> Region:
    if len(outline) < 2:
        raise ValueError("a shape has no points")
    return Region(box_around(outline), describe_segmentation([outline]))


def ellipse_region(x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0) -> Region:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x_reach, y_reach = math.hypot(x_radius * cos, y_radius * sin), math.hypot(x_radius * sin, y_radius * cos)
    circle = [(math.cos(angle), math.sin(angle)) for angle in np.linspace(0, math.tau, _ELLIPSE_POINTS, endpoint=False)]
    outline = _turned_outline((x - x_radius, y - y_radius, x + x_radius, y + y_radius), degrees, circle)
    return Region((x - x_reach, y - y_reach, x + x_reach, y + y_reach), describe_segmentation([outline]))


def pixel_region(pixels: np.ndarray, left: int, top: int) -> Region:
    """`pixels` is an (H, W) bool patch, whose first pixel lies at (left, top) in the image."""
    columns, rows = np.flatnonzero(pixels.any(0)).tolist(), np.flatnonzero(pixels.any(1)).tolist()
    if not rows:
        return Region((left, top, left, top))
    corners = left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1
    return Region(corners, describe_patch(pixels, left, top))


class Shape(NamedTuple):
    label: str
    region: Region
    group: str | None  # the tool's group id
    iscrowd: bool
    difficult: bool


def join_groups(shapes: list[Shape]) -> tuple[list[Box], list[bytes]]:
    """One image's boxes and masks. Shapes of one label and group are the parts of one object.

    Several rectangles in a group stay apart, because a rectangle already stands for a whole object.
    """
    groups: dict[object, list[Shape]] = {}
    for position, shape in enumerate(shapes):
        groups.setdefault(position if shape.group is None else (shape.label, shape.group), []).append(shape)
    boxes, masks = [], []
    for group in groups.values():
        rectangles = sum(shape.region.mask == NO_MASK for shape in group)
        for parts in [[shape] for shape in group] if rectangles > 1 else [group]:
            corners = box_around([value for part in parts for value in part.region.corners])
            flags = any(part.iscrowd for part in parts), any(part.difficult for part in parts)
            boxes.append((parts[0].label, *corners, *flags, 0.0))
            masks.append(describe_parts([part.region.mask for part in parts]))
    return boxes, masks
