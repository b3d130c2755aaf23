"""Stock Detectron2's configs for the architectures that we compare with."""

from collections.abc import Sequence

from detectron2.config import CfgNode, get_cfg


def _base() -> CfgNode:
    cfg = get_cfg()  # whose defaults are a C4 model
    cfg.MODEL.PIXEL_STD = [57.0] * 3
    cfg.MODEL.RESNETS.STRIDE_IN_1X1 = False  # as in torchvision's and timm's ResNets
    cfg.SOLVER.BASE_LR = 1e-5
    return cfg


def faster_rcnn(classes: int, anchor_sizes: Sequence[int], rpn_channels: int) -> CfgNode:
    """R101-C4"""
    cfg = _base()
    cfg.MODEL.RESNETS.DEPTH = 101
    cfg.MODEL.ANCHOR_GENERATOR.SIZES = [list(anchor_sizes)]
    cfg.MODEL.RPN.CONV_DIMS = [rpn_channels]
    cfg.MODEL.RPN.POST_NMS_TOPK_TEST = 300
    cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = 128
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = classes
    return cfg


def retinanet(classes: int) -> CfgNode:
    """R50-FPN"""
    cfg = _base()
    cfg.MODEL.META_ARCHITECTURE = "RetinaNet"
    cfg.MODEL.BACKBONE.NAME = "build_retinanet_resnet_fpn_backbone"
    cfg.MODEL.RESNETS.OUT_FEATURES = cfg.MODEL.FPN.IN_FEATURES = ["res3", "res4", "res5"]
    cfg.MODEL.ANCHOR_GENERATOR.SIZES = [[32 * 2 ** (level + step / 3) for step in range(3)] for level in range(5)]
    cfg.MODEL.RETINANET.NUM_CLASSES = classes
    return cfg
