"""MFSMNet's multi-scale semantic enhancement module (its Equation 4)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops.convolution import convolve
from ...ops.pooling import pyramid_pool
from ..layers import Conv, ConvNormReLU


class SEM(nn.Module):
    """Enhances one feature map F: F + conv1x1(concat(D + P, D, P)).

    D is a depthwise-separable convolution of F, and P is its spatial pyramid pooling.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.depthwise = Conv(channels, channels, 3, groups=channels, bias=False)
        self.pointwise = ConvNormReLU(channels, half, 1)
        self.reduce = ConvNormReLU(channels, half, 1)
        self.pool = pyramid_pool
        self.fuse = Conv(3 * half, channels, 1)
        for parameter in self.fuse.parameters():  # the module starts as the identity
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        separable = self.pointwise(self.depthwise(x))
        pooled = self.pool(self.reduce(x))
        return convolve(torch.cat([separable + pooled, separable, pooled], dim=1), self.fuse, shortcut=x)


class MSEM(nn.Module):
    """A neck with one SEM on each finished pyramid level.

    It serves checkpoints that were trained with it, and pyramids whose sum cannot be reached. MFSMNet's configs use
    `FeaturePyramid(msem=True)`, which puts the SEMs before the sum.
    """

    def __init__(self, *, channels: int = 256, levels: int = 5) -> None:
        super().__init__()
        self.levels = nn.ModuleList(SEM(channels) for _ in range(levels))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [sem(x) for sem, x in zip(self.levels, features, strict=True)]
