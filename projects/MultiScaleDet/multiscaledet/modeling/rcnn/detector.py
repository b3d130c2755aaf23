"""The two-stage meta-architecture."""

import torch
from detectron2.modeling import Backbone
from torch import Tensor

from ...ops.nms import Suppression
from ..base import BaseDetector
from ..batches import Detections, Targets
from .roi_heads import RegionHeads
from .rpn import ProposalNetwork


class FasterRCNN(BaseDetector):
    """Faster R-CNN on one stride-16 feature map (C4). The paper's improvements are settings of its parts."""

    def __init__(
        self,
        *,
        backbone: Backbone,
        proposal_generator: ProposalNetwork,
        roi_heads: RegionHeads,
        num_classes: int,
        nms: Suppression,
    ) -> None:
        super().__init__(backbone=backbone, num_classes=num_classes, nms=nms)
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        (x,) = self.backbone(images).values()
        proposals, losses = self.proposal_generator(x, sizes, targets)
        return losses | self.roi_heads(x, proposals, sizes, targets)

    def candidates(self, images: Tensor, sizes: Tensor) -> Detections:
        (x,) = self.backbone(images).values()
        proposals, _ = self.proposal_generator(x, sizes)
        return self.roi_heads(x, proposals, sizes)

    def class_parameters(self, count: int) -> dict[str, Tensor]:
        rows = {"cls_score": torch.arange(count + 1), "bbox_pred": torch.arange(4 * count) // 4}
        return {f"roi_heads.{layer}.{kind}": classes for layer, classes in rows.items() for kind in ("weight", "bias")}
