"""A convolution with its frozen batch norm, shortcut and ReLU as one operation.

The norm is folded into the weights, in training too: that work is the size of the weights, not of the images. Where
no gradient is needed the folded weights are kept, on a CPU in oneDNN's own layout.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import onednn

_WeightAndBias = tuple[Tensor, Tensor | None]


class _Prepared(NamedTuple):
    """oneDNN picks one of a few layouts by the input's shape. Given another, it converts it slowly at every call."""

    state: Any  # of the parameters that it was made from
    by_input: dict[Any, _WeightAndBias]
    by_layout: dict[bytes, _WeightAndBias]


_prepared: WeakKeyDictionary[nn.Module, _Prepared] = WeakKeyDictionary()


def compute_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def is_being_traced() -> bool:
    """Compilers and exporters get plain PyTorch operations."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def forget_prepared(modules: Iterable[nn.Module]) -> None:
    for module in modules:
        _prepared.pop(module, None)


def _scale_and_bias(conv: nn.Conv2d, norm: Any) -> tuple[Tensor | None, Tensor | None]:
    """What multiplies each filter, and what is added, for `conv` followed by a norm with running statistics."""
    if norm is None:
        return None, conv.bias
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias + scale * (-norm.running_mean if conv.bias is None else conv.bias - norm.running_mean)


def _fold(conv: nn.Conv2d, norm: Any, dtype: torch.dtype) -> _WeightAndBias:
    scale, bias = _scale_and_bias(conv, norm)
    return onednn.scaled(conv.weight, scale, dtype), None if bias is None else bias.to(dtype)


def _prepare(x: Tensor, conv: nn.Conv2d, norm: Any, sources: list[Tensor], geometry: onednn.Geometry) -> _WeightAndBias:
    state = (x.dtype, [(source.data_ptr(), source._version) for source in sources])
    if conv not in _prepared or _prepared[conv].state != state:
        _prepared[conv] = _Prepared(state, {}, {})
    _, by_input, by_layout = _prepared[conv]
    key = (x.shape, geometry) if onednn.can_run(x) else None
    if key not in by_input:
        with torch.inference_mode(False), torch.no_grad():
            weight, bias = _fold(conv, norm, x.dtype)
            if key:
                packed = onednn.pack(weight, geometry, x)
                weight, bias = by_layout.setdefault(onednn.layout(packed), (packed, bias))
        by_input[key] = weight, bias
    return by_input[key]


def convolve(
    x: Tensor,
    conv: Any,
    norm: Any = None,
    *,
    shortcut: Tensor | None = None,
    spend_shortcut: bool = False,
    relu: bool = False,
    stride: Any = None,
) -> Tensor:
    """relu(norm(conv(x)) + shortcut), each part optional.

    `spend_shortcut` allows the shortcut to be overwritten, and `stride` replaces the convolution's own.
    """
    geometry = onednn.Geometry(conv.padding, stride or conv.stride, conv.dilation, conv.groups)
    x = x.to(compute_dtype(x))
    shortcut = None if shortcut is None else shortcut.to(x.dtype)
    sources = [conv.weight] if conv.bias is None else [conv.weight, conv.bias]
    if norm is not None:
        sources += [norm.weight, norm.bias, norm.running_mean, norm.running_var]

    if is_being_traced():
        weight, bias = _fold(conv, norm, x.dtype)
    elif torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, shortcut, *sources)):
        forget_prepared([conv])  # a fused optimizer may change weights without raising their version
        if onednn.can_run(x):
            return onednn.Trainable.apply(x, conv.weight, *_scale_and_bias(conv, norm), shortcut, geometry, relu)
        weight, bias = _fold(conv, norm, x.dtype)
    else:
        weight, bias = _prepare(x, conv, norm, sources, geometry)
        if weight.is_mkldnn:
            onto = shortcut if shortcut is None or spend_shortcut else shortcut.clone()
            return onednn.run(x, weight, bias, geometry, onto, relu)

    y = F.conv2d(x, weight, bias, geometry.stride, geometry.padding, geometry.dilation, geometry.groups)
    if shortcut is not None:
        y = y.add_(shortcut)
    return y.relu_() if relu else y
