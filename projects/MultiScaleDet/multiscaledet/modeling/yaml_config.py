"""The models in Detectron2's registries, for tools that only read YAML configs."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    ROI_HEADS_REGISTRY,
    RPN_HEAD_REGISTRY,
    build_anchor_generator,
    build_backbone,
    build_proposal_generator,
    build_roi_heads,
)

from ..ops.nms import Suppression
from .dense.assigners import ASM, ATSS
from .dense.detector import DenseDetector
from .dense.head import ATSSHead
from .dense.msem import MSEM
from .dense.pyramid import FeaturePyramid
from .rcnn.detector import FasterRCNN
from .rcnn.roi_heads import RegionHeads
from .rcnn.rpn import ProposalHead, ProposalNetwork
from .trunk import Trunk


def add_config(cfg: CfgNode) -> None:
    """Add this package's keys to a config from `detectron2.config.get_cfg()`."""
    cfg.MODEL.TRUNK = CfgNode({"NAME": "resnet50.tv_in1k", "STRIDES": [16]})
    cfg.MODEL.NMS = CfgNode({"METHOD": "hard", "SIGMA": 0.5, "MEASURE": "iou"})
    cfg.MODEL.RPN.SOFT_NMS = CfgNode({"TEST": False, "TRAIN": False, "THRESH": 0.5})
    cfg.MODEL.ROI_HEADS.OHEM = CfgNode({"ENABLED": False, "POOL": 300})
    cfg.MODEL.MFSMNET = CfgNode(
        {
            "NUM_CLASSES": 80,
            "NUM_CONVS": 4,
            "MSEM": True,
            "ASM": True,
            "SCORE_THRESH_TEST": 0.05,
            "NMS_THRESH_TEST": 0.6,
        }
    )


def _final_nms(cfg: CfgNode, iou_threshold: float) -> Suppression:
    nms = cfg.MODEL.NMS
    return Suppression(nms.METHOD, iou_threshold, cfg.TEST.DETECTIONS_PER_IMAGE, nms.SIGMA, measure=nms.MEASURE)


@BACKBONE_REGISTRY.register()
def build_timm_trunk(cfg: CfgNode, input_shape: ShapeSpec) -> Trunk:
    freeze_at = cfg.MODEL.BACKBONE.FREEZE_AT
    return Trunk(
        name=cfg.MODEL.TRUNK.NAME, strides=cfg.MODEL.TRUNK.STRIDES, frozen_stride=2**freeze_at if freeze_at else 0
    )


@BACKBONE_REGISTRY.register()
def build_timm_pyramid(cfg: CfgNode, input_shape: ShapeSpec) -> FeaturePyramid:
    return FeaturePyramid(trunk=build_timm_trunk(cfg, input_shape), channels=cfg.MODEL.FPN.OUT_CHANNELS)


@RPN_HEAD_REGISTRY.register()
def ImprovedRPNHead(cfg: CfgNode, input_shape: list[ShapeSpec]) -> ProposalHead:
    anchors = build_anchor_generator(cfg, input_shape).num_anchors[0]
    return ProposalHead(in_channels=input_shape[0].channels, channels=cfg.MODEL.RPN.CONV_DIMS[0], num_anchors=anchors)


@PROPOSAL_GENERATOR_REGISTRY.register()
def ImprovedRPN(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> ProposalNetwork:
    rpn = cfg.MODEL.RPN

    def nms(soft: bool, top_k: int) -> Suppression:
        return Suppression(
            "linear" if soft else "hard", rpn.SOFT_NMS.THRESH if soft else rpn.NMS_THRESH, top_k, min_score=0.0
        )

    return ProposalNetwork(
        in_channels=input_shape[rpn.IN_FEATURES[0]].channels,
        channels=rpn.CONV_DIMS[0],
        anchor_sizes=cfg.MODEL.ANCHOR_GENERATOR.SIZES[0],
        aspect_ratios=cfg.MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS[0],
        box_loss=rpn.BBOX_REG_LOSS_TYPE,
        pre_nms=(rpn.PRE_NMS_TOPK_TRAIN, rpn.PRE_NMS_TOPK_TEST),
        train_nms=nms(rpn.SOFT_NMS.TRAIN, rpn.POST_NMS_TOPK_TRAIN),
        test_nms=nms(rpn.SOFT_NMS.TEST, rpn.POST_NMS_TOPK_TEST),
        anchors_per_image=rpn.BATCH_SIZE_PER_IMAGE,
    )


@ROI_HEADS_REGISTRY.register()
def ImprovedROIHeads(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> RegionHeads:
    heads = cfg.MODEL.ROI_HEADS
    return RegionHeads(
        trunk=cfg.MODEL.TRUNK.NAME,
        num_classes=heads.NUM_CLASSES,
        nms=_final_nms(cfg, heads.NMS_THRESH_TEST),
        box_loss=cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE,
        ohem=heads.OHEM.ENABLED,
        ohem_pool=heads.OHEM.POOL,
        regions_per_image=heads.BATCH_SIZE_PER_IMAGE,
        score_threshold=heads.SCORE_THRESH_TEST,
    )


@META_ARCH_REGISTRY.register()
def ImprovedFasterRCNN(cfg: CfgNode) -> FasterRCNN:
    backbone = build_backbone(cfg)
    roi_heads = build_roi_heads(cfg, backbone.output_shape())
    return FasterRCNN(
        backbone=backbone,
        proposal_generator=build_proposal_generator(cfg, backbone.output_shape()),
        roi_heads=roi_heads,
        num_classes=roi_heads.num_classes,
        nms=roi_heads.nms,
    )


@META_ARCH_REGISTRY.register()
def MFSMNet(cfg: CfgNode) -> DenseDetector:
    settings, backbone = cfg.MODEL.MFSMNET, build_backbone(cfg)
    pyramid: dict[str, Any] = {"channels": cfg.MODEL.FPN.OUT_CHANNELS, "levels": len(backbone.output_shape())}
    return DenseDetector(
        backbone=backbone,
        neck=MSEM(**pyramid) if settings.MSEM else None,
        head=ATSSHead(num_classes=settings.NUM_CLASSES, depth=settings.NUM_CONVS, **pyramid),
        assigner=ASM() if settings.ASM else ATSS(),
        num_classes=settings.NUM_CLASSES,
        nms=_final_nms(cfg, settings.NMS_THRESH_TEST),
        score_threshold=settings.SCORE_THRESH_TEST,
    )
