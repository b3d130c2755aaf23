"""From a stride-16 map and its regions to one vector a region. B: images, R: regions per image."""

from collections.abc import Callable
from typing import Any

import timm
import torch
from timm.models import VGG, ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.convolution import can_fuse, convolve, is_being_traced
from ...ops.roi_align import pool, pooling_weights
from ...ops.watching import is_hooked
from ..layers import residual_branch, run_branch, run_layers
from ..trunk import TimmPart, trunk_channels
from .rpn import STRIDE

_REGIONS_AT_ONCE_ON_CPU = 64  # so that their maps stay in the cache
_REGIONS_AT_ONCE = 2048  # bounds the memory of pooling


def _over_regions(describe: Callable[[slice, Tensor, Tensor], Tensor], x: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """Call describe(images, row weights, column weights) on groups of regions, and join them as (B, R, width)."""
    rows, columns = pooling_weights(boxes / STRIDE, bins, x.shape[2], x.shape[3])
    if is_being_traced():
        return describe(slice(None), rows, columns).unflatten(0, boxes.shape[:2])
    limit = _REGIONS_AT_ONCE_ON_CPU if x.is_cpu and not torch.is_grad_enabled() else _REGIONS_AT_ONCE
    step = 1 if x.is_cpu else max(limit // max(boxes.shape[1], 1), 1)  # images at once; only a GPU gains by more
    groups = [slice(start, start + step) for start in range(0, len(x), step)]
    described = [
        describe(images, *axes)
        for images in groups
        for axes in zip(rows[images].split(limit, 1), columns[images].split(limit, 1), strict=True)
    ]
    return torch.cat(described).unflatten(0, boxes.shape[:2])


def _pool_flat(x: Tensor, boxes: Tensor) -> Tensor:
    """(B, R, 7 * 7 * C), channels last."""
    return _over_regions(lambda images, *axes: pool(x[images], *axes).permute(0, 2, 3, 1).flatten(1), x, boxes, 7)


def _is_plain_projection(layers: nn.Sequential) -> bool:
    return len(layers) == 2 and can_fuse(*layers)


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
        if is_hooked(self.body) or not (pairs and len(pairs) == 3 and _is_plain_projection(first.downsample)):
            return _over_regions(lambda i, *axes: run_layers([self.body], pool(x[i], *axes)).mean((2, 3)), x, boxes, 14)

        # A bottleneck opens with two 1x1 convolutions. They commute with pooling, whose weights sum to 1, so they
        # run once on the map instead of once a region. A stride of 2 becomes taking every other bin.
        opened = convolve(x, *pairs[0], stride=(1, 1))
        shortcuts = convolve(x, *first.downsample, stride=(1, 1))
        step = first.conv1.stride[0]

        def describe(images: slice, rows: Tensor, columns: Tensor) -> Tensor:
            shortcut = pool(shortcuts[images], rows[:, :, ::2], columns[:, :, ::2])
            y = pool(opened[images], rows[:, :, ::step], columns[:, :, ::step]).relu_()
            y = run_branch(pairs[1:], y, shortcut)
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
        if is_hooked(*self.body.modules()):
            return _over_regions(lambda images, *axes: self.body(pool(x[images], *axes)).flatten(1), x, boxes, 7)
        y = _pool_flat(x, boxes)
        for layer in (self.body.fc1, self.body.fc2):  # timm stores both as convolutions
            y = F.linear(y, layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias).relu()
        return y


class TwoLayers(nn.Module):
    """Two new linear layers on 7 x 7 crops: a light head, or one for a backbone that has no last stage to lend."""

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
