"""Generalized Focal Loss (Li et al., 2020): the class score learns the box's IoU, and each edge is a distribution.

B: images, G: objects per image, A: anchors, K: candidates per object.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops.boxes import edge_distances, giou, iou, take
from ..batches import Targets
from ..layers import Predictor
from .anchors import Grid, boxes_around
from .assigners import ATSS
from .head import CLASS_PRIOR, Predictions, TowerHead, assign_squares
from .losses import class_logits, class_loss, count_positives, quality_focal_loss, weighted_mean

_BINS = 17  # an edge lies 0 to 16 strides from its location


class GFLHead(TowerHead):
    def __init__(
        self, *, num_classes: int, channels: int = 256, depth: int = 4, levels: int = 5, anchor_scale: float = 8.0
    ) -> None:
        super().__init__(channels, depth, normalised=True)
        self.classify = Predictor(channels, num_classes, 3, prior=CLASS_PRIOR)
        self.locate = Predictor(channels, 4 * _BINS, 3)
        self.scales = nn.Parameter(torch.ones(levels))
        self.anchor_scale = anchor_scale

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        logits, located = self.run_towers(features, self.locate)
        edges = (located * grid.per_level(self.scales)).unflatten(2, (4, _BINS))
        distances = (edges.softmax(3) * torch.arange(_BINS, device=edges.device)).sum(3)
        return Predictions(logits, boxes_around(grid.points, distances * grid.strides), regression=edges)

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: ATSS) -> dict[str, Tensor]:
        logits, boxes, _, edges = predictions
        assert edges is not None
        indices, positive, _, counted = assign_squares(assigner, self.anchor_scale, predictions, grid, targets)
        boxes, gt_boxes = take(boxes, indices), targets.boxes[:, :, None]
        own_logits, overlap = class_logits(logits, indices, targets.classes[..., None]), iou(boxes.detach(), gt_boxes)
        quality_focal = quality_focal_loss(own_logits, overlap)

        # The two bins around the true distance share the target, by how near each is.
        wanted = (edge_distances(grid.points[indices], gt_boxes) / grid.strides[indices]).clamp(0, _BINS - 1.1)
        shares = (1 - (wanted[..., None] - torch.arange(_BINS, device=edges.device)).abs()).clamp(min=0)
        distribution_focal = -(take(edges, indices).log_softmax(-1) * shares).sum(-1).mean(-1)  # (B, G, K)

        weights = take(logits.detach().amax(2), indices).sigmoid() * positive
        return {
            "loss_cls": class_loss(logits, counted, own_logits, positive, quality_focal, 1) / count_positives(positive),
            "loss_box": 2 * weighted_mean(1 - giou(boxes, gt_boxes), weights),
            "loss_distribution": 0.25 * weighted_mean(distribution_focal, weights),
        }
