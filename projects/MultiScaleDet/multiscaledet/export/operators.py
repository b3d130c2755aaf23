"""ONNX translations of two PyTorch operators whose standard translations some runtimes refuse."""

from typing import Any

import torch
from onnxscript import ir, opset18

op: Any = opset18  # its annotations do not allow for the Python values that it accepts
TENSORRT_TOP_K = 3839  # the largest K that TensorRT's `TopK` takes


def _floor_divide(x: Any, divisor: Any) -> Any:
    """The standard translation compares booleans, which OpenCV cannot do."""
    if x.dtype.is_floating_point():
        return op.Floor(op.Div(x, divisor))
    return op.Div(op.Sub(x, op.Mod(x, divisor)), divisor)


def _top_k(x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """A large K is found in rounds, each of which hides its values from the next."""
    rounds, dim = [], dim % len(x.shape)  # OpenCV fails on these operators with a negative axis
    for start in range(0, k, TENSORRT_TOP_K):
        values, indices = op.TopK(x, [min(TENSORRT_TOP_K, k - start)], axis=dim, largest=largest)
        rounds.append((values, indices))
        worst = op.Constant(value=ir.tensor(-torch.inf if largest else torch.inf, dtype=ir.DataType.FLOAT))
        x = op.ScatterElements(x, indices, op.Expand(op.CastLike(worst, x), op.Shape(indices)), axis=dim)
    return tuple(op.Concat(*parts, axis=dim) for parts in zip(*rounds, strict=True))


# For static graphs, in which every K is a number.
STATIC_TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.floor_divide.default: _floor_divide,
    torch.ops.aten.topk.default: _top_k,
}
