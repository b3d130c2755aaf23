"""A backward pass in which rounding cannot switch a ReLU, so that two libraries' gradients can be compared.

A ReLU's gradient jumps from 0 to 1 at zero. Of the millions in a network, a few lie within rounding of zero and open
in one library only, which moves the whole gradient by about a thousandth. Here both libraries let each ReLU's gate open
gradually over its first hundredth. The forward pass and every other derivative stay as they are.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_RAMP = 0.01


class _GradualGates(TorchDispatchMode):
    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if operator is torch.ops.aten.threshold_backward.default:
            gradient, output, threshold = arguments
            return gradient * ((output - threshold) / _RAMP).clamp_(0, 1)
        return operator(*arguments, **(options or {}))


def backward(loss: Tensor) -> None:
    with _GradualGates():
        loss.backward()
