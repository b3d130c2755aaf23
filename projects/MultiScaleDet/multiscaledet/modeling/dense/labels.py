"""Matching every anchor or region with an object, by IoU or by the object's size.

B: images, G: objects an image, A: anchors.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.boxes import iou, take
from ..batches import Targets
from .losses import class_logits, focal_loss

# These bound the (B, G, A) tensors of a crowded image.
_OBJECTS_AT_ONCE = 16
_PAIRS_AT_ONCE = 2**23


class Labels(NamedTuple):
    objects: Tensor  # (B, A) indices, which mean nothing where the anchor is not positive
    positive: Tensor  # (B, A)
    counted: Tensor  # (B, A): anchors that get a class loss

    def boxes(self, targets: Targets) -> Tensor:
        return take(targets.boxes, self.objects)

    def own_logits(self, logits: Tensor, targets: Targets) -> Tensor:
        anchors = torch.arange(logits.shape[1], device=logits.device)
        return class_logits(logits, anchors, take(targets.classes, self.objects))

    def focal_loss(self, logits: Tensor, targets: Targets, alpha: float = 0.25, gamma: float = 2.0) -> Tensor:
        return focal_loss(logits, self.counted, self.own_logits(logits, targets), self.positive, alpha, gamma)


class Matches(NamedTuple):
    overlap: Tensor  # (B, A): the highest IoU with any object
    objects: Tensor  # (B, A): that object
    best_for: Tensor  # (B, A): the last object that overlaps no other anchor more, or -1


def in_runs(targets: Targets, length: int = _OBJECTS_AT_ONCE) -> Iterator[Targets]:
    """A few objects of each image at a time, as (B, G, 1, 4) boxes and (B, G, 1) classes that broadcast over A."""
    for boxes, classes in zip(*(field[:, :, None].split(length, dim=1) for field in targets), strict=True):
        yield Targets(boxes, classes)


def _highest(maxima: Sequence[Sequence[Tensor]], length: int) -> tuple[Tensor, Tensor]:
    """Join the (values, indices) of `max(1)` over runs of `length` objects. Of equal values the first wins."""
    if len(maxima) == 1:
        return maxima[0][0], maxima[0][1]
    values, indices = (torch.stack(field) for field in zip(*maxima, strict=True))
    best, run = values.max(0)
    return best, run * length + indices.gather(0, run[None])[0]


def match(anchors: Tensor, targets: Targets, usable: Tensor | None = None) -> Matches:
    """Compare (B or 1, A, 4) anchors or regions with the objects by IoU. Those not `usable` (B, A) overlap nothing."""
    length = max(_OBJECTS_AT_ONCE, _PAIRS_AT_ONCE // max(len(targets.boxes) * anchors.shape[1], 1))
    numbers = torch.arange(targets.boxes.shape[1], device=anchors.device, dtype=torch.int32)[:, None]
    maxima, best_for = [], []
    for run, run_numbers in zip(in_runs(targets, length), numbers.split(length), strict=True):
        overlap = iou(run.boxes, anchors[:, None])  # the padding's boxes are empty, and overlap nothing
        overlap = overlap if usable is None else overlap * usable[:, None]
        maxima.append(overlap.max(1))
        best_for.append(run_numbers.where(overlap >= overlap.amax(2, keepdim=True).clamp(min=1e-12), -1).amax(1))
    return Matches(*_highest(maxima, length), reduce(torch.maximum, best_for))


def smallest_object(targets: Targets, covers: Callable[[Tensor], Tensor]) -> Labels:
    """Give each anchor to the smallest object for which `covers` holds. Every anchor gets a class loss."""
    maxima = []
    for run in in_runs(targets):
        areas = (run.boxes[..., 2:] - run.boxes[..., :2]).prod(-1)
        maxima.append(torch.where(covers(run.boxes) & run.present, -areas, -torch.inf).max(1))
    best, objects = _highest(maxima, _OBJECTS_AT_ONCE)
    return Labels(objects, best.isfinite(), torch.ones_like(best, dtype=torch.bool))


@dataclass
class MaxIoU:
    """An anchor is positive from IoU `positive` up, background below `negative`, and gets no loss in between.

    Each object also takes the anchors that overlap it most, however little; the last object wins a shared one.
    """

    positive: float = 0.5
    negative: float = 0.4

    def __call__(self, anchors: Tensor, usable: Tensor, targets: Targets) -> Labels:
        """`anchors` is (B or 1, A, 4) and `usable` is (B, A)."""
        overlap, objects, best_for = match(anchors, targets, usable)
        positive = (overlap >= self.positive) | (best_for >= 0)
        return Labels(objects.where(best_for < 0, best_for), positive, usable & (positive | (overlap < self.negative)))
