"""Layers of the comparison detectors' heads."""

import torch
from torch import Tensor, nn
from torchvision.ops import deform_conv2d

from ...ops.convolution import convolve
from ..layers import Conv


class ConvReLU(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, size)
        self.conv.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.conv, relu=True)


class ConvAtPoints(nn.Module):
    """A 3x3 deformable convolution and a ReLU, whose nine taps are at points that the head predicted."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(channels, channels, 3, 3), std=0.01))

    def forward(self, x: Tensor, points: Tensor) -> Tensor:
        """`points` is (B, H * W, 9, 2): y and x, in locations from each location."""
        steps = torch.arange(-1, 2, device=x.device)
        offsets = (points - torch.cartesian_prod(steps, steps)).flatten(2).transpose(1, 2).unflatten(2, x.shape[2:])
        with torch.autocast(x.device.type, enabled=False):  # torchvision has no bf16 kernel
            device = "cpu" if x.is_mps else x.device  # nor a gradient on Apple's GPU
            y = deform_conv2d(*(t.to(device) for t in (x.float(), offsets, self.weight)), padding=(1, 1)).to(x.device)
        return y.relu().contiguous(memory_format=torch.channels_last)


def scale_gradient(x: Tensor, share: float) -> Tensor:
    """`x`, passing back only `share` of the gradient."""
    return torch.lerp(x.detach(), x, share)


def bounded_exp(x: Tensor) -> Tensor:
    """No loss restrains the boxes of background locations, and one infinity would turn a masked sum into NaN."""
    return x.clamp(max=15).exp()
