"""Detectron2's ROI heads with its model zoo's settings. R: regions per image, C: classes."""

from typing import Any

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.roi_heads import (
    FastRCNNConvFCHead,
    FastRCNNOutputLayers,
    MaskRCNNConvUpsampleHead,
    StandardROIHeads,
)
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from ..stock.roi_heads import cascade_predictions
from .pooling import Pooler
from .pyramid import STRIDES

_LEVELS = {level: stride for level, stride in STRIDES.items() if level != "p6"}
_BOX_BINS, _MASK_BINS = 7, 14
_CASCADE_STAGES = {0.5: (10.0, 5.0), 0.6: (20.0, 10.0), 0.7: (30.0, 15.0)}  # IoU: weights of shifts and log sizes


class BoxPredictor(FastRCNNOutputLayers):
    """Runs in float32, since rounded scores tie."""

    def __init__(self, width: int, num_classes: int, weights: tuple[float, float], **options: Any) -> None:
        transform = Box2BoxTransform(weights=(weights[0], weights[0], weights[1], weights[1]))
        super().__init__(ShapeSpec(channels=width), num_classes=num_classes, box2box_transform=transform, **options)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


def _box_head(channels: int, width: int) -> FastRCNNConvFCHead:
    pooled = ShapeSpec(channels=channels, height=_BOX_BINS, width=_BOX_BINS)
    return FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=[width, width])


def _common_settings(num_classes: int, regions_per_image: int) -> dict[str, Any]:
    return dict(
        num_classes=num_classes,
        batch_size_per_image=regions_per_image,
        positive_fraction=0.25,
        box_in_features=list(_LEVELS),
        box_pooler=Pooler(_BOX_BINS, list(_LEVELS.values())),
    )


class MaskHeads(StandardROIHeads):
    """The mask branch learns from the objects that have a mask. Detection gives boxes only, so it does not run then."""

    def __init__(
        self, *, num_classes: int, channels: int = 256, width: int = 1024, regions_per_image: int = 512
    ) -> None:
        pooled = ShapeSpec(channels=channels, height=_MASK_BINS, width=_MASK_BINS)
        super().__init__(
            **_common_settings(num_classes, regions_per_image),
            proposal_matcher=Matcher([0.5], [0, 1]),
            box_head=_box_head(channels, width),
            box_predictor=BoxPredictor(width, num_classes, _CASCADE_STAGES[0.5]),
            mask_in_features=list(_LEVELS),
            mask_pooler=Pooler(_MASK_BINS, list(_LEVELS.values())),
            mask_head=MaskRCNNConvUpsampleHead(pooled, num_classes=num_classes, conv_dims=[channels] * 5),
        )

    def losses(
        self, features: dict[str, Tensor], proposals: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        # Regions get their object's number in place of its mask, which Detectron2 would copy for each of them.
        numbered = [
            Instances(
                image.image_size,
                gt_boxes=image.gt_boxes,
                gt_classes=image.gt_classes,
                gt_objects=torch.arange(len(image), device=image.gt_classes.device),
            )
            for image in targets
        ]
        regions = self.label_and_sample_proposals(proposals, numbered)
        return self._forward_box(features, regions) | {"loss_mask": self._mask_loss(features, regions, targets)}

    def _mask_loss(self, features: dict[str, Tensor], regions: list[Instances], targets: list[Instances]) -> Tensor:
        chosen, gt_masks = [], []
        for image, target in zip(regions, targets, strict=True):
            if not (len(target) and target.has("gt_masks")):
                chosen.append(image[:0])
                continue
            masks = target.gt_masks.tensor  # an empty one stands for none
            image = image[(image.gt_classes < self.num_classes) & masks.flatten(1).any(1)[image.gt_objects]]
            rois = torch.cat([image.gt_objects[:, None], image.proposal_boxes.tensor], dim=1)
            gt_masks.append(roi_align(masks[:, None].float(), rois, 2 * _MASK_BINS, aligned=True)[:, 0] >= 0.5)
            chosen.append(image)
        pooled = self.mask_pooler([features[level] for level in _LEVELS], [image.proposal_boxes for image in chosen])
        logits = self.mask_head.layers(pooled).float()
        if not len(logits):
            return logits.sum()  # zero, and every process still has a gradient for the branch
        own_logits = logits[torch.arange(len(logits)), torch.cat([image.gt_classes for image in chosen])]
        return F.binary_cross_entropy_with_logits(own_logits, torch.cat(gt_masks).float())

    def predict(self, features: dict[str, Tensor], proposals: list[Instances]) -> tuple[list[Tensor], list[Tensor]]:
        """Each image's (R, 4 * C) boxes and (R, C + 1) probabilities."""
        pooled = self.box_pooler([features[level] for level in _LEVELS], [image.proposal_boxes for image in proposals])
        outputs = self.box_predictor(self.box_head(pooled))
        return self.box_predictor.predict_boxes(outputs, proposals), self.box_predictor.predict_probs(
            outputs, proposals
        )


class CascadeHeads(CascadeROIHeads):
    """Three stages, trained at IoU 0.5, 0.6 and 0.7, each refining the boxes of the one before."""

    def __init__(
        self, *, num_classes: int, channels: int = 256, width: int = 1024, regions_per_image: int = 512
    ) -> None:
        super().__init__(
            **_common_settings(num_classes, regions_per_image),
            proposal_matchers=[Matcher([overlap], [0, 1]) for overlap in _CASCADE_STAGES],
            box_heads=[_box_head(channels, width) for _ in _CASCADE_STAGES],
            box_predictors=[
                BoxPredictor(width, num_classes, weights, cls_agnostic_bbox_reg=True)
                for weights in _CASCADE_STAGES.values()
            ],
        )

    def losses(
        self, features: dict[str, Tensor], proposals: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        return self(None, features, proposals, targets)[1]

    def predict(self, features: dict[str, Tensor], proposals: list[Instances]) -> tuple[list[Tensor], list[Tensor]]:
        """Each image's (R, 4) boxes from the last stage, and (R, C + 1) probabilities averaged over the stages."""
        return cascade_predictions(self, features, proposals)
