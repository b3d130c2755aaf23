"""One-pass forms of training's memory-bound steps, for bf16 on a CPU. Numba sees bf16 as its 16 bits.

O: filters, K: weights per filter, B: images, N: locations, C: channels, G: groups.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
_MOST_THREADS = 4  # these use one; with more, PyTorch's several passes are as quick
_ZERO = np.float32(0)


def suit(dtype: torch.dtype, device: torch.device) -> bool:
    return dtype == torch.bfloat16 and device.type == "cpu" and torch.get_num_threads() <= _MOST_THREADS


def _array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().contiguous()
    # Not Tensor.numpy(), after which `watching.contents` could no longer vouch for a parameter.
    return np.from_dlpack(tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor)


@_compiled
def _widen(bits: Any) -> Any:
    return np.uint32(np.uint32(bits) << 16).view(np.float32)


@_compiled
def _round(value: Any) -> Any:
    bits = np.float32(value).view(np.uint32)
    return np.uint16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)  # to the nearest, and ties to even


@_compiled
def _scale(rows: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    for o in range(rows.shape[0]):
        factor = scale[o]
        for k in range(rows.shape[1]):
            out[o, k] = _round(rows[o, k] * factor)


def scale_rows(rows: Tensor, scale: Tensor) -> Tensor:
    """(O, K) float32 times (O,), in bf16."""
    out = torch.empty(rows.shape, dtype=torch.bfloat16)
    _scale(_array(rows), _array(scale), _array(out))
    return out


@_compiled
def _unscale(
    gradient: np.ndarray, rows: np.ndarray, scale: np.ndarray, of_rows: np.ndarray, of_scale: np.ndarray
) -> None:
    for o in range(rows.shape[0]):
        total, factor = _ZERO, scale[o]
        for k in range(rows.shape[1]):
            value = _widen(gradient[o, k])
            total += value * rows[o, k]
            of_rows[o, k] = value * factor
        of_scale[o] = total


def scale_rows_backward(gradient: Tensor, rows: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    of_rows, of_scale = torch.empty(rows.shape), torch.empty(scale.shape)
    _unscale(*map(_array, (gradient, rows, scale, of_rows, of_scale)))
    return of_rows, of_scale


@_compiled
def _group_means(by_channel: np.ndarray, groups: int, cells: int) -> np.ndarray:
    """(C,) sums over the locations -> (C,): the mean over each channel's group."""
    width = len(by_channel) // groups
    means = np.empty_like(by_channel)
    for start in range(0, len(by_channel), width):
        means[start : start + width] = by_channel[start : start + width].sum() / (width * cells)
    return means


@_compiled
def _normalize(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, groups: int, eps: float, y: np.ndarray, moments: np.ndarray
) -> None:
    images, cells, channels = x.shape
    for b in range(images):
        sums, squares = np.zeros(channels, np.float32), np.zeros(channels, np.float32)
        for n in range(cells):
            for c in range(channels):
                value = _widen(x[b, n, c])
                sums[c] += value
                squares[c] += value * value
        mean, reciprocal_std = moments[b, 0], moments[b, 1]
        mean[:] = _group_means(sums, groups, cells)
        reciprocal_std[:] = 1 / np.sqrt(np.maximum(_group_means(squares, groups, cells) - mean * mean, 0) + eps)
        gain = weight * reciprocal_std
        shift = bias - gain * mean
        for n in range(cells):
            for c in range(channels):
                value = _widen(x[b, n, c]) * gain[c] + shift[c]
                y[b, n, c] = _round(_ZERO if value < 0 else value)


@_compiled
def _normalize_backward(
    gradient: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    moments: np.ndarray,
    of_x: np.ndarray,
    of_affine: np.ndarray,
    groups: int,
) -> None:
    images, cells, channels = x.shape
    for b in range(images):
        mean, reciprocal_std = moments[b, 0], moments[b, 1]
        sums, products = np.zeros(channels, np.float32), np.zeros(channels, np.float32)
        for n in range(cells):
            for c in range(channels):
                passed = _widen(gradient[b, n, c]) * np.float32(_widen(y[b, n, c]) > 0)
                sums[c] += passed
                products[c] += passed * _widen(x[b, n, c])
        of_weight = (products - mean * sums) * reciprocal_std
        of_affine[0] += of_weight
        of_affine[1] += sums
        gain = weight * reciprocal_std
        slope = -_group_means(weight * of_weight, groups, cells) * reciprocal_std * reciprocal_std
        shift = -_group_means(weight * sums, groups, cells) * reciprocal_std - slope * mean
        for n in range(cells):
            for c in range(channels):
                passed = _widen(gradient[b, n, c]) * np.float32(_widen(y[b, n, c]) > 0)
                of_x[b, n, c] = _round(passed * gain[c] + _widen(x[b, n, c]) * slope[c] + shift[c])


def _cells(x: Tensor) -> np.ndarray:
    """(B, C, H, W) -> (B, N, C), which shares the memory of a channels-last tensor."""
    return _array(x.permute(0, 2, 3, 1).flatten(1, 2))


class GroupNormReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        y, moments = torch.empty_like(x, memory_format=torch.channels_last), torch.empty(len(x), 2, len(weight))
        _normalize(_cells(x), _array(weight), _array(bias), groups, eps, _cells(y), _array(moments))
        ctx.save_for_backward(x, y, weight, moments)
        ctx.groups = groups
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, y, weight, moments = ctx.saved_tensors
        of_x, of_affine = torch.empty_like(y), torch.zeros(2, len(weight))
        maps = _cells(gradient), _cells(x), _cells(y)
        _normalize_backward(*maps, _array(weight), _array(moments), _cells(of_x), _array(of_affine), ctx.groups)
        return of_x, *of_affine, None, None
