"""Muon (Jordan et al., 2024) for some parameters and AdamW for the rest, in one optimizer.

PyTorch's Muon takes no convolutions, and computes in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ADAMW_RMS = 0.2  # the usual size of AdamW's update, so that one learning rate serves both


def orthogonalize(matrices: Tensor) -> Tensor:
    """(N, rows, columns) matrices with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = torch.bmm(matrices, matrices.mT)
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def _orthogonal_updates(directions: list[Tensor]) -> tuple[Tensor, ...]:
    """For tensors of one shape. Each counts as a matrix with a row for each output channel."""
    # With the input channels last, the updates have the weights' memory layout, and one kernel can add them all.
    stacked = torch.stack(directions).movedim(2, -1)
    matrices = stacked.flatten(2)
    updates = orthogonalize(matrices).contiguous().mul_(_ADAMW_RMS * max(matrices.shape[1:]) ** 0.5)
    return updates.view(stacked.shape).movedim(-1, 2).unbind()


class Muon(torch.optim.AdamW):
    """AdamW, except in the parameter groups marked "orthogonal"."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        for group in groups:
            if group["orthogonal"] and (weights := [weight for weight in group["params"] if weight.grad is not None]):
                self._update(weights, group["lr"], group["betas"][0], group["weight_decay"])
        self.param_groups = [group for group in groups if not group["orthogonal"]]
        try:
            return super().step(closure)
        finally:
            self.param_groups = groups

    def _update(self, weights: list[Any], rate: float, momentum: float, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # loading an AdamW's state needs a "step" in every entry
                self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        gradients = [weight.grad for weight in weights]
        averages = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        by_shape = defaultdict(list)
        for weight, direction in zip(weights, torch._foreach_lerp(gradients, averages, momentum), strict=True):
            by_shape[weight.shape].append((weight, direction))
        ordered = [weight for pairs in by_shape.values() for weight, _ in pairs]
        updates = [update for pairs in by_shape.values() for update in _orthogonal_updates([x for _, x in pairs])]
        torch._foreach_mul_(ordered, 1 - rate * decay)
        torch._foreach_add_(ordered, updates, alpha=-rate)
