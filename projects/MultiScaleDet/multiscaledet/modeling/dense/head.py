"""What dense heads share, and ATSS's head, which MFSMNet keeps. B: images, A: anchors over all levels, C: classes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...ops.boxes import decode, giou, take
from ..batches import Targets
from ..layers import Conv, ConvNormReLU, Predictor
from .anchors import Grid
from .assigners import ATSS, Assignment
from .layers import ConvReLU
from .losses import class_logits, count_positives, cross_entropy, focal_loss, weighted_mean

CLASS_PRIOR = -math.log(99)  # every class starts at probability 0.01
_BOX_WEIGHTS = (10.0, 5.0)


class Predictions(NamedTuple):
    logits: Tensor  # (B, A, C)
    boxes: Tensor  # (B, A, 4)
    quality: Tensor | None = None  # (B, A) logits, whose probability multiplies the class's at test time
    regression: Tensor | None = None  # (B, A, ...): what the boxes were made from, where a loss needs it


class TowerHead(nn.Module):
    """Two towers shared by all levels, for the class and for the box. A subclass adds `classify` and the rest."""

    classify: Predictor

    def __init__(self, channels: int, depth: int, *, normalised: bool) -> None:
        super().__init__()
        layer = ConvNormReLU if normalised else ConvReLU
        self.class_tower, self.box_tower = (
            nn.Sequential(*(layer(channels, channels, 3) for _ in range(depth))) for _ in range(2)
        )
        for conv in self.modules():
            if isinstance(conv, Conv):
                nn.init.normal_(conv.weight, std=0.01)

    def run_towers(self, features: Sequence[Tensor], locate: Predictor) -> tuple[Tensor, Tensor]:
        """(B, locations, outputs) from `classify` and from `locate`."""
        logits = torch.cat([self.classify(self.class_tower(x)) for x in features], dim=1)
        return logits, torch.cat([locate(self.box_tower(x)) for x in features], dim=1)


@torch.no_grad()
def assign_squares(assigner: ATSS, scale: float, predictions: Predictions, grid: Grid, targets: Targets) -> Assignment:
    return assigner(grid, grid.squares(scale), targets, predictions.logits, predictions.boxes)


class ATSSHead(TowerHead):
    """One square anchor per location. The box tower also predicts the box's quality."""

    def __init__(
        self, *, num_classes: int, channels: int = 256, depth: int = 4, levels: int = 5, anchor_scale: float = 8.0
    ) -> None:
        super().__init__(channels, depth, normalised=True)
        self.anchor_scale = anchor_scale
        self.classify = Predictor(channels, num_classes, 3, prior=CLASS_PRIOR)
        self.locate = Predictor(channels, 5, 3)  # four deltas and the quality
        self.scales = nn.Parameter(torch.ones(levels))

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        logits, located = self.run_towers(features, self.locate)
        deltas = located[..., :4] * grid.per_level(self.scales)
        return Predictions(logits, decode(deltas, grid.squares(self.anchor_scale), _BOX_WEIGHTS), located[..., 4])

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: ATSS) -> dict[str, Tensor]:
        logits, boxes, quality_logits, _ = predictions
        assert quality_logits is not None
        indices, positive, quality, counted = assign_squares(assigner, self.anchor_scale, predictions, grid, targets)
        count = count_positives(positive)
        own_logits = class_logits(logits, indices, targets.classes[..., None])
        return {
            "loss_cls": focal_loss(logits, counted, own_logits, positive) / count,
            "loss_box": 2 * weighted_mean(1 - giou(take(boxes, indices), targets.boxes[:, :, None]), quality),
            "loss_quality": (cross_entropy(take(quality_logits, indices), quality) * positive).sum() / count,
        }
