"""Gives a new head outputs as varied as a trained one's. As initialised it detects nothing, which anything matches."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def spread_outputs(deviations: Mapping[nn.Module, float], run: Callable[[], object]) -> None:
    """Scale each layer's weight so that its first output during `run` has the given standard deviation."""

    def rescale(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        hooks.pop(layer).remove()
        bias = 0 if getattr(layer, "bias", None) is None else layer.bias.view(-1, *[1] * (output.dim() - 2))
        layer.weight *= deviations[layer] / (output - bias).std()
        return layer.forward(*inputs)

    hooks = {layer: layer.register_forward_hook(rescale) for layer in deviations}
    run()
