"""ATSS's head, which MFSMNet keeps. B: images, A: anchors over all levels, C: classes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.boxes import decode, giou, take
from ..batches import Targets
from ..layers import ConvNormReLU, Predictor
from .anchors import Grid
from .assigners import ATSS
from .losses import focal_loss, process_share

CLASS_PRIOR = -math.log(99)  # every class starts at probability 0.01
_BOX_WEIGHTS = (10.0, 5.0)


class Predictions(NamedTuple):
    logits: Tensor  # (B, A, C)
    boxes: Tensor  # (B, A, 4)
    quality: Tensor  # (B, A) logits, whose probability multiplies the class's at test time


class ATSSHead(nn.Module):
    """Two towers shared by all levels: one for the class, one for the box and its quality."""

    def __init__(
        self, *, num_classes: int, channels: int = 256, depth: int = 4, levels: int = 5, anchor_scale: float = 8.0
    ) -> None:
        super().__init__()
        self.anchor_scale = anchor_scale
        self.class_tower, self.box_tower = (
            nn.Sequential(*(ConvNormReLU(channels, channels, 3) for _ in range(depth))) for _ in range(2)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.01)
        self.classify = Predictor(channels, num_classes, 3, prior=CLASS_PRIOR)
        self.locate = Predictor(channels, 5, 3)  # four deltas and the quality
        self.scales = nn.Parameter(torch.ones(levels))

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        logits = torch.cat([self.classify(self.class_tower(x)) for x in features], dim=1)
        located = [self.locate(self.box_tower(x)) for x in features]
        deltas = torch.cat([level[..., :4] * scale for level, scale in zip(located, self.scales, strict=True)], dim=1)
        quality = torch.cat([level[..., 4] for level in located], dim=1)
        return Predictions(logits, decode(deltas, grid.squares(self.anchor_scale), _BOX_WEIGHTS), quality)

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: ATSS) -> dict[str, Tensor]:
        logits, boxes, quality_logits = predictions
        with torch.no_grad():
            indices, positive, quality, counted = assigner(
                grid, grid.squares(self.anchor_scale), targets, logits, boxes
            )
        positive_count = process_share(positive.sum((1, 2)).clamp(min=1).sum())
        own_logits = take(logits.flatten(1), indices * logits.shape[2] + targets.classes.clamp(min=0)[..., None])
        box_loss = 1 - giou(take(boxes, indices), targets.boxes[:, :, None])
        quality_loss = F.binary_cross_entropy_with_logits(take(quality_logits, indices), quality, reduction="none")
        return {
            "loss_cls": focal_loss(logits, counted, own_logits, positive) / positive_count,
            "loss_box": 2 * (box_loss * quality).sum() / process_share(quality.sum()),
            "loss_quality": (quality_loss * positive).sum() / positive_count,
        }
