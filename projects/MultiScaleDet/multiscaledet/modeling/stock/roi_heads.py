"""Detectron2's three kinds of ROI heads, with OHEM and Soft-NMS. R: regions, C: classes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads, StandardROIHeads
from detectron2.modeling.proposal_generator.proposal_utils import add_ground_truth_to_proposals
from detectron2.modeling.roi_heads import FastRCNNOutputLayers, Res5ROIHeads
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Boxes, ImageList, Instances, pairwise_iou
from torch import Tensor, nn

from ...errors import InputError
from ...ops.nms import EMPTY, Suppression
from ..batches import Detections
from ..rcnn.matching import BoxLoss
from ..rcnn.roi_heads import Regions, hardest, region_losses
from .keys import adopt_config, final_nms, is_stock_nms, refuse_changes
from .versions import scores_with_sigmoid

Features = dict[str, Tensor]


def suppressed_instances(
    boxes: Tensor, scores: Tensor, classes: Tensor, size: tuple[int, int], nms: Suppression
) -> Instances:
    """The detections that `nms` leaves of one image's candidates."""
    clipped = Boxes(boxes.detach().float())
    clipped.clip(size)
    kept = Detections(clipped.tensor[None], scores[None].float(), classes[None]).suppress(nms)
    return kept.to_instances([size], [size])[0]


def cascade_predictions(
    heads: CascadeROIHeads, features: Features, proposals: list[Instances]
) -> tuple[list[Tensor], list[Tensor]]:
    """Each image's (R, 4) boxes from the last stage, and its (R, C + 1) probabilities averaged over the stages."""
    stages = []
    for stage, predictor in enumerate(heads.box_predictor):
        outputs = heads._run_stage([features[name] for name in heads.in_features], proposals, stage)
        stages.append(predictor.predict_probs(outputs, proposals))
        boxes = predictor.predict_boxes(outputs, proposals)
        proposals = heads._create_proposals_from_boxes(boxes, [image.image_size for image in proposals])
    return boxes, [torch.stack(image).mean(0) for image in zip(*stages, strict=True)]


@contextmanager
def _only_scoring(heads: nn.Module, device: str) -> Iterator[None]:
    """Run `heads` without leaving a trace in their gradients or in their norms' statistics."""
    modes = {layer: layer.training for layer in heads.modules()}
    # Autocast would otherwise keep the weights that it casts here, without gradients, for the pass that needs them.
    uncached = torch.autocast(
        device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device), cache_enabled=False
    )
    try:
        with torch.no_grad(), uncached:
            heads.eval()
            yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def _ranking_loss(predictor: FastRCNNOutputLayers) -> BoxLoss:
    x, y, width, height = predictor.box2box_transform.weights
    if (x, width) != (y, height) or predictor.box_reg_loss_type == "ciou" or scores_with_sigmoid(predictor):
        raise InputError(
            "OHEM ranks regions by softmax cross entropy plus a smooth_l1, giou or diou loss. Check "
            "MODEL.ROI_BOX_HEAD's BBOX_REG_LOSS_TYPE and USE_SIGMOID_CE, and give x and y equal BBOX_REG_WEIGHTS"
        )
    return BoxLoss(predictor.box_reg_loss_type, (x, width), predictor.smooth_l1_beta)


class _Improved(ROIHeads):
    """What the three kinds share. With neither `ohem_pool` nor `nms`, they run Detectron2's code alone.

    With `ohem_pool`, the heads train on the hardest of that many proposals and the true boxes, in place of a random
    sample. The mask and keypoint branches learn from the positives among those. `nms` replaces the final NMS.
    """

    proposal_append_gt: bool

    @configurable
    def __init__(self, *, ohem_pool: int | None = None, nms: Suppression | None = None, **heads: Any) -> None:
        super().__init__(**heads)
        self.ohem_pool, self.nms = ohem_pool, nms
        self.register_load_state_dict_pre_hook(_refuse_other_kind)
        if ohem_pool is not None:
            if ohem_pool < 1:
                raise InputError(f"MODEL.ROI_HEADS.OHEM.POOL is {ohem_pool}; it must be 1 or more")
            self.ranking_loss = _ranking_loss(self.first_predictor)
            # Detectron2's sampler then keeps every region that OHEM chose, and adds none.
            self.pool_has_gt, self.proposal_append_gt = self.proposal_append_gt, False
            self.positive_fraction = 1.0

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        adopt_config(cfg)
        heads = cfg.MODEL.ROI_HEADS
        if heads.OHEM.ENABLED:
            refuse_changes(cfg, ["MODEL.ROI_HEADS.POSITIVE_FRACTION"], "OHEM chooses regions by their loss alone")
        return super().from_config(cfg, input_shape) | {
            "ohem_pool": heads.OHEM.POOL if heads.OHEM.ENABLED else None,
            "nms": None if is_stock_nms(cfg) else final_nms(cfg, heads.NMS_THRESH_TEST, heads.SCORE_THRESH_TEST),
        }

    @property
    def first_predictor(self) -> FastRCNNOutputLayers:
        return self.box_predictor

    def box_outputs(self, maps: list[Tensor], proposals: list[Instances]) -> tuple[Tensor, Tensor]:
        """The (R, C + 1) logits and (R, 4 * C or 4) deltas of all images' proposals, from the first stage."""
        raise NotImplementedError

    def predict(self, features: Features, proposals: list[Instances]) -> tuple[list[Tensor], list[Tensor]]:
        """Each image's (R, 4 * C or 4) boxes and (R, C + 1) probabilities."""
        logits, deltas = self.box_outputs([features[name] for name in self.in_features], proposals)
        outputs, predictor = (logits.float(), deltas), self.box_predictor
        return predictor.predict_boxes(outputs, proposals), predictor.predict_probs(outputs, proposals)

    def forward(
        self, images: ImageList, features: Features, proposals: list[Instances], targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if self.training and self.ohem_pool is not None:
            assert targets, "training needs the targets"
            proposals = self._mine(features, proposals, targets)
        if self.training or self.nms is None:
            return super().forward(images, features, proposals, targets)
        found = []
        for image, boxes, scores in zip(proposals, *self.predict(features, proposals), strict=True):
            regions, classes = (scores[:, :-1] > self.first_predictor.test_score_thresh).nonzero(as_tuple=True)
            own_boxes = boxes.unflatten(1, (-1, 4)).expand(-1, self.num_classes, -1)[regions, classes]
            found.append(suppressed_instances(own_boxes, scores[regions, classes], classes, image.image_size, self.nms))
        return self.forward_with_given_boxes(features, found), {}

    def _mine(self, features: Features, proposals: list[Instances], targets: list[Instances]) -> list[Instances]:
        pools = [image[: self.ohem_pool] for image in proposals]
        if self.pool_has_gt:
            pools = add_ground_truth_to_proposals(targets, pools)
        with _only_scoring(self, features[self.in_features[0]].device.type):
            return [
                self._hardest([features[name][index : index + 1] for name in self.in_features], pool, target)
                for index, (pool, target) in enumerate(zip(pools, targets, strict=True))
            ]

    def _hardest(self, maps: list[Tensor], pool: Instances, target: Instances) -> Instances:
        if not len(pool):
            return pool
        boxes, count = pool.proposal_boxes.tensor, self.batch_size_per_image
        objects, labels = self.proposal_matcher(pairwise_iou(target.gt_boxes, pool.proposal_boxes))
        gt_boxes, gt_classes = boxes, torch.full_like(objects, self.num_classes)
        if len(target):
            gt_boxes, gt_classes = (
                target.gt_boxes.tensor[objects],
                target.gt_classes[objects].where(labels == 1, gt_classes),
            )
        regions = Regions(boxes[None], gt_boxes[None], gt_classes[None], (labels >= 0)[None])
        # As many regions at a time as are trained on, so that scoring never needs more memory than training.
        outputs = [self.box_outputs(maps, [pool[start : start + count]]) for start in range(0, len(pool), count)]
        logits, deltas = (torch.cat(field).float()[None] for field in zip(*outputs, strict=True))
        losses = torch.add(*region_losses(logits, deltas.unflatten(2, (-1, 4)), regions, self.ranking_loss))
        # A diverged head's regions must be chosen, so that the trainer sees their losses.
        losses = losses.nan_to_num(torch.finfo(losses.dtype).max).where(regions.present, EMPTY)
        indices, filled = hardest(regions.boxes, losses, count)
        return pool[indices[filled]]


def _refuse_other_kind(heads: _Improved, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    if not isinstance(heads, CascadeROIHeads) and any(key.startswith(f"{prefix}box_predictor.0.") for key in state):
        raise InputError("these weights are a Cascade R-CNN's: set MODEL.ROI_HEADS.NAME ImprovedCascadeROIHeads")


@ROI_HEADS_REGISTRY.register()
class ImprovedStandardROIHeads(_Improved, StandardROIHeads):
    """For FPN and DC5 configs."""

    def box_outputs(self, maps: list[Tensor], proposals: list[Instances]) -> tuple[Tensor, Tensor]:
        return self.box_predictor(self.box_head(self.box_pooler(maps, [image.proposal_boxes for image in proposals])))


@ROI_HEADS_REGISTRY.register()
class ImprovedRes5ROIHeads(_Improved, Res5ROIHeads):
    """For C4 configs."""

    def box_outputs(self, maps: list[Tensor], proposals: list[Instances]) -> tuple[Tensor, Tensor]:
        crops = self._shared_roi_transform(maps, [image.proposal_boxes for image in proposals])
        return self.box_predictor(crops.mean((2, 3)))


@ROI_HEADS_REGISTRY.register()
class ImprovedCascadeROIHeads(_Improved, CascadeROIHeads):
    """For Cascade R-CNN. OHEM ranks by the first stage's loss, and the later stages refine the regions that it chose.

    Example: `MODEL.ROI_HEADS.NAME ImprovedCascadeROIHeads MODEL.NMS.METHOD linear`
    """

    @property
    def first_predictor(self) -> FastRCNNOutputLayers:
        return self.box_predictor[0]

    def box_outputs(self, maps: list[Tensor], proposals: list[Instances]) -> tuple[Tensor, Tensor]:
        return self._run_stage(maps, proposals, 0)

    def predict(self, features: Features, proposals: list[Instances]) -> tuple[list[Tensor], list[Tensor]]:
        return cascade_predictions(self, features, proposals)


@ROI_HEADS_REGISTRY.register()
def ImprovedROIHeads(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> ROIHeads:
    """The heads that the config had, with OHEM and Soft-NMS: res5 if it names no box head, and else the standard ones.

    Example: `MODEL.ROI_HEADS.NAME ImprovedROIHeads MODEL.ROI_HEADS.OHEM.ENABLED True`
    """
    model = cfg.MODEL
    if not model.ROI_BOX_HEAD.NAME:
        channels = input_shape[model.ROI_HEADS.IN_FEATURES[0]].channels
        if channels != 4 * model.RESNETS.RES2_OUT_CHANNELS:
            raise InputError(f"a res5 box head does not fit {channels} channels: set MODEL.ROI_BOX_HEAD.NAME")
        return ImprovedRes5ROIHeads(cfg, input_shape)
    # The name that this one replaced is gone. These are the other keys that the zoo's cascades change.
    on_pyramid = len(model.ROI_HEADS.IN_FEATURES) > 1
    if on_pyramid and model.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG and model.RPN.POST_NMS_TOPK_TRAIN == 2000:
        raise InputError(
            "this looks like a Cascade R-CNN's config: set MODEL.ROI_HEADS.NAME ImprovedCascadeROIHeads, "
            "or ImprovedStandardROIHeads for a single stage"
        )
    refuse_changes(cfg, ["MODEL.ROI_BOX_CASCADE_HEAD"], "that needs MODEL.ROI_HEADS.NAME ImprovedCascadeROIHeads")
    return ImprovedStandardROIHeads(cfg, input_shape)
