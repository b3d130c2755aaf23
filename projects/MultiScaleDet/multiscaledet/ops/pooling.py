"""Spatial pyramid pooling."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .convolution import is_being_traced


def _widen(x: Tensor, by: int) -> Tensor:
    """From the maxima of square windows to those of windows `by` locations larger. The map shrinks by as much."""
    x = torch.maximum(x[:, :, by:], x[:, :, :-by])
    return torch.maximum(x[..., by:], x[..., :-by])


def pyramid_pool(x: Tensor) -> Tensor:
    """The mean of `x` and its max pools of 5, 9 and 13 at stride 1."""
    total = x
    if x.requires_grad or not x.is_cpu or is_being_traced():
        for _ in range(3):  # 9 and 13 are two and three pools of 5
            x = F.max_pool2d(x, 5, stride=1, padding=2)
            total = total + x
    else:  # PyTorch's pooling also tracks where each maximum was, which takes most of its time
        five = _widen(_widen(_widen(F.pad(x, (6, 6, 6, 6), value=-torch.inf), 1), 2), 1)
        nine = _widen(five, 4)
        total = (x + five[..., 4:-4, 4:-4]).add_(nine[..., 2:-2, 2:-2]).add_(_widen(nine, 4))
    return total / 4
