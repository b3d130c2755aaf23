"""Detectron2's RPN with Soft-NMS on its proposals. B: images, A: anchors of a level."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY, RPN_HEAD_REGISTRY, build_anchor_generator
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...errors import InputError
from ...ops.boxes import clip, sides, take
from ...ops.nms import EMPTY, Suppression
from ..batches import Detections
from ..rcnn.rpn import ProposalHead
from .keys import adopt_config


def proposal_nms(cfg: CfgNode, *, training: bool) -> Suppression:
    rpn = cfg.MODEL.RPN
    top_k = rpn.POST_NMS_TOPK_TRAIN if training else rpn.POST_NMS_TOPK_TEST
    if rpn.SOFT_NMS.TRAIN if training else rpn.SOFT_NMS.TEST:
        return Suppression("linear", rpn.SOFT_NMS.THRESH, top_k, min_score=0.0)
    return Suppression("hard", rpn.NMS_THRESH, top_k, min_score=0.0)


def hidden_channels(cfg: CfgNode, in_channels: int) -> int:
    widths = cfg.MODEL.RPN.CONV_DIMS
    if len(widths) != 1:
        raise InputError(f"MODEL.RPN.CONV_DIMS is {list(widths)}, but the paper's RPN head has one convolution")
    return in_channels if widths[0] == -1 else widths[0]


@torch.no_grad()
def suppressed_proposals(
    rpn: RPN,
    nms: Suppression,
    anchors: list[Boxes],
    logits: list[Tensor],
    deltas: list[Tensor],
    image_sizes: list[tuple[int, int]],
) -> list[Instances]:
    """`rpn`'s proposals from each level's (B, A) logits and (B, A, 4) deltas. Levels do not suppress each other."""
    sizes = torch.tensor(image_sizes).to(logits[0].device, non_blocking=True)
    levels = []
    for level, (level_anchors, level_logits, level_deltas) in enumerate(zip(anchors, logits, deltas, strict=True)):
        best, indices = level_logits.topk(min(rpn.pre_nms_topk[rpn.training], len(level_anchors)))
        best_deltas, best_anchors = take(level_deltas, indices), level_anchors.tensor[indices]
        boxes = rpn.box2box_transform.apply_deltas(best_deltas.flatten(0, 1), best_anchors.flatten(0, 1))
        boxes = clip(boxes.view_as(best_anchors), sizes)
        # Soft-NMS multiplies scores, so it needs probabilities: a decayed negative logit would rise.
        scores = best.float().sigmoid().where(sides(boxes).amin(-1) > rpn.min_box_size, EMPTY)
        levels.append(Detections(boxes, scores, torch.full_like(indices, level)))
    kept = Detections.concatenate(levels).suppress(nms)
    return [
        Instances(size, proposal_boxes=Boxes(boxes), objectness_logits=scores.logit(1e-7))[scores != EMPTY]
        for size, boxes, scores in zip(image_sizes, kept.boxes, kept.scores, strict=True)
    ]


@PROPOSAL_GENERATOR_REGISTRY.register()
class ImprovedRPN(RPN):
    """Detectron2's RPN, in which `train_nms` and `test_nms` replace its own NMS where they are given.

    Example: `MODEL.PROPOSAL_GENERATOR.NAME ImprovedRPN MODEL.RPN.SOFT_NMS.TEST True`
    """

    @configurable
    def __init__(
        self, *, train_nms: Suppression | None = None, test_nms: Suppression | None = None, **rpn: Any
    ) -> None:
        super().__init__(**rpn)
        if self.anchor_generator.box_dim != 4:
            raise InputError("ImprovedRPN works on upright boxes, and MODEL.ANCHOR_GENERATOR.NAME gives rotated ones")
        self.train_nms, self.test_nms = train_nms, test_nms

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        adopt_config(cfg)
        soft = cfg.MODEL.RPN.SOFT_NMS
        return super().from_config(cfg, input_shape) | {
            "train_nms": proposal_nms(cfg, training=True) if soft.TRAIN else None,
            "test_nms": proposal_nms(cfg, training=False) if soft.TEST else None,
        }

    def predict_proposals(
        self, anchors: list[Boxes], logits: list[Tensor], deltas: list[Tensor], image_sizes: list[tuple[int, int]]
    ) -> list[Instances]:
        nms = self.train_nms if self.training else self.test_nms
        if nms is None:
            return super().predict_proposals(anchors, logits, deltas, image_sizes)
        return suppressed_proposals(self, nms, anchors, logits, deltas, image_sizes)


@RPN_HEAD_REGISTRY.register()
class ImprovedRPNHead(ProposalHead):
    """`StandardRPNHead`'s layers and tensor names, on this package's fused convolution.

    Example: `MODEL.RPN.HEAD_NAME ImprovedRPNHead MODEL.RPN.CONV_DIMS [256]`
    """

    @configurable
    def __init__(self, **head: int) -> None:
        super().__init__(**head)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: list[ShapeSpec]) -> dict[str, int]:
        counts = set(build_anchor_generator(cfg, input_shape).num_anchors)
        if len(counts) > 1:
            raise InputError("MODEL.ANCHOR_GENERATOR must give every level the same number of anchors")
        in_channels = input_shape[0].channels
        return {"in_channels": in_channels, "channels": hidden_channels(cfg, in_channels), "num_anchors": counts.pop()}

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], ...]:  # type: ignore[override]
        """The logits and the deltas, each as one (B, channels, H, W) tensor per level."""
        predict = super().forward
        levels = [[y.transpose(1, 2).unflatten(2, x.shape[2:]) for y in predict(x)] for x in features]
        return tuple(map(list, zip(*levels, strict=True)))
