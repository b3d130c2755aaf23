"""How large a data set's objects are at a model's input, and the tiles that keep small ones visible."""

import numpy as np

from .preprocessing import fitted_shape, tile_shape
from .records import Records

TINY, VISIBLE = 12, 16  # object sides in input pixels: under TINY, tiles are advised that enlarge it to VISIBLE
_FEW_BOXES = 20  # a class with fewer boxes gets less weight
MOST_ENLARGEMENT = 2  # more would add time but no detail


def object_sides(records: Records) -> np.ndarray:
    """The square root of each box's area."""
    return (records.boxes[:, 2:] - records.boxes[:, :2]).prod(1) ** 0.5


def sides_at(records: Records, size: list[int], tile: int = 0) -> np.ndarray:
    """`object_sides`, once each image or tile is fitted to `size`."""
    shapes, inverse = np.unique(np.column_stack([records.heights, records.widths]), axis=0, return_inverse=True)
    seen = (tile_shape(height, width, size, tile) for height, width in shapes.tolist())
    scales = np.array([max(fitted_shape(*shape, size, True)) / max(shape) for shape in seen])
    return object_sides(records) * scales[inverse.ravel()][records.box_images]


def small_side(records: Records, sides: np.ndarray) -> float:
    """The side that a tenth of the objects are under. Classes count equally, as they do in AP."""
    order = np.argsort(sides)
    shares = np.cumsum(1 / np.bincount(records.classes).clip(min=_FEW_BOXES)[records.classes[order]])
    return float(sides[order[np.searchsorted(shares, 0.1 * shares[-1])]])


def longer_side(records: Records) -> float:
    """The median of the images' longer sides."""
    return float(np.median(np.maximum(records.heights, records.widths)))


def advised_tile(records: Records, size: list[int]) -> int:
    """The side of a tile that makes the small objects visible at `size`, or 0 if tiles would not help."""
    if small_side(records, sides_at(records, size)) >= TINY:
        return 0
    tile = int(max(size) * max(small_side(records, object_sides(records)) / VISIBLE, 1 / MOST_ENLARGEMENT)) // 32 * 32
    return tile if tile < longer_side(records) else 0
