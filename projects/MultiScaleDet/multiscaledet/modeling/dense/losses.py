"""Losses that dense heads share. B: images, A: anchors, C: classes."""

import torch
from detectron2.utils import comm
from torch import Tensor
from torch.nn import functional as F

from ...ops.boxes import iou, take


def process_share(total: Tensor) -> Tensor:
    """A loss's divisor: the sum over all processes, at least 1, split evenly. DDP averages, so this undoes it."""
    total = total.detach().float().clone()
    if comm.get_world_size() > 1:
        torch.distributed.all_reduce(total)
    return total.clamp(min=1) / comm.get_world_size()


def count_positives(positive: Tensor) -> Tensor:
    """The usual divisor, in which an image with no positive counts as one."""
    return process_share(positive.flatten(1).sum(1).clamp(min=1).sum())


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / process_share(weights.sum())


def class_logits(logits: Tensor, anchors: Tensor, classes: Tensor) -> Tensor:
    """From (B, A, C) `logits`, each anchor's for the class that goes with it. Padding reads class 0."""
    return take(logits.flatten(1), anchors * logits.shape[2] + classes.clamp(min=0))


def background_loss(logits: Tensor, gamma: float = 2.0) -> Tensor:
    """Cross entropy against 0, times probability ** gamma. Negate the logits for a target of 1."""
    return F.softplus(logits) * logits.sigmoid().pow(gamma)


def class_loss(
    logits: Tensor,
    counted: Tensor,
    positive_logits: Tensor,
    positive: Tensor,
    positive_losses: Tensor,
    background_weight: float,
    gamma: float = 2.0,
) -> Tensor:
    """The summed loss of (B, A, C) `logits` at the (B, A) `counted` anchors.

    Everything is charged as background first; then the few `positive_logits` marked `positive` are put right.
    """
    correction = positive_losses - background_weight * background_loss(positive_logits, gamma)
    return background_weight * (background_loss(logits, gamma).sum(2) * counted).sum() + (correction * positive).sum()


def focal_loss(
    logits: Tensor, counted: Tensor, positive_logits: Tensor, positive: Tensor, alpha: float = 0.25, gamma: float = 2.0
) -> Tensor:
    positive_losses = alpha * background_loss(-positive_logits, gamma)
    return class_loss(logits, counted, positive_logits, positive, positive_losses, 1 - alpha, gamma)


def cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")


def quality_focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    return cross_entropy(logits, wanted) * (wanted - logits.sigmoid()).square()


def log_iou_loss(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    return -iou(boxes, gt_boxes).clamp(min=1e-6).log()


def smooth_l1(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Summed over a box's four numbers."""
    return F.smooth_l1_loss(predicted, wanted, beta=0.11, reduction="none").sum(-1)
