"""The numbers of a YOLO row: a box, an oriented box or a polygon, perhaps with a confidence, an id or keypoints.

Six numbers can be a triangle, or a box with a confidence and a track id. One row cannot tell, but many rows can, so
the layout is decided once for each length of row, from a sample of the data set. R is the number of sampled rows.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..labels import Corners, Findings, read_lines, to_number
from ..shapes import box_around

_SAMPLED_FILES, _SAMPLED_ROWS = 500, 200  # the rows are of each length
_MOST = 0.9  # the share of rows that must agree
_BAD_ROW = "a row is a class and x, y, width, height, or a class and a polygon"


class Layout(NamedTuple):
    used: int  # how many numbers are the shape: 4 for a box, more for a polygon
    guess: str = ""  # what to tell the user, if the layout is not certain
    start: int = 0  # how many numbers come before the shape


def split_row(line: str) -> tuple[str, list[float]]:
    """The class and the numbers."""
    fields = line.replace(", ", " ").split()
    label, *rest = fields if len(fields) > 1 else line.split(",")
    try:  # plain numbers, as nearly all are, read several times as fast in one go
        if math.isfinite(sum(values := list(map(float, rest)))):
            return label, values
    except ValueError:
        pass
    return label, [to_number(value, "a coordinate") for value in rest]


def read_rows(path: str) -> list[tuple[str, list[float]]]:
    """[] if the file is anything but rows of numbers."""
    with Findings().reading(path):
        return [split_row(line) for line in read_lines(path) if line and not line.startswith("#")]
    return []


class RowReader:
    def __init__(self, label_files: list[str], settings: Mapping[str, object]) -> None:
        self._files = label_files
        self._is_pose = settings.get("task") == "pose" or any(key in settings for key in ("kpt_shape", "flip_idx"))
        self._is_outline = settings.get("task") in ("segment", "obb")
        self._layouts = {4: Layout(4)}

    def read(self, values: list[float]) -> tuple[Corners, list[float], str]:
        """The box, the polygon or [], and the layout's guess. Raises ValueError."""
        if len(values) not in self._layouts:
            self._layouts[len(values)] = self._decide(values)
        used, guess, start = self._layouts[len(values)]
        if len(values) == 5 and not (start or values[4].is_integer() or 0 < values[4] < 1):
            raise ValueError(f"{values[4]:g} is no confidence or track id; write a turned box as its four corners")
        shape = values[start : start + used]
        if max(shape) > 1.5 or min(shape) < -1:
            raise ValueError("coordinates must be fractions of the image's size, from 0 to 1, not pixels")
        if used > 4:
            return box_around(shape), shape, guess
        x, y, width, height = shape
        return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), [], guess

    @cached_property
    def _sample(self) -> dict[int, list[list[float]]]:
        """Rows of more than four numbers, by their length."""
        rows: dict[int, list[list[float]]] = defaultdict(list)
        for path in self._files[:: len(self._files) // _SAMPLED_FILES + 1]:
            for _, values in read_rows(path):
                if len(values) > 4 and len(rows[len(values)]) < _SAMPLED_ROWS:
                    rows[len(values)].append(values)
        return dict(rows)

    @property
    def _long_rows(self) -> dict[int, int]:
        """How many sampled rows there are of each length that a polygon can have."""
        return {length: len(rows) for length, rows in self._sample.items() if length > 5}

    def _decide(self, values: list[float]) -> Layout:
        length = len(values)
        if length < 4:
            raise ValueError(_BAD_ROW)
        if self._is_pose:
            return Layout(4)
        rows = np.array(self._sample.get(length) or [values])
        if length == 5:
            if not _are_boxes(rows) and _are_boxes(rows[:, 1:]) and len(rows) >= 5:
                return Layout(4, "rows of 5 numbers read as a confidence or a track id, and then a box", start=1)
            return _box_with(5, "a confidence or a track id")
        if self._is_outline or len(self._long_rows) > 2:  # only polygons come in many lengths
            return self._polygon(rows, certain=True)
        if length >= 8 and _are_parallelograms(rows[:, :8]) and length <= 10 and not _has_visibility(rows):
            return Layout(
                8, "" if length == 8 else f"rows of {length} numbers read as an oriented box and extra columns"
            )
        if _are_boxes(rows):
            if _has_visibility(rows) or _has_keypoints(rows):
                return _box_with(length, "keypoints")
            whole = (rows == rows.round()).all(0)[4:7]
            if (whole & ((rows[:, 4:7].max(0) > 1) | (length == 6))).any():
                return _box_with(length, "extra columns, such as a confidence and a track id")
        return self._polygon(rows, certain=len(self._long_rows) > 1)

    def _polygon(self, rows: np.ndarray, *, certain: bool) -> Layout:
        length = rows.shape[1]
        odd = sum(count for size, count in self._long_rows.items() if size % 2)
        if length % 2 and odd < _MOST * sum(self._long_rows.values()):
            raise ValueError(_BAD_ROW)  # a polygon that was cut short
        has_id = length >= 8 and (rows[:, -1] == rows[:, -1].round()).all() and rows[:, -1].max() > 1
        if length % 2 or (has_id and rows[:, :-1].max() <= 1.5):
            return Layout((length - 1) // 2 * 2, "rows read as a polygon and a confidence or a track id")
        return Layout(length, "" if certain else f"rows of {length} numbers read as polygons")


def _box_with(length: int, extras: str) -> Layout:
    return Layout(4, f"rows of {length} numbers read as a box and {extras}")


def _usually(holds: np.ndarray) -> bool:
    return bool(holds.mean() >= _MOST)


def _are_parallelograms(rows: np.ndarray) -> bool:
    """The diagonals halve each other, as an oriented box's still do once it is divided by the image's size."""
    first, second, third, fourth = rows.reshape(-1, 4, 2).swapaxes(0, 1)
    diagonal = np.abs(third - first).max(1)
    return _usually(np.abs(first + third - second - fourth).max(1) < 0.02 * diagonal + 2e-3)


def _are_boxes(rows: np.ndarray) -> bool:
    """The first four numbers, as a centre and a size, lie in the image."""
    centres, sizes = rows[:, :2], rows[:, 2:4]
    return _usually(((sizes > 0) & (np.abs(centres - 0.5) + sizes / 2 <= 0.55)).all(1))


def _has_visibility(rows: np.ndarray) -> bool:
    """After a box come triples whose third number is 0, 1 or 2."""
    count, spare = divmod(rows.shape[1] - 4, 3)
    return (count > 1 or spare == 0) and bool(np.isin(rows[:, 6 : 4 + 3 * count : 3], (0, 1, 2)).all())


def _has_keypoints(rows: np.ndarray) -> bool:
    """The points after a box lie in it, and the rows make poor polygons."""
    length = rows.shape[1]
    for step in (2, 3):
        count = (length - 4) // step
        if not count or length - 4 - step * count > 1:  # a confidence may follow
            continue
        points = rows[:, 4 : 4 + step * count].reshape(len(rows), count, step)[..., :2]
        inside = (np.abs(points - rows[:, None, :2]) <= 0.6 * rows[:, None, 2:4]).all(2) | (points <= 0).all(2)
        if (
            _usually(inside.all(1))
            and _poor_polygons(rows[:, : length // 2 * 2].reshape(len(rows), -1, 2)).mean() > 0.3
        ):
            return True
    return False


def _poor_polygons(points: np.ndarray) -> np.ndarray:
    """(R,) of (R, K, 2): flat, crossing itself, or with its second point, which would be a box's size, far off."""

    def cross(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0]

    points = points[:, :64]  # enough to tell, and the test for crossings takes K x K
    edges = np.roll(points, -1, 1) - points
    flat = np.abs(cross(points, edges).sum(1)) < 1e-3 * np.ptp(points, axis=1).prod(1)
    sides = cross(edges[:, :, None], points[:, None] - points[:, :, None])  # (R, edge, point)
    straddles = sides * np.roll(sides, -1, 2) < -1e-14
    others = np.delete(points, 1, 1)
    far = np.linalg.norm(points[:, 1] - others.mean(1), axis=1) > 2.5 * np.linalg.norm(np.ptp(others, axis=1), axis=1)
    return flat | (straddles & straddles.swapaxes(1, 2)).any((1, 2)) | far
