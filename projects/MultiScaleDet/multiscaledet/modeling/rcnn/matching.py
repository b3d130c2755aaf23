"""Sampling and box losses for anchors and regions. B: images, N: anchors or regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...errors import require_choice
from ...ops.boxes import decode, diou, encode, giou


def sample(positive: Tensor, negative: Tensor, count: int, positive_fraction: float) -> tuple[Tensor, Tensor]:
    """Sample up to `count` at random, at most that fraction positive: (B, count) indices, and which are filled."""
    lottery = torch.rand(positive.shape, device=positive.device)
    tickets, drawn = lottery.where(positive, -1).topk(min(int(count * positive_fraction), positive.shape[1]))
    chosen = torch.zeros_like(positive).scatter(1, drawn, tickets >= 0)
    priority, indices = torch.where(chosen, 2, lottery.where(negative, -1)).topk(min(count, positive.shape[1]))
    return indices, priority >= 0


@dataclass
class BoxLoss:
    """Smooth L1 on the deltas, or 1 - DIoU (the paper's Equation 1) or 1 - GIoU on the decoded boxes."""

    kind: str
    delta_weights: Sequence[float]
    beta: float

    def __post_init__(self) -> None:
        require_choice("box_loss", self.kind, ("smooth_l1", "diou", "giou"))

    def __call__(self, deltas: Tensor, references: Tensor, gt_boxes: Tensor, positive: Tensor) -> Tensor:
        """(B, N), zero except where `positive`."""
        if self.kind == "smooth_l1":
            wanted = encode(gt_boxes, references, self.delta_weights)
            loss = F.smooth_l1_loss(deltas, wanted, beta=self.beta, reduction="none").sum(-1)
        else:
            overlap = diou if self.kind == "diou" else giou
            loss = 1 - overlap(decode(deltas, references, self.delta_weights), gt_boxes)
        return loss.where(positive, 0)
