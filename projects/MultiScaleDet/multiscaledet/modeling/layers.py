"""Small layers, and a runner that takes timm's plain layers through the fused convolution."""

from collections.abc import Iterable
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from ..ops import bf16_kernels
from ..ops.convolution import convolve, is_being_traced


class Conv(nn.Conv2d):
    """A convolution that keeps the size at stride 1."""

    def __init__(self, inputs: int, outputs: int, size: int, **options: Any) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, **options)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self)


class Predictor(Conv):
    """A head's last convolution. At test time it runs in float32, since rounded scores tie."""

    def __init__(self, inputs: int, outputs: int, size: int, prior: float = 0.0) -> None:
        super().__init__(inputs, outputs, size)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.full((outputs,), prior))

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, H * W, outputs) in float32."""
        if self.training:
            y = convolve(x, self).float()
        else:
            with torch.autocast(x.device.type, enabled=False):
                y = convolve(x.float(), self)
        return y.permute(0, 2, 3, 1).flatten(1, 2)


class ConvNormReLU(nn.Module):
    """Convolution, group norm, ReLU."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, size, bias=False)
        self.norm = nn.GroupNorm(min(32, outputs // 2), outputs)

    def forward(self, x: Tensor) -> Tensor:
        x, norm = self.conv(x), self.norm
        if x.requires_grad and not is_being_traced() and bf16_kernels.suit(x.dtype, x.device):
            return bf16_kernels.GroupNormReLU.apply(x, norm.weight, norm.bias, norm.num_groups, norm.eps)
        return norm(x).relu_()


def _is_frozen_norm(layer: nn.Module | None) -> bool:
    return type(layer) is nn.BatchNorm2d and not layer.training


def residual_branch(block: Any) -> list[tuple[nn.Conv2d, nn.Module]] | None:
    """The (convolution, norm) pairs of a ResNet block, or None if it is anything more than those and ReLUs."""
    if type(block) not in (BasicBlock, Bottleneck):
        return None
    plain = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)
    if any(type(layer) not in plain for name, layer in block.named_children() if name != "downsample"):
        return None
    pairs = [(block.conv1, block.bn1), (block.conv2, block.bn2)]
    if type(block) is Bottleneck:
        pairs.append((block.conv3, block.bn3))
    return pairs if all(_is_frozen_norm(norm) for _, norm in pairs) else None


def run_branch(
    pairs: list[tuple[nn.Conv2d, nn.Module]], x: Tensor, shortcut: Tensor, spend_shortcut: bool = True
) -> Tensor:
    for conv, norm in pairs[:-1]:
        x = convolve(x, conv, norm, relu=True)
    return convolve(x, *pairs[-1], shortcut=shortcut, spend_shortcut=spend_shortcut, relu=True)


def run_layers(layers: Iterable[nn.Module], x: Tensor) -> Tensor:
    """What `nn.Sequential(*layers)(x)` gives."""
    given = x
    waiting: list[Any] = list(layers)[::-1]
    while waiting:
        layer = waiting.pop()
        if type(layer) is nn.Sequential:
            waiting.extend(reversed(layer))
        elif type(layer) is nn.Conv2d and layer.padding_mode == "zeros":
            norm = waiting.pop() if waiting and _is_frozen_norm(waiting[-1]) else None
            relu = waiting.pop() if waiting and type(waiting[-1]) is nn.ReLU else None
            x = convolve(x, layer, norm, relu=relu is not None)
        elif pairs := residual_branch(layer):
            shortcut = x if layer.downsample is None else run_layers([layer.downsample], x)
            x = run_branch(pairs, x, shortcut, spend_shortcut=shortcut is not given)
        else:
            x = layer(x)
    return x
