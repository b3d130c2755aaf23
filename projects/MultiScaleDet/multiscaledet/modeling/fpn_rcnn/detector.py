"""The two-stage meta-architecture on a feature pyramid."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor

from ...ops.boxes import clip, take
from ...ops.nms import EMPTY, Suppression
from ..base import BaseDetector
from ..batches import Detections, Targets, pad_stack
from .heads import CascadeHeads, MaskHeads
from .pyramid import PyramidProposals, RegionPyramid

_MAX_CANDIDATES = 8192


class PyramidRCNN(BaseDetector):
    """Mask or Cascade R-CNN, depending on `roi_heads`. Outside the backbone, its tensors have Detectron2's names."""

    def __init__(
        self,
        *,
        backbone: RegionPyramid,
        proposal_generator: PyramidProposals,
        roi_heads: MaskHeads | CascadeHeads,
        num_classes: int,
        nms: Suppression,
        score_threshold: float = 0.05,
    ) -> None:
        super().__init__(backbone=backbone, num_classes=num_classes, nms=nms)
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads
        self.score_threshold = score_threshold

    def batch_losses(self, inputs: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        images, _ = self.stack_images(inputs)
        return self._losses(images, [item["instances"].to(self.device) for item in inputs])

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        instances = [
            Instances(size, gt_boxes=Boxes(boxes), gt_classes=classes)[classes >= 0]
            for size, boxes, classes in zip(sizes.tolist(), *targets, strict=True)
        ]
        return self._losses(images, instances)

    def _losses(self, images: Tensor, targets: list[Instances]) -> dict[str, Tensor]:
        features = self.backbone(images)
        # Detectron2's parts give losses only in training mode, and log their statistics to an EventStorage.
        self.proposal_generator.training = self.roi_heads.training = True
        try:
            with EventStorage():
                padded = ImageList(images, [image.image_size for image in targets])
                proposals, losses = self.proposal_generator(padded, features, targets)
                return losses | self.roi_heads.losses(features, proposals, targets)
        finally:
            self.proposal_generator.training = self.roi_heads.training = self.training

    def candidates(self, images: Tensor, sizes: Tensor) -> Detections:
        features = self.backbone(images)
        proposals, _ = self.proposal_generator(ImageList(images, sizes.tolist()), features)
        boxes, scores = (pad_stack(field, 0) for field in self.roi_heads.predict(features, proposals))
        scores = scores[..., :-1].flatten(1)
        scores, slots = scores.topk(min(_MAX_CANDIDATES, scores.shape[1]))
        boxes = boxes.unflatten(2, (-1, 4)).expand(-1, -1, self.num_classes, -1).flatten(1, 2)
        scores = scores.where(scores > self.score_threshold, EMPTY)
        return Detections(clip(take(boxes, slots), sizes), scores, slots % self.num_classes)

    def class_parameters(self, count: int) -> dict[str, Tensor]:
        rows = {
            f"{name}.cls_score": torch.arange(count + 1)
            for name, layer in self.roi_heads.named_modules()
            if isinstance(layer, FastRCNNOutputLayers)
        }
        if isinstance(self.roi_heads, MaskHeads):  # a cascade's boxes are the same for all classes
            rows |= {
                "box_predictor.bbox_pred": torch.arange(4 * count) // 4,
                "mask_head.predictor": torch.arange(count),
            }
        return {f"roi_heads.{layer}.{kind}": classes for layer, classes in rows.items() for kind in ("weight", "bias")}
