"""Whole detectors for YAML configs: the two papers' own, and Detectron2's RetinaNet with Soft-NMS."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import FPN, META_ARCH_REGISTRY, Backbone, RetinaNet, build_backbone
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...errors import InputError, require_choice
from ...ops.nms import Suppression
from ..base import BaseDetector
from ..dense.assigners import ASM, ATSS
from ..dense.detector import DenseDetector
from ..dense.head import ATSSHead
from ..dense.msem import MSEM
from ..dense.pyramid import FeaturePyramid, adopt_msem_placement
from ..rcnn.detector import FasterRCNN
from ..rcnn.matching import BoxLoss
from ..rcnn.roi_heads import RegionHeads
from ..rcnn.rpn import STRIDE, ProposalNetwork
from ..trunk import Trunk
from .backbones import MSEMPyramid
from .keys import adopt_config, agreed, changed, defaults, final_nms, is_stock_nms, plain, refuse_changes
from .roi_heads import suppressed_instances
from .rpn import hidden_channels, proposal_nms
from .versions import pads_to_square

DEMO_THRESHOLDS = ("MODEL.RETINANET.SCORE_THRESH_TEST", "MODEL.ROI_HEADS.SCORE_THRESH_TEST")  # the demo sets both
CLASS_COUNTS = ("MODEL.MFSMNET.NUM_CLASSES", "MODEL.RETINANET.NUM_CLASSES", "MODEL.ROI_HEADS.NUM_CLASSES")
_NMS_THRESHOLDS = tuple(f"MODEL.{group}.NMS_THRESH_TEST" for group in ("MFSMNET", "RETINANET", "ROI_HEADS"))

_RCNN_OBEYS = {
    "ANCHOR_GENERATOR": "SIZES ASPECT_RATIOS",
    "PROPOSAL_GENERATOR": "NAME",
    "RPN": "HEAD_NAME IN_FEATURES CONV_DIMS BATCH_SIZE_PER_IMAGE BBOX_REG_LOSS_TYPE SMOOTH_L1_BETA NMS_THRESH SOFT_NMS "
    "PRE_NMS_TOPK_TRAIN PRE_NMS_TOPK_TEST POST_NMS_TOPK_TRAIN POST_NMS_TOPK_TEST",
    "ROI_HEADS": "NAME IN_FEATURES NUM_CLASSES BATCH_SIZE_PER_IMAGE SCORE_THRESH_TEST NMS_THRESH_TEST OHEM",
    "ROI_BOX_HEAD": "BBOX_REG_LOSS_TYPE BBOX_REG_LOSS_WEIGHT SMOOTH_L1_BETA",
    "FPN": "",
}
_MFSMNET_OBEYS = {
    "ANCHOR_GENERATOR": "SIZES ASPECT_RATIOS",
    # The zoo's RetinaNet sets a beta for its own loss.
    "RETINANET": "NUM_CLASSES NUM_CONVS IN_FEATURES SCORE_THRESH_TEST NMS_THRESH_TEST TOPK_CANDIDATES_TEST "
    "SMOOTH_L1_LOSS_BETA",
}
_RETINANET_SIZES = [[round(side * 2 ** (step / 3)) for step in range(3)] for side in (32, 64, 128, 256, 512)]


def obey_threshold(model: BaseDetector, threshold: float) -> None:
    """Make `model` give the detections that score `threshold` or more, also after Soft-NMS has lowered scores."""
    for part in model.modules():
        if hasattr(part, "score_threshold"):
            part.score_threshold = threshold  # type: ignore[assignment]
    model.nms = replace(model.nms, min_score=threshold)


def require_timm_input(cfg: CfgNode) -> None:
    if cfg.INPUT.FORMAT != "RGB":
        raise InputError(f"INPUT.FORMAT is {cfg.INPUT.FORMAT!r}, but a timm backbone takes RGB")
    refuse_changes(cfg, ["MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD"], "a timm backbone brings its own")


def _refuse_the_rest(cfg: CfgNode, obeyed: Mapping[str, str], advice: str) -> None:
    name = cfg.MODEL.META_ARCHITECTURE
    box_only = ["MODEL.MASK_ON", "MODEL.KEYPOINT_ON", "MODEL.LOAD_PROPOSALS"]
    refuse_changes(cfg, box_only, f"{name} takes images and predicts boxes only; set it to False")
    allowed = [f"MODEL.{group}.{key}" for group, keys in obeyed.items() for key in keys.split()]
    refuse_changes(cfg, [*(f"MODEL.{group}" for group in obeyed), "VIS_PERIOD"], f"{name} {advice}", allowed)


@META_ARCH_REGISTRY.register()
def ImprovedFasterRCNN(cfg: CfgNode) -> FasterRCNN:
    """The first paper's detector as the Python configs build it: batched, on a timm backbone's stride-16 map.

    Example: configs/yaml/improved_faster_rcnn.yaml
    """
    adopt_config(cfg)
    model, rpn, heads, box_head = cfg.MODEL, cfg.MODEL.RPN, cfg.MODEL.ROI_HEADS, cfg.MODEL.ROI_BOX_HEAD
    anchors = model.ANCHOR_GENERATOR
    advice = "cannot change that; GeneralizedRCNN with ImprovedRPN and ImprovedROIHeads obeys every key"
    fixed: list[tuple[str, object, list[object]]] = [
        ("BACKBONE.NAME", model.BACKBONE.NAME, ["build_timm_trunk"]),
        ("TRUNK.STRIDES", model.TRUNK.STRIDES, [[STRIDE]]),
        ("PROPOSAL_GENERATOR.NAME", model.PROPOSAL_GENERATOR.NAME, ["ImprovedRPN"]),
        ("RPN.HEAD_NAME", rpn.HEAD_NAME, ["ImprovedRPNHead", "StandardRPNHead"]),  # these have the same layers
        ("RPN.IN_FEATURES", rpn.IN_FEATURES, [[f"stride{STRIDE}"]]),
        ("ROI_HEADS.NAME", heads.NAME, ["ImprovedROIHeads"]),
        ("ROI_HEADS.IN_FEATURES", heads.IN_FEATURES, [[f"stride{STRIDE}"]]),
        ("ANCHOR_GENERATOR.SIZES", anchors.SIZES, [plain(anchors.SIZES[:1])]),
        ("ANCHOR_GENERATOR.ASPECT_RATIOS", anchors.ASPECT_RATIOS, [plain(anchors.ASPECT_RATIOS[:1])]),
    ]
    for key, value, choices in fixed:
        if plain(value) not in choices:
            raise InputError(f"MODEL.{key} is {value!r} and not {choices[0]!r}, but ImprovedFasterRCNN {advice}")
    _refuse_the_rest(cfg, _RCNN_OBEYS, advice)
    if heads.OHEM.POOL < 1:
        raise InputError(f"MODEL.ROI_HEADS.OHEM.POOL is {heads.OHEM.POOL}; it must be 1 or more")
    require_timm_input(cfg)
    backbone = build_backbone(cfg)
    (shape,) = backbone.output_shape().values()
    proposal_generator = ProposalNetwork(
        in_channels=shape.channels,
        channels=hidden_channels(cfg, shape.channels),
        anchor_sizes=anchors.SIZES[0],
        aspect_ratios=anchors.ASPECT_RATIOS[0],
        pre_nms=(rpn.PRE_NMS_TOPK_TRAIN, rpn.PRE_NMS_TOPK_TEST),
        train_nms=proposal_nms(cfg, training=True),
        test_nms=proposal_nms(cfg, training=False),
        anchors_per_image=rpn.BATCH_SIZE_PER_IMAGE,
    )
    nms = final_nms(cfg, heads.NMS_THRESH_TEST)
    roi_heads = RegionHeads(
        trunk=model.TRUNK.NAME,
        num_classes=heads.NUM_CLASSES,
        nms=nms,
        ohem=heads.OHEM.ENABLED,
        ohem_pool=heads.OHEM.POOL,
        regions_per_image=heads.BATCH_SIZE_PER_IMAGE,
    )
    for part, keys in ((proposal_generator, rpn), (roi_heads, box_head)):
        part.box_loss = BoxLoss(keys.BBOX_REG_LOSS_TYPE, part.box_loss.delta_weights, keys.SMOOTH_L1_BETA)
    roi_heads.box_weight = box_head.BBOX_REG_LOSS_WEIGHT
    detector = FasterRCNN(
        backbone=backbone,
        proposal_generator=proposal_generator,
        roi_heads=roi_heads,
        num_classes=heads.NUM_CLASSES,
        nms=nms,
    )
    if "MODEL.ROI_HEADS.SCORE_THRESH_TEST" in changed(cfg):
        obey_threshold(detector, max(heads.SCORE_THRESH_TEST, 0.0))
    return detector


def _anchor_scale(cfg: CfgNode, strides: list[int]) -> float:
    """The side of MFSMNet's one square anchor, in strides."""
    anchors = cfg.MODEL.ANCHOR_GENERATOR
    ratios, sizes = plain(anchors.ASPECT_RATIOS), plain(anchors.SIZES)
    require_choice("MFSMNet's MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS", ratios, ([[1.0]], [[0.5, 1.0, 2.0]]))
    scale = sizes[0][0] / strides[0]
    if sizes == [[scale * stride] for stride in strides]:
        return scale
    # These describe the anchors of the head that MFSMNet replaces.
    if [list(map(round, level)) for level in sizes] in (defaults()["MODEL.ANCHOR_GENERATOR.SIZES"], _RETINANET_SIZES):
        return 8.0
    raise InputError(
        f"MODEL.ANCHOR_GENERATOR.SIZES is {sizes}, but MFSMNet has one anchor per level, in proportion to its stride, "
        f"such as {[[8 * stride] for stride in strides]}"
    )


def _check_pyramid(cfg: CfgNode, backbone: Backbone) -> None:
    shapes = backbone.output_shape()
    if len(shapes) < 2 or len({shape.channels for shape in shapes.values()}) > 1 or pads_to_square(backbone):
        raise InputError(
            "MFSMNet chooses anchors across the levels of a feature pyramid, which must have equal channels and "
            f"take any image shape. MODEL.BACKBONE.NAME {cfg.MODEL.BACKBONE.NAME} gives {', '.join(shapes)}; "
            "start from an FPN or RetinaNet config"
        )
    if list(cfg.MODEL.RETINANET.IN_FEATURES) != list(shapes):
        refuse_changes(cfg, ["MODEL.RETINANET.IN_FEATURES"], f"MFSMNet uses every level: {', '.join(shapes)}")


@META_ARCH_REGISTRY.register()
def MFSMNet(cfg: CfgNode) -> DenseDetector:
    """The second paper's detector, on any backbone that gives a feature pyramid.

    With MODEL.MFSMNET.MSEM, a pyramid that has no MSEM gets one. RetinaNet's and the ROI heads' keys for the class
    count and the thresholds work as MODEL.MFSMNET's do.

    Example: `MODEL.META_ARCHITECTURE MFSMNet` on the zoo's retinanet_R_50_FPN_1x.yaml
    """
    adopt_config(cfg)
    _refuse_the_rest(cfg, _MFSMNET_OBEYS, "has ATSS's head, anchors and losses, and cannot change that")
    settings, backbone = cfg.MODEL.MFSMNET, build_backbone(cfg)
    _check_pyramid(cfg, backbone)
    is_timm = isinstance(backbone, FeaturePyramid | Trunk)
    if is_timm:
        require_timm_input(cfg)
    else:
        backbone.pixel_mean, backbone.pixel_std = (
            list(map(float, v)) for v in (cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
        )
    if settings.MSEM and type(backbone) is FPN:
        backbone = MSEMPyramid(backbone)
    shapes = list(backbone.output_shape().values())
    pyramid: dict[str, Any] = {"channels": shapes[0].channels, "levels": len(shapes)}
    num_classes = agreed(cfg, *CLASS_COUNTS)
    detector = DenseDetector(
        backbone=backbone,
        neck=MSEM(**pyramid) if settings.MSEM and not hasattr(backbone, "sems") else None,  # another project's pyramid
        head=ATSSHead(
            num_classes=num_classes,
            depth=agreed(cfg, "MODEL.MFSMNET.NUM_CONVS", "MODEL.RETINANET.NUM_CONVS"),
            anchor_scale=_anchor_scale(cfg, [shape.stride for shape in shapes]),
            **pyramid,
        ),
        assigner=ASM() if settings.ASM else ATSS(),
        num_classes=num_classes,
        nms=final_nms(cfg, agreed(cfg, *_NMS_THRESHOLDS)),
        score_threshold=settings.SCORE_THRESH_TEST,
        candidates_per_level=cfg.MODEL.RETINANET.TOPK_CANDIDATES_TEST,
    )
    if not is_timm:  # as in Detectron2's own models, these are the config's and not the checkpoint's
        for name in ("pixel_mean", "pixel_std"):
            detector.register_buffer(name, getattr(detector, name), persistent=False)
    detector.register_load_state_dict_pre_hook(_follow_msem_placement)
    if changed(cfg).keys() & DEMO_THRESHOLDS:
        obey_threshold(detector, max(agreed(cfg, *DEMO_THRESHOLDS), 0.0))
    return detector


def _follow_msem_placement(model: DenseDetector, state: Mapping[str, Tensor], *_: Any) -> None:
    adopt_msem_placement(model, state)


@META_ARCH_REGISTRY.register()
class ImprovedRetinaNet(RetinaNet):
    """Detectron2's RetinaNet, in which `nms` replaces the final NMS where it is given.

    Example: `MODEL.META_ARCHITECTURE ImprovedRetinaNet MODEL.NMS.METHOD linear`
    """

    @configurable
    def __init__(self, *, nms: Suppression | None = None, **retinanet: Any) -> None:
        super().__init__(**retinanet)
        self.nms = nms

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        adopt_config(cfg)
        keys = cfg.MODEL.RETINANET
        nms = None if is_stock_nms(cfg) else final_nms(cfg, keys.NMS_THRESH_TEST, keys.SCORE_THRESH_TEST)
        return super().from_config(cfg) | {"nms": nms}

    def inference_single_image(
        self, anchors: list[Boxes], scores: list[Tensor], deltas: list[Tensor], image_size: tuple[int, int]
    ) -> Instances:
        if self.nms is None:
            return super().inference_single_image(anchors, scores, deltas, image_size)
        found = self._decode_multi_level_predictions(
            anchors, scores, deltas, self.test_score_thresh, self.test_topk_candidates, image_size
        )
        return suppressed_instances(found.pred_boxes.tensor, found.scores, found.pred_classes, image_size, self.nms)
