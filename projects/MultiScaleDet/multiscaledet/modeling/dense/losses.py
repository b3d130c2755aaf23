"""Losses that dense heads share."""

import torch
from detectron2.utils import comm
from torch import Tensor
from torch.nn import functional as F


def process_share(total: Tensor) -> Tensor:
    """A loss's divisor: the sum over all processes, at least 1, split evenly. DDP averages, so this undoes it."""
    total = total.detach().float().clone()
    if comm.get_world_size() > 1:
        torch.distributed.all_reduce(total)
    return total.clamp(min=1) / comm.get_world_size()


def focal_loss(
    logits: Tensor, counted: Tensor, positive_logits: Tensor, positive: Tensor, alpha: float = 0.25
) -> Tensor:
    """The summed focal loss (gamma 2) of (B, A, C) `logits` at the (B, A) `counted` anchors.

    Everything is charged as a negative first; then the few `positive_logits` marked `positive` are put right.
    """

    def as_negative(x: Tensor) -> Tensor:
        return F.softplus(x) * x.sigmoid().square()

    correction = alpha * as_negative(-positive_logits) - (1 - alpha) * as_negative(positive_logits)
    return (1 - alpha) * (as_negative(logits).sum(2) * counted).sum() + (correction * positive).sum()
