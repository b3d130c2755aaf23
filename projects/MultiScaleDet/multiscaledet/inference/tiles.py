"""Detecting in a large image piece by piece: overlapping tiles, a pass over the whole, and a merge.

Two boxes from two windows are one object if they agree on the part of the image that both windows see. That one test
finds copies in an overlap, and the pieces of an object that no tile holds whole.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..errors import InputError
from ..ops.boxes import centers, iou, sides

MAX_TILES = 10_000
_OVERLAP = 0.25  # of a tile's side, at least
_SLACK = 0.02  # of a tile's side: how far two tiles may differ on one edge of a box
_LARGE = 0.1  # of the image's side: the least size of a box that the pass over the whole image may add
_AGREEMENT = 0.5  # IoU
_TRUSTED = 1 / 3  # of an object's best score, for another piece to extend its box
_TILES_AT_ONCE = 16


class _Span(NamedTuple):
    """A tile along one axis. It keeps the boxes whose centres lie from `first` to `last`."""

    start: int
    stop: int
    first: float
    last: float


class _WindowBoxes(NamedTuple):
    """The detections in one window (a tile or the whole image), in the image's pixels."""

    window: Tensor  # (4,)
    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,)
    classes: Tensor  # (N,)
    cut: Tensor  # (N,) whether the box reaches an edge of the window beyond which the image goes on

    def select(self, kept: Tensor) -> "_WindowBoxes":
        return _WindowBoxes(self.window, *(field[kept] for field in self[1:]))


def _spans(length: int, side: int) -> list[_Span]:
    count = math.ceil((length - side) / (side * (1 - _OVERLAP))) + 1
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    seams = [-math.inf, *((before + side + after) / 2 for before, after in itertools.pairwise(starts)), math.inf]
    return [
        _Span(start, start + side, first - side * _SLACK, last + side * _SLACK)
        for start, (first, last) in zip(starts, itertools.pairwise(seams), strict=True)
    ]


def detect_in_tiles(
    detect: Callable[[Sequence[np.ndarray]], list[Instances]], image: np.ndarray, shape: tuple[int, int]
) -> Instances:
    """`shape` is a tile's height and width, and `detect` treats each tile as an image of its own."""
    height, width = image.shape[:2]
    rows, columns = _spans(height, shape[0]), _spans(width, shape[1])
    if (count := len(rows) * len(columns)) > MAX_TILES:
        raise InputError(
            f"a {width} x {height} image makes {count:,} tiles of {max(shape)} pixels, over the limit of "
            f"{MAX_TILES:,}; use larger tiles"
        )
    places = list(itertools.product(range(len(rows)), range(len(columns))))
    windows = []
    for start in range(0, count, _TILES_AT_ONCE):
        spans = [(rows[row], columns[column]) for row, column in places[start : start + _TILES_AT_ONCE]]
        results = detect([image[y.start : y.stop, x.start : x.stop] for y, x in spans])
        for (y, x), found in zip(spans, results, strict=True):
            seen = _window_boxes(found, x.start, y.start, (height, width))
            xs, ys = centers(seen.boxes).unbind(1)
            windows.append(seen.select((x.first <= xs) & (xs <= x.last) & (y.first <= ys) & (ys <= y.last)))
    (found,) = detect([image])
    whole = _window_boxes(found, 0, 0, (height, width))
    # Only large boxes count here: the tiles saw the others in more detail, and uncut if they fit in the overlap.
    tile_sides = torch.tensor(shape[::-1])
    least = (sides(whole.window) * _LARGE).clamp(tile_sides * _OVERLAP, tile_sides.float())
    windows.append(whole.select((sides(whole.boxes) > least).any(1)))
    boxes, scores, classes = _merge(windows, _overlapping(places))
    merged = Instances((height, width), pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
    return merged.to(found.scores.device)


def _window_boxes(found: Instances, left: int, top: int, image_shape: tuple[int, int]) -> _WindowBoxes:
    found, (height, width) = found.to("cpu"), found.image_size
    window = torch.tensor([left, top, left + width, top + height], dtype=torch.float32)
    boxes = found.pred_boxes.tensor + window[:2].repeat(2)
    inner = window != torch.tensor([0, 0, *image_shape[::-1]])
    cut = (((boxes - window).abs() < sides(window).repeat(2) * _SLACK) & inner).any(1)
    return _WindowBoxes(window, boxes, found.scores, found.pred_classes, cut)


def _overlapping(places: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Each tile with its neighbours, and with the whole image, which comes after the tiles."""
    numbers = {place: number for number, place in enumerate(places)}
    for (row, column), number in numbers.items():
        yield number, len(places)
        for neighbour in ((row, column + 1), (row + 1, column - 1), (row + 1, column), (row + 1, column + 1)):
            if neighbour in numbers:
                yield number, numbers[neighbour]


def _agreements(first: _WindowBoxes, second: _WindowBoxes) -> Tensor:
    """(N, M) IoU within what both windows see; 0 between classes."""
    low = torch.maximum(first.window[:2], second.window[:2]).repeat(2)
    high = torch.minimum(first.window[2:], second.window[2:]).repeat(2)
    overlap = iou(first.boxes.clamp(low, high)[:, None], second.boxes.clamp(low, high))
    return overlap * (first.classes[:, None] == second.classes)


def _group(windows: list[_WindowBoxes], pairs: Iterator[tuple[int, int]]) -> Tensor:
    """A number for each box, the same for the boxes of one object. An object has at most one box in a window."""
    counts = [len(seen.scores) for seen in windows]
    offsets = [0, *itertools.accumulate(counts)]
    links: list[tuple[float, int, int]] = []
    for one, other in pairs:
        agreement = _agreements(windows[one], windows[other])
        i, j = (agreement >= _AGREEMENT).nonzero(as_tuple=True)
        strength = agreement[i, j] * windows[one].scores[i] * windows[other].scores[j]
        links += zip(strength.tolist(), (i + offsets[one]).tolist(), (j + offsets[other]).tolist(), strict=True)
    groups = list(range(offsets[-1]))
    members = [{window: box} for box, window in enumerate(np.repeat(range(len(counts)), counts).tolist())]
    for _, one, other in sorted(links, reverse=True):
        small, large = sorted((groups[one], groups[other]), key=lambda group: len(members[group]))
        if members[small].keys().isdisjoint(members[large].keys()):
            members[large] |= members[small]
            for box in members[small].values():
                groups[box] = large
    return torch.tensor(groups, dtype=torch.long)


def _merge(windows: list[_WindowBoxes], pairs: Iterator[tuple[int, int]]) -> tuple[Tensor, Tensor, Tensor]:
    """Each object's highest-scoring box. If a tile's edge cut that box, the object's other pieces extend it."""
    _, *fields = zip(*windows, strict=True)
    boxes, scores, classes, cut = map(torch.cat, fields)
    groups = _group(windows, pairs)
    order = scores.argsort(descending=True, stable=True)
    objects = defaultdict(list)
    for box, group in zip(order.tolist(), groups[order].tolist(), strict=True):
        objects[group].append(box)
    for best, *others in objects.values():
        if others and cut[best]:
            pieces = boxes[[best, *(box for box in others if scores[box] >= _TRUSTED * scores[best])]]
            boxes[best] = torch.cat([pieces[:, :2].amin(0), pieces[:, 2:].amax(0)])
    kept = [members[0] for members in objects.values()]
    return boxes[kept], scores[kept], classes[kept]
