"""Labelling, sampling and box losses for anchors and regions. B: images, N: anchors or regions, G: objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...errors import require_choice
from ...ops.boxes import decode, diou, encode, iou

_OBJECTS_AT_ONCE = 64  # bounds the (B, G, N) overlaps of a crowded image


def match(boxes: Tensor, gt_boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(B, N) each: the best IoU with an object, that object, and whether the box is some object's best match."""
    overlaps, objects, favourites = [], [], []
    for start in range(0, gt_boxes.shape[1], _OBJECTS_AT_ONCE):
        pairwise = iou(gt_boxes[:, start : start + _OBJECTS_AT_ONCE, None], boxes[:, None])  # padding overlaps nothing
        overlap, index = pairwise.max(1)
        overlaps.append(overlap)
        objects.append(index + start)
        favourites.append((pairwise >= pairwise.amax(2, keepdim=True).clamp(min=1e-12)).any(1))
    overlap, chunk = torch.stack(overlaps).max(0)
    return overlap, torch.stack(objects).gather(0, chunk[None])[0], torch.stack(favourites).any(0)


def sample(positive: Tensor, negative: Tensor, count: int, positive_fraction: float) -> tuple[Tensor, Tensor]:
    """Draw up to `count` at random, at most that fraction positive: (B, count) indices, and which slots are filled."""
    lottery = torch.rand(positive.shape, device=positive.device)
    tickets, drawn = lottery.where(positive, -1).topk(min(int(count * positive_fraction), positive.shape[1]))
    chosen = torch.zeros_like(positive).scatter(1, drawn, tickets >= 0)
    priority, indices = torch.where(chosen, 2, lottery.where(negative, -1)).topk(min(count, positive.shape[1]))
    return indices, priority >= 0


@dataclass
class BoxLoss:
    """Smooth L1 on the deltas, or 1 - DIoU on the decoded boxes (the paper's Equation 1)."""

    kind: str
    delta_weights: Sequence[float]
    beta: float

    def __post_init__(self) -> None:
        require_choice("box_loss", self.kind, ("smooth_l1", "diou"))

    def __call__(self, deltas: Tensor, references: Tensor, gt_boxes: Tensor, positive: Tensor) -> Tensor:
        """(B, N), zero except where `positive`."""
        if self.kind == "diou":
            loss = 1 - diou(decode(deltas, references, self.delta_weights), gt_boxes)
        else:
            wanted = encode(gt_boxes, references, self.delta_weights)
            loss = F.smooth_l1_loss(deltas, wanted, beta=self.beta, reduction="none").sum(-1)
        return loss.where(positive, 0)
