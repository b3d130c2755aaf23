"""Muon (Jordan et al., 2024) for some parameters and AdamW for the rest, in one optimizer.

PyTorch's Muon takes no convolutions, and computes in bf16, which many CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ADAMW_RMS = 0.2  # the usual size of AdamW's update, so that one rate serves both


def orthogonalize(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.AdamW):
    """AdamW, except in the groups marked "orthogonal"."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._step_supports_amp_scaling = False  # so the fp16 scaler itself skips a step that overflowed

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            rate, momentum = group["lr"], group["betas"][0]
            for weight in group["params"] if group["orthogonal"] else ():
                if weight.grad is None:
                    continue
                # AdamW's loading wants a "step" in every state.
                state = self.state[weight] or {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
                self.state[weight] = state
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - momentum), momentum).flatten(1)
                update = orthogonalize(ahead).reshape(weight.shape) * (_ADAMW_RMS * max(ahead.shape) ** 0.5)
                weight.mul_(1 - rate * group["weight_decay"]).sub_(update, alpha=rate)
                weight.grad = None  # AdamW then passes it over
        return super().step(closure)
