"""Backbones for YAML configs: Detectron2's with MSEM, and timm's."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone, ResNet, build_resnet_backbone
from detectron2.modeling.backbone.fpn import build_resnet_fpn_backbone, build_retinanet_resnet_fpn_backbone
from torch import Tensor, nn

from ..dense.msem import SEM
from ..dense.pyramid import FeaturePyramid, top_down
from ..trunk import Trunk
from .keys import adopt_config, refuse_changes


class _WithSEMs(Backbone):
    """Takes over a built backbone's layers, under their own names, and adds an SEM for each of its outputs."""

    def __init__(self, plain: Backbone) -> None:
        nn.Module.__init__(self)
        self.__dict__.update(vars(plain))
        self.sems = nn.ModuleList(SEM(shape.channels) for shape in plain.output_shape().values())


class MSEMPyramid(_WithSEMs, FPN):
    """Detectron2's FPN with MSEM before its top-down sum. Until it is trained, it gives what `plain` gave.

    Example: `model.backbone = MSEMPyramid(model.backbone)`
    """

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.bottom_up(images)
        # Detectron2 lists its convolutions from the coarsest level down.
        inputs, laterals = [maps[name] for name in self.in_features], self.lateral_convs[::-1]
        sums = top_down(inputs, laterals, self.sems, average=self._fuse_type == "avg")
        levels = [smooth(x) for smooth, x in zip(self.output_convs[::-1], sums, strict=True)]
        if self.top_block is not None:
            source = (dict(zip(self._out_features, levels, strict=False)) | maps)[self.top_block.in_feature]
            levels += [self.sems[level](x) for level, x in enumerate(self.top_block(source), len(levels))]
        return dict(zip(self._out_features, levels, strict=True))


class MSEMResNet(_WithSEMs, ResNet):
    """A C4 or DC5 backbone, which has no pyramid, with an SEM on its output."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = super().forward(images)
        return {name: sem(maps[name]) for name, sem in zip(self._out_features, self.sems, strict=True)}


@BACKBONE_REGISTRY.register()
def build_resnet_msem_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """The ResNet backbone that the config had, with MSEM: an R-CNN's P2-P6, RetinaNet's P3-P7, or C4's single map.

    Example: `MODEL.BACKBONE.NAME build_resnet_msem_fpn_backbone`
    """
    adopt_config(cfg)
    architecture, inputs = cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.FPN.IN_FEATURES
    if not inputs:
        return MSEMResNet(build_resnet_backbone(cfg, input_shape))
    if architecture.endswith("RetinaNet") or (architecture == "MFSMNet" and "res2" not in inputs):
        return MSEMPyramid(build_retinanet_resnet_fpn_backbone(cfg, input_shape))
    return MSEMPyramid(build_resnet_fpn_backbone(cfg, input_shape))


@BACKBONE_REGISTRY.register()
def build_timm_trunk(cfg: CfgNode, input_shape: ShapeSpec) -> Trunk:
    """Any convolutional timm model. Its feature maps are named "stride8", "stride16" and so on.

    Example: `MODEL.BACKBONE.NAME build_timm_trunk MODEL.TRUNK.NAME resnet18 MODEL.TRUNK.STRIDES [16]`
    """
    adopt_config(cfg)
    # With res5 ROI heads, MODEL.RESNETS describes those.
    is_ours = cfg.MODEL.META_ARCHITECTURE in ("ImprovedFasterRCNN", "MFSMNet")
    unread = ["MODEL.RESNETS" if is_ours else "MODEL.RESNETS.DEPTH"]
    refuse_changes(cfg, unread, "MODEL.TRUNK describes a timm backbone", ["MODEL.RESNETS.OUT_FEATURES"])
    trunk, freeze_at = cfg.MODEL.TRUNK, cfg.MODEL.BACKBONE.FREEZE_AT
    return Trunk(name=trunk.NAME, strides=trunk.STRIDES, frozen_stride=2**freeze_at if freeze_at else 0)


@BACKBONE_REGISTRY.register()
def build_timm_pyramid(cfg: CfgNode, input_shape: ShapeSpec) -> FeaturePyramid:
    """ATSS's pyramid, "p3" to "p7", on a timm model. Under `MFSMNet` it has MSEM unless MODEL.MFSMNET.MSEM is off.

    Example: `MODEL.BACKBONE.NAME build_timm_pyramid MODEL.TRUNK.STRIDES [8,16,32]`
    """
    trunk = build_timm_trunk(cfg, input_shape)
    refuse_changes(cfg, ["MODEL.FPN.NORM", "MODEL.FPN.FUSE_TYPE"], "build_timm_pyramid has plain sums and no norms")
    msem = cfg.MODEL.META_ARCHITECTURE == "MFSMNet" and cfg.MODEL.MFSMNET.MSEM
    return FeaturePyramid(trunk=trunk, channels=cfg.MODEL.FPN.OUT_CHANNELS, msem=msem)
