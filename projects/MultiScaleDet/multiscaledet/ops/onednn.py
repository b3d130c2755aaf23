"""The fused convolution on a CPU, through oneDNN. Tensors are channels last. O: output channels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from . import bf16_kernels, winograd

_SMALL_MAP = 400  # locations; up to here a matrix product beats oneDNN's own weight gradient


class Geometry(NamedTuple):
    padding: Any
    stride: Any
    dilation: Any
    groups: int


def can_run(x: Tensor) -> bool:
    if not (x.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def suits_winograd(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    return x.is_cpu and geometry == ((1, 1), (1, 1), (1, 1), 1) and winograd.is_quicker(x, weight)


def pack(weight: Tensor, geometry: Geometry, x: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)


def layout(packed: Tensor) -> bytes:
    return torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def run(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, onto: Tensor | None, relu: bool) -> Tensor:
    """The result is added to `onto` in place, which is much the quickest way to add it."""
    if not weight.is_mkldnn and suits_winograd(x, weight, geometry):
        y = winograd.convolve(x, weight, bias)
        y = y if onto is None else y.add_(onto)
        return y.relu_() if relu else y
    arguments = (_channels_last(x), weight, bias, *geometry)
    if onto is None:
        return torch.ops.mkldnn._convolution_pointwise(*arguments, "relu" if relu else "none", [], "")
    add = torch.ops.mkldnn._convolution_pointwise_.binary
    return add(_channels_last(onto), *arguments, "add", None, "relu" if relu else None, [], "")


def as_rows(weight: Tensor) -> Tensor:
    """(O, C, k, k) -> (O, k * k * C). Scaling rows is many times quicker than broadcasting over four dimensions."""
    return weight.permute(0, 2, 3, 1).flatten(1)


def from_rows(rows: Tensor, like: Tensor) -> Tensor:
    outputs, channels, height, width = like.shape
    return rows.view(outputs, height, width, channels).permute(0, 3, 1, 2)


def scaled(weight: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    return weight.to(dtype) if scale is None else from_rows((as_rows(weight) * scale[:, None]).to(dtype), weight)


def _patches(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """(output locations, k * k * C): what each output location sees."""
    (top, left), cells = geometry.padding, x.permute(0, 2, 3, 1)
    if top or left:
        cells = F.pad(cells, (0, 0, left, left, top, top))
    windows = cells.unfold(1, weight.shape[2], geometry.stride[0]).unfold(2, weight.shape[3], geometry.stride[1])
    return windows.permute(0, 1, 2, 4, 5, 3).reshape(-1, weight[0].numel())


class Trainable(torch.autograd.Function):
    """relu(conv(x, weight * scale) + bias + shortcut), computed in the dtype of `x`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        scale: Tensor | None,
        bias: Tensor | None,
        shortcut: Tensor | None,
        geometry: Geometry,
        relu: bool,
    ) -> Tensor:
        x = _channels_last(x)
        if scale is not None and bf16_kernels.suit(x.dtype, x.device):
            folded = from_rows(bf16_kernels.scale_rows(as_rows(weight), scale), weight)
        else:
            folded = scaled(weight, scale, x.dtype)
        bias = None if bias is None else bias.to(x.dtype)
        y = run(x, folded, bias, geometry, None if shortcut is None else shortcut.clone(), relu)
        ctx.save_for_backward(x, weight, scale, folded, y if relu else None)
        ctx.geometry = geometry
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale, folded, y = ctx.saved_tensors
        padding, stride, dilation, groups = ctx.geometry
        needs_x, needs_weight, needs_scale, needs_bias, needs_shortcut, *_ = ctx.needs_input_grad
        gradient = _channels_last(gradient)
        if y is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        by_cell = gradient.permute(0, 2, 3, 1).flatten(0, 2)  # (locations, O)

        is_small = weight[0, 0].numel() == 1 or gradient[0, 0].numel() <= _SMALL_MAP
        by_product = is_small and x.dtype == torch.bfloat16 and groups == 1 and tuple(dilation) == (1, 1)
        wants_folded = (needs_weight or needs_scale) and not by_product
        if suits_winograd(x, folded, ctx.geometry):
            of_x = winograd.input_gradient(gradient, folded) if needs_x else None
            of_folded: Any = winograd.weight_gradient(gradient, x) if wants_folded else None
        else:
            of_x, of_folded, _ = torch.ops.aten.convolution_backward(
                gradient,
                x,
                folded,
                None,
                stride,
                padding,
                dilation,
                False,
                [0, 0],
                groups,
                [needs_x, wants_folded, False],
            )
        of_weight = of_scale = None
        if needs_weight or needs_scale:
            rows = by_cell.t() @ _patches(x, weight, ctx.geometry) if by_product else as_rows(of_folded)
            if scale is not None and bf16_kernels.suit(x.dtype, x.device):
                rows, of_scale = bf16_kernels.scale_rows_backward(rows, as_rows(weight), scale)
            elif scale is not None:
                rows, of_scale = rows * scale[:, None], torch.linalg.vecdot(rows.float(), as_rows(weight))
            of_weight = from_rows(rows.float(), weight)
        of_bias = by_cell.sum(0).float() if needs_bias else None
        return of_x, of_weight, of_scale, of_bias, gradient if needs_shortcut else None, None, None
