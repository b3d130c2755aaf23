"""Spatial pyramid pooling."""

from torch import Tensor
from torch.nn import functional as F


def pyramid_pool(x: Tensor) -> Tensor:
    """The mean of `x` and its max pools of 5, 9 and 13 at stride 1. Those are one, two and three pools of 5."""
    total = x
    for _ in range(3):
        x = F.max_pool2d(x, 5, stride=1, padding=2)
        total = total + x
    return total / 4
