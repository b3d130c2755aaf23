"""Small layers, and a runner that takes timm's plain layers through the fused convolution."""

from collections.abc import Iterable
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from ..ops import bf16_kernels
from ..ops.convolution import FusableConv, can_fuse, convolve, is_being_traced
from ..ops.watching import is_hooked


class Conv(FusableConv):
    """A convolution that keeps the size at stride 1."""

    def __init__(self, inputs: int, outputs: int, size: int, **options: Any) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, **options)


class Predictor(Conv):
    """A head's last convolution. At test time it runs in float32, since rounded scores tie."""

    def __init__(self, inputs: int, outputs: int, size: int, prior: float = 0.0) -> None:
        super().__init__(inputs, outputs, size)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.full((outputs,), prior))

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, H * W, outputs) in float32."""
        if self.training:
            y = super().forward(x).float()
        else:
            with torch.autocast(x.device.type, enabled=False):
                y = super().forward(x.float())
        return y.permute(0, 2, 3, 1).flatten(1, 2)


class ConvNormReLU(nn.Module):
    """Convolution, group norm, ReLU."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, size, bias=False)
        self.norm = nn.GroupNorm(min(32, outputs // 2), outputs)

    def forward(self, x: Tensor) -> Tensor:
        x, norm = self.conv(x), self.norm
        if type(norm) is not nn.GroupNorm or is_hooked(norm):
            return norm(x).relu()
        if x.requires_grad and not is_being_traced() and bf16_kernels.suit(x.dtype, x.device):
            return bf16_kernels.GroupNormReLU.apply(x, norm.weight, norm.bias, norm.num_groups, norm.eps)
        return norm(x).relu_()


def residual_branch(block: Any) -> list[tuple[nn.Conv2d, nn.Module]] | None:
    """The (convolution, norm) pairs of a ResNet block, or None if it is hooked or has more than those and ReLUs."""
    if type(block) not in (BasicBlock, Bottleneck) or is_hooked(block, *block.children()):
        return None
    plain = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)
    if any(type(layer) not in plain for name, layer in block.named_children() if name != "downsample"):
        return None
    pairs = [(block.conv1, block.bn1), (block.conv2, block.bn2)]
    if type(block) is Bottleneck:
        pairs.append((block.conv3, block.bn3))
    return pairs if all(can_fuse(*pair) for pair in pairs) else None


def run_branch(
    pairs: list[tuple[nn.Conv2d, nn.Module]], x: Tensor, shortcut: Tensor, spend_shortcut: bool = True
) -> Tensor:
    for conv, norm in pairs[:-1]:
        x = convolve(x, conv, norm, relu=True)
    return convolve(x, *pairs[-1], shortcut=shortcut, spend_shortcut=spend_shortcut, relu=True)


def run_layers(layers: Iterable[nn.Module], x: Tensor) -> Tensor:
    """What `nn.Sequential(*layers)(x)` gives. Layers that have hooks are called as they are."""
    is_ours = False  # whether nothing else holds `x`, so that it may be overwritten
    waiting: list[Any] = list(layers)[::-1]

    def next_is(kind: type) -> bool:
        return bool(waiting) and not is_hooked(waiting[-1]) and type(waiting[-1]) is kind

    while waiting:
        if next_is(nn.Sequential):
            waiting.extend(reversed(waiting.pop()))
        elif can_fuse(layer := waiting.pop()):
            norm = waiting.pop() if next_is(nn.BatchNorm2d) and can_fuse(layer, waiting[-1]) else None
            relu = waiting.pop() if next_is(nn.ReLU) else None
            x, is_ours = convolve(x, layer, norm, relu=relu is not None), True
        elif pairs := residual_branch(layer):
            shortcut = x
            if layer.downsample is not None:
                shortcut = run_layers([layer.downsample], x)
                is_ours = shortcut is not x and not is_hooked(*layer.downsample.children())
            x, is_ours = run_branch(pairs, x, shortcut, spend_shortcut=is_ours), True
        else:
            x, is_ours = layer(x), type(layer) is nn.MaxPool2d and not is_hooked(layer)
    return x
