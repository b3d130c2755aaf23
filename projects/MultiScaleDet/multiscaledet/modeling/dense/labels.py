"""Labelling every anchor with its best object, for detectors that have no short list of candidates.

B: images, G: objects an image, A: anchors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.boxes import iou, take
from ..batches import Targets
from .losses import class_logits, focal_loss

_OBJECTS_AT_ONCE = 16  # bounds the (B, G, A) tensors of a crowded image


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


def in_runs(targets: Targets) -> Iterator[Targets]:
    """A few objects of each image at a time, as (B, G, 1, 4) boxes and (B, G, 1) classes that broadcast over A."""
    for boxes, classes in zip(*(field[:, :, None].split(_OBJECTS_AT_ONCE, dim=1) for field in targets), strict=True):
        yield Targets(boxes, classes)


def best_objects(targets: Targets, bid: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """(B, A) each: the highest bid for an anchor, and the object that made it. Of equal bids the first wins.

    `bid` turns (B, G, 1, 4) boxes into (B, G, A) bids, -inf where an object makes none.
    """
    winners = [bid(run.boxes).where(run.present, -torch.inf).max(1) for run in in_runs(targets)]
    best, run = torch.stack([winner.values for winner in winners]).max(0)
    return best, run * _OBJECTS_AT_ONCE + torch.stack([winner.indices for winner in winners]).gather(0, run[None])[0]


def smallest_object(targets: Targets, covers: Callable[[Tensor], Tensor]) -> Labels:
    """Each anchor goes to the smallest of the objects for which `covers` holds. All anchors are counted."""

    def bid(boxes: Tensor) -> Tensor:
        return torch.where(covers(boxes), -(boxes[..., 2:] - boxes[..., :2]).prod(-1), -torch.inf)

    best, objects = best_objects(targets, bid)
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
        places = iter(torch.arange(targets.boxes.shape[1], device=anchors.device).split(_OBJECTS_AT_ONCE))

        def bid(boxes: Tensor) -> Tensor:
            overlap = iou(boxes, anchors[:, None]) * usable[:, None]
            favourite = overlap >= overlap.amax(2, keepdim=True).clamp(min=1e-12)
            return torch.where(favourite, 2.0 + next(places)[:, None], overlap)  # above any IoU

        best, objects = best_objects(targets, bid)
        positive = best >= self.positive
        return Labels(objects, positive, usable & (positive | (best < self.negative)))
