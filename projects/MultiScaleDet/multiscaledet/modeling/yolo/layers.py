"""Convolutions whose batch norms learn their statistics, and timm backbones made of them."""

import logging
from typing import Any

from timm.layers import BatchNormAct2d, ConvNormAct
from timm.models import build_model_with_cfg, register_model
from timm.models.cspnet import CspModelCfg, CspNet, CspStagesCfg, CspStemCfg
from torch import Tensor, nn

from ...ops.convolution import can_fuse, convolve
from ...ops.watching import is_hooked
from ..trunk import Trunk

logger = logging.getLogger(__name__)


@register_model
def yolov5s_darknet(pretrained: bool = False, **options: Any) -> nn.Module:
    """YOLOv5-s's backbone as a timm model. timm's own cs3darknets have other widths, so their weights do not fit."""
    if pretrained and not options.get("pretrained_cfg_overlay"):
        logger.info("yolov5s_darknet has no ImageNet weights; like YOLOv5, it learns from scratch.")
        pretrained = False
    stages = CspStagesCfg(
        depth=(1, 2, 3, 1),
        out_chs=(64, 128, 256, 512),
        stride=2,
        block_ratio=0.5,
        down_growth=True,
        stage_type="cs3",
        block_type="dark",
    )
    layout = CspModelCfg(CspStemCfg(out_chs=32, kernel_size=6, stride=2, padding=2), stages, act_layer="silu")
    options["pretrained_cfg"] = {"first_conv": "stem.conv1.conv", "classifier": "head.fc"}
    return build_model_with_cfg(
        CspNet, "yolov5s_darknet", pretrained, model_cfg=layout, feature_cfg={"flatten_sequential": True}, **options
    )


class Unit(ConvNormAct):
    """timm's convolution, batch norm and activation, with the norm folded away at test time."""

    def forward(self, x: Tensor) -> Tensor:
        norm: Any = self.bn
        if can_fuse(self.conv, norm) and not is_hooked(norm.drop):
            return norm.act(convolve(x, self.conv, norm))
        return norm(self.conv(x))


def _can_fold(layer: Any) -> bool:
    if type(layer) is not ConvNormAct or getattr(layer, "aa", None) is not None:
        return False
    return type(layer.conv) is nn.Conv2d and type(layer.bn) is BatchNormAct2d


class Darknet(Trunk):
    """Any timm model, trained whole and with its statistics, so that it can also learn from scratch."""

    def __init__(self, *, name: str) -> None:
        super().__init__(name=name, strides=[8, 16, 32], frozen_stride=0)
        for layer in filter(_can_fold, self.modules()):
            layer.__class__ = Unit

    def train(self, mode: bool = True) -> Any:
        return nn.Module.train(self, mode)
