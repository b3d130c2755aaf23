"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), which needs a quarter of the multiplications.

Each 6 x 6 patch and each filter becomes 36 numbers. Their products, summed over channels, give 4 x 4 outputs. The
relative error in float32 is about 3e-6. Tensors are channels last. T: patches, C: input channels, O: output channels.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

_LEAST_CHANNELS, _LEAST_LOCATIONS = 128, 1000  # below these, the transforms cost more than they save
_PATCHES_AT_ONCE = 400  # so that they stay in the cache
# With AVX-512, oneDNN's direct convolution is twice as fast, and PyTorch's matrix product not on every make of CPU.
_SUITS_THIS_CPU = torch.backends.cpu.get_cpu_capability() == "AVX2"


def _on_both_axes(rows: list[list[float]]) -> Tensor:
    with torch.inference_mode(False):
        matrix = torch.tensor(rows, dtype=torch.float64, device="cpu")
        return torch.kron(matrix, matrix).float()


_PATCH = _on_both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)  # (36, 36)
_FILTER = _on_both_axes(
    [[1 / 4, 0, 0], [-1 / 6] * 3, [-1 / 6, 1 / 6, -1 / 6], [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1]]
)  # (36, 9)
_OUTPUT = _on_both_axes(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)  # (16, 36)


def is_quicker(x: Tensor, weight: Tensor) -> bool:
    """For a convolution of stride 1 that keeps the size."""
    if not (_SUITS_THIS_CPU and x.dtype == torch.float32 and weight.shape[2:] == (3, 3)):
        return False
    is_large = x.numel() // x.shape[1] >= _LEAST_LOCATIONS and min(x.shape[2:]) > 5
    return is_large and min(weight.shape[:2]) >= _LEAST_CHANNELS


def _patches(x: Tensor, margin: int) -> Tensor:
    """(B, C, H, W) -> a (side, side, B, rows, columns, C) view of its 4 x 4 blocks, each with that margin."""
    right, bottom = (margin + -length % 4 for length in (x.shape[3], x.shape[2]))
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, margin, right, margin, bottom))
    return padded.unfold(1, 4 + 2 * margin, 4).unfold(2, 4 + 2 * margin, 4).permute(4, 5, 0, 1, 2, 3)


def _in_groups(patches: Tensor) -> Iterator[Tensor]:
    """Views of a few whole images, or of a few rows of one."""
    rows, columns = patches.shape[3:5]
    for images in patches.split(max(_PATCHES_AT_ONCE // (rows * columns), 1), dim=2):
        yield from images.tensor_split(min(-(-rows * columns // _PATCHES_AT_ONCE), rows), dim=3)


def _transformed(matrix: Tensor, patches: Tensor) -> Tensor:
    """(36, T, channels)"""
    return (matrix @ patches.reshape(matrix.shape[1], -1)).view(36, -1, patches.shape[-1])


@torch.autocast("cpu", enabled=False)
def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """What `F.conv2d(x, weight, bias, padding=1)` gives."""
    filters = _transformed(_FILTER, weight.permute(2, 3, 0, 1)).mT  # (36, C, O)
    patches = _patches(x, 1)
    images, rows, columns = patches.shape[2:5]
    y = x.new_empty(images, rows, 4, columns, 4, len(weight))
    for given, wanted in zip(_in_groups(patches), _in_groups(y.permute(2, 4, 0, 1, 3, 5)), strict=True):
        products = torch.bmm(_transformed(_PATCH, given), filters)
        torch.add((_OUTPUT @ products.flatten(1)).view_as(wanted), 0 if bias is None else bias, out=wanted)
    y = y.view(images, 4 * rows, 4 * columns, -1)[:, : x.shape[2], : x.shape[3]]
    return y.contiguous().permute(0, 3, 1, 2).detach()  # not a view, so that callers may work in place


def input_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    return convolve(gradient, weight.flip(2, 3).transpose(0, 1))


@torch.autocast("cpu", enabled=False)
def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    total = x.new_zeros(36, gradient.shape[1], x.shape[1])
    for of_outputs, given in zip(_in_groups(_patches(gradient, 0)), _in_groups(_patches(x, 1)), strict=True):
        total.baddbmm_(_transformed(_OUTPUT.T, of_outputs).mT, _transformed(_PATCH, given))
    return (_FILTER.T @ total.flatten(1)).view(3, 3, *total.shape[1:]).permute(2, 3, 0, 1)
