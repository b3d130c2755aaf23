"""A convolution with its frozen batch norm, shortcut and ReLU as one operation.

The norm is folded into the weights, in training too: that work is the size of the weights, not of the images. Where
no gradient is needed the folded weights are kept, on a CPU in oneDNN's own layout.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_prepared: WeakKeyDictionary[nn.Module, tuple[Any, Tensor, Tensor | None]] = WeakKeyDictionary()


def compute_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def fold(conv: nn.Conv2d, norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of `conv` followed by a batch norm that uses its running statistics."""
    weight: Tensor = conv.weight
    bias: Tensor | None = conv.bias
    if norm is not None:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = weight * scale[:, None, None, None]
        bias = norm.bias + scale * (-norm.running_mean if bias is None else bias - norm.running_mean)
    return weight.to(dtype), None if bias is None else bias.to(dtype)


def forget_prepared(modules: Iterable[nn.Module]) -> None:
    for module in modules:
        _prepared.pop(module, None)


def _uses_onednn(x: Tensor) -> bool:
    if not (x.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _prepare(
    x: Tensor, conv: nn.Conv2d, norm: Any, sources: list[Tensor], geometry: Any
) -> tuple[Tensor, Tensor | None]:
    state = (x.dtype, _uses_onednn(x), [(source.data_ptr(), source._version) for source in sources])
    if conv not in _prepared or _prepared[conv][0] != state:
        with torch.inference_mode(False), torch.no_grad():
            weight, bias = fold(conv, norm, x.dtype)
            if _uses_onednn(x):
                weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
        _prepared[conv] = (state, weight, bias)
    return _prepared[conv][1:]


def convolve(
    x: Tensor, conv: Any, norm: Any = None, *, shortcut: Tensor | None = None, relu: bool = False, stride: Any = None
) -> Tensor:
    """relu(norm(conv(x)) + shortcut), each part optional. `stride` replaces the convolution's own."""
    stride = stride or conv.stride
    geometry = (conv.padding, stride, conv.dilation, conv.groups)
    x = x.to(compute_dtype(x))
    sources = [conv.weight] if conv.bias is None else [conv.weight, conv.bias]
    if norm is not None:
        sources += [norm.weight, norm.bias, norm.running_mean, norm.running_var]
    inputs = [x, *sources] if shortcut is None else [x, shortcut, *sources]
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        weight, bias = fold(conv, norm, x.dtype)
    elif torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        forget_prepared([conv])  # a fused optimizer changes weights without raising their version
        weight, bias = fold(conv, norm, x.dtype)
    else:
        weight, bias = _prepare(x, conv, norm, sources, geometry)

    if weight.is_mkldnn:
        x = x.contiguous(memory_format=torch.channels_last)
        fused = torch.ops.mkldnn._convolution_pointwise
        if shortcut is None:
            return fused(x, weight, bias, *geometry, "relu" if relu else "none", [], "")
        shortcut = shortcut.to(x.dtype)
        return fused.binary(x, shortcut, weight, bias, *geometry, "add", None, "relu" if relu else None, [], "")
    y = F.conv2d(x, weight, bias, stride, conv.padding, conv.dilation, conv.groups)
    if shortcut is not None:
        y = y.add_(shortcut)
    return y.relu_() if relu else y
