"""A convolution with its frozen batch norm, shortcut and ReLU as one operation.

The norm is folded into the weights: that work is the size of the weights, not of the images. Where no gradient is
needed the folded weights are kept until they are written to, on a CPU in oneDNN's own layout. Only training on a GPU
does not fold, since there the twenty small operator calls for each layer would cost more than the norm.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import onednn
from .watching import contents, is_hooked

_WeightAndBias = tuple[Tensor, Tensor | None]


class _Prepared(NamedTuple):
    """oneDNN picks one of a few layouts by the input's shape. Given another, it converts it slowly at every call."""

    state: Hashable  # of the parameters that it was made from
    by_input: dict[Hashable, _WeightAndBias]
    by_layout: dict[bytes, _WeightAndBias]


_prepared: WeakKeyDictionary[nn.Module, _Prepared] = WeakKeyDictionary()


class FusableConv(nn.Conv2d):
    """A convolution whose own calls take the fast path."""

    def forward(self, x: Tensor) -> Tensor:
        # Hooks that count operations know only PyTorch's convolution.
        return super().forward(x) if is_hooked(self) else _fused(x, self)


def compute_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def is_being_traced() -> bool:
    """Compilers and exporters get plain PyTorch operations."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def forget_prepared(modules: Iterable[nn.Module]) -> None:
    """Free the folded weights that are kept for these modules."""
    for module in modules:
        _prepared.pop(module, None)


def can_fuse(conv: nn.Module, norm: nn.Module | None = None) -> bool:
    """False for layers that a user has hooked or replaced, and for a norm that uses the batch's statistics."""
    if type(conv).forward not in (nn.Conv2d.forward, FusableConv.forward) or conv.padding_mode != "zeros":
        return False
    if norm is not None and not (isinstance(norm, nn.BatchNorm2d) and norm.affine and norm.track_running_stats):
        return False
    return not (isinstance(conv.padding, str) or (norm is not None and norm.training) or is_hooked(conv, norm))


def convolve(
    x: Tensor,
    conv: nn.Module,
    norm: nn.Module | None = None,
    *,
    shortcut: Tensor | None = None,
    spend_shortcut: bool = False,
    relu: bool = False,
    stride: tuple[int, int] | None = None,
) -> Tensor:
    """relu(norm(conv(x)) + shortcut), each part optional.

    `spend_shortcut` allows the shortcut to be overwritten. `stride` replaces the convolution's own, and is only for
    layers that `can_fuse`.
    """
    if can_fuse(conv, norm):
        return _fused(x, conv, norm, shortcut, spend_shortcut, relu, stride)
    y = conv(x) if norm is None else norm(conv(x))
    y = y if shortcut is None else y + shortcut
    return y.relu() if relu else y


def _scale_and_bias(conv: nn.Conv2d, norm: Any) -> tuple[Tensor | None, Tensor | None]:
    """What multiplies each filter, and what is added, for `conv` followed by a norm with running statistics."""
    if norm is None:
        return None, conv.bias
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    return scale, norm.bias - scale * mean


def _fold(conv: nn.Conv2d, norm: Any, dtype: torch.dtype) -> _WeightAndBias:
    scale, bias = _scale_and_bias(conv, norm)
    return onednn.scaled(conv.weight, scale, dtype), None if bias is None else bias.to(dtype)


def _prepare(x: Tensor, conv: nn.Conv2d, norm: Any, state: Hashable, geometry: onednn.Geometry) -> _WeightAndBias:
    if conv not in _prepared or _prepared[conv].state != state:
        _prepared[conv] = _Prepared(state, {}, {})
    _, by_input, by_layout = _prepared[conv]
    key = (x.shape, geometry) if onednn.can_run(x) and not onednn.suits_winograd(x, conv.weight, geometry) else None
    if key not in by_input:
        with torch.inference_mode(False), torch.no_grad():
            # Copies, since some kernels ask for write access to what they read, which would look like a change.
            weight, bias = _fold(conv, norm, x.dtype)
            weight, bias = weight.clone(), None if bias is None else bias.clone()
            if key:
                packed = onednn.pack(weight, geometry, x)
                weight, bias = by_layout.setdefault(onednn.layout(packed), (packed, bias))
        by_input[key] = weight, bias
    return by_input[key]


def _fused(
    x: Tensor,
    conv: Any,
    norm: Any = None,
    shortcut: Tensor | None = None,
    spend_shortcut: bool = False,
    relu: bool = False,
    stride: tuple[int, int] | None = None,
) -> Tensor:
    geometry = onednn.Geometry(conv.padding, stride or conv.stride, conv.dilation, conv.groups)
    x = x.to(compute_dtype(x))
    shortcut = None if shortcut is None else shortcut.to(x.dtype)
    sources = [conv.weight] if conv.bias is None else [conv.weight, conv.bias]
    if norm is not None:
        sources += [norm.weight, norm.bias, norm.running_mean, norm.running_var]

    is_folded = True
    if is_being_traced():
        weight, bias = _fold(conv, norm, x.dtype)
    elif torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, shortcut, *sources)):
        forget_prepared([conv])
        if onednn.can_run(x):
            return onednn.Trainable.apply(x, conv.weight, *_scale_and_bias(conv, norm), shortcut, geometry, relu)
        (weight, bias), is_folded = _fold(conv, None, x.dtype), False
    elif None in (state := (x.dtype, getattr(norm, "eps", 0), *map(contents, sources))):
        weight, bias = _fold(conv, norm, x.dtype)
    else:
        weight, bias = _prepare(x, conv, norm, state, geometry)
        if onednn.can_run(x):
            onto = shortcut if shortcut is None or spend_shortcut else shortcut.clone()
            return onednn.run(x, weight, bias, geometry, onto, relu)

    y = F.conv2d(x, weight, bias, geometry.stride, geometry.padding, geometry.dilation, geometry.groups)
    if norm is not None and not is_folded:
        y = F.batch_norm(y, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
    if shortcut is not None:
        y = y.add_(shortcut)
    return y.relu_() if relu else y
