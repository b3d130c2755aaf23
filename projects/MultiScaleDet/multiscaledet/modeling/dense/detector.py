"""The one-stage meta-architecture."""

from typing import Any

import torch
from torch import Tensor, nn

from ...ops.boxes import clip, take
from ...ops.nms import EMPTY, Suppression
from ..base import BaseDetector
from ..batches import Detections, Targets
from .anchors import Grid
from .head import Predictions


class DenseDetector(BaseDetector):
    """A pyramid `backbone`, an optional `neck` over its levels, a `head`, and the `assigner` that labels anchors."""

    def __init__(
        self,
        *,
        backbone: nn.Module,
        neck: nn.Module | None,
        head: Any,
        assigner: Any,
        num_classes: int,
        nms: Suppression,
        score_threshold: float = 0.05,
        candidates_per_level: int = 1000,
    ) -> None:
        super().__init__(backbone=backbone, num_classes=num_classes, nms=nms)
        self.neck = neck
        self.head = head
        self.assigner = assigner
        self.score_threshold = score_threshold
        self.candidates_per_level = candidates_per_level

    @property
    def anchors_per_cell(self) -> int:
        return self.head.classify.out_channels // self.num_classes

    def predict(self, images: Tensor, sizes: Tensor) -> tuple[Predictions, Grid]:
        features = list(self.backbone(images).values())
        if self.neck is not None:
            features = self.neck(features)
        strides = [shape.stride for shape in self.backbone.output_shape().values()]
        grid = Grid(features, strides, sizes, max(self.backbone.size_divisibility, 1))
        return self.head(features, grid), grid

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        return self.head.losses(*self.predict(images, sizes), targets, self.assigner)

    def candidates(self, images: Tensor, sizes: Tensor) -> Detections:
        predictions, grid = self.predict(images, sizes)
        limit = max(self.candidates_per_level, 10 * self.nms.top_k)  # about ten anchors fire for an object
        levels, start = [], 0
        for logits in predictions.logits.split([count * self.anchors_per_cell for count in grid.counts], dim=1):
            best, slots = logits.flatten(1).topk(torch.sym_min(limit, logits.shape[1] * self.num_classes))
            anchors, scores = start + slots // self.num_classes, best.sigmoid()
            likely = scores > self.score_threshold
            if predictions.quality is not None:
                scores = scores * take(predictions.quality, anchors).sigmoid()
            boxes = clip(take(predictions.boxes, anchors), sizes)
            levels.append(Detections(boxes, scores.where(likely, EMPTY), slots % self.num_classes))
            start = start + logits.shape[1]
        return Detections.concatenate(levels)

    def class_parameters(self, count: int) -> dict[str, Tensor]:
        rows = torch.arange(count).repeat(self.anchors_per_cell)
        return {"head.classify.weight": rows, "head.classify.bias": rows}
