"""From a stride-16 map and its regions to one vector a region. B: images, R: regions an image."""

from collections.abc import Callable
from typing import Any

import timm
import torch
from timm.models import VGG, ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.convolution import convolve
from ...ops.roi_align import pool, pooling_weights
from ..layers import residual_branch, run_branch, run_layers
from ..trunk import TimmPart, trunk_channels
from .rpn import STRIDE

_REGIONS_AT_ONCE_ON_CPU = 64  # so that their maps stay in the cache


def _over_regions(describe: Callable[[int, Tensor, Tensor], Tensor], x: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """Call describe(image, row weights, column weights) on runs of regions, and join the results as (B, R, width)."""
    in_runs = x.is_cpu and not torch.is_grad_enabled() and not torch.compiler.is_compiling()
    run = _REGIONS_AT_ONCE_ON_CPU if in_runs else boxes.shape[1]
    weights = pooling_weights(boxes.flatten(0, 1) / STRIDE, bins, x.shape[2], x.shape[3])
    rows, columns = (axis.unflatten(0, boxes.shape[:2]) for axis in weights)
    described = [
        describe(image, *axes)
        for image in range(x.shape[0])
        for axes in zip(rows[image].split(run), columns[image].split(run), strict=True)
    ]
    return torch.cat(described).unflatten(0, boxes.shape[:2])


def _pool_flat(x: Tensor, boxes: Tensor) -> Tensor:
    """(B, R, 7 * 7 * C), channels last."""
    maps = x.unbind()
    return _over_regions(lambda image, *axes: pool(maps[image], *axes).permute(0, 2, 3, 1).flatten(1), x, boxes, 7)


class Res5(TimmPart):
    """A ResNet's last stage on 14 x 14 crops, averaged."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.width = trunk_channels(name, 32)
        self.body = self.cut()
        self.train()

    def cut(self, **options: Any) -> nn.Module:
        return timm.create_model(self.name, **options).get_submodule("layer4")

    def forward(self, x: Tensor, boxes: Tensor) -> Tensor:
        first, *rest = self.body
        pairs = residual_branch(first)
        if not (pairs and len(pairs) == 3 and len(first.downsample) == 2):
            maps = x.unbind()
            return _over_regions(
                lambda i, *axes: run_layers(self.body, pool(maps[i], *axes)).mean((2, 3)), x, boxes, 14
            )

        # A bottleneck opens with two 1x1 convolutions. They commute with pooling, whose weights sum to 1, so they
        # run once on the map instead of once a region. A stride of 2 becomes taking every other bin.
        opened = convolve(x, *pairs[0], stride=(1, 1)).unbind()
        shortcuts = convolve(x, *first.downsample, stride=(1, 1)).unbind()
        step = first.conv1.stride[0]

        def describe(image: int, rows: Tensor, columns: Tensor) -> Tensor:
            shortcut = pool(shortcuts[image], rows[:, ::2], columns[:, ::2])
            y = run_branch(pairs[1:], pool(opened[image], rows[:, ::step], columns[:, ::step]).relu_(), shortcut)
            return run_layers(rest, y).mean((2, 3))

        return _over_regions(describe, x, boxes, 14)


class VGGClassifier(TimmPart):
    """VGG's fc6 and fc7 on 7 x 7 crops."""

    width = 4096

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.body = self.cut()

    def cut(self, **options: Any) -> nn.Module:
        return timm.create_model(self.name, **options).get_submodule("pre_logits")

    def forward(self, x: Tensor, boxes: Tensor) -> Tensor:
        y = _pool_flat(x, boxes)
        for layer in (self.body.fc1, self.body.fc2):  # timm stores both as convolutions
            y = F.linear(y, layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias).relu()
        return y


class TwoLayers(nn.Module):
    """Two new linear layers on 7 x 7 crops: a light head, or one for a trunk that has no last stage to lend."""

    def __init__(self, *, channels: int, width: int = 1024) -> None:
        super().__init__()
        self.width = width
        self.body = nn.Sequential(nn.Linear(49 * channels, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())

    def forward(self, x: Tensor, boxes: Tensor) -> Tensor:
        return self.body(_pool_flat(x, boxes))


def region_features(trunk: str) -> Res5 | VGGClassifier | TwoLayers:
    channels = trunk_channels(trunk)  # refuses an unknown name
    with torch.device("meta"):
        model = timm.create_model(trunk)
    if isinstance(model, ResNet):
        return Res5(trunk)
    return VGGClassifier(trunk) if isinstance(model, VGG) else TwoLayers(channels=channels)
