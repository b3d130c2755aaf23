"""`Suppression` as an ONNX loop: ONNX's own operator is hard NMS only. N: candidates, K: boxes kept."""

# ONNX Script reads the loop as a language of its own.
# mypy: ignore-errors

from typing import Any

import torch
from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op
from torch import Tensor

from ..ops.nms import EMPTY, Suppression

OPSET = op.version


@script(default_opset=op)
def _suppress(
    boxes: FLOAT,
    scores: FLOAT,
    classes: INT64,
    top_k: int,
    hard: bool,
    gaussian: bool,
    use_diou: bool,
    threshold: float,
    sigma: float,
    min_score: float,
) -> tuple[INT64, FLOAT]:
    # Most candidates are empty, and stay out of the loop. The first always enters, so that there is one.
    numbers = op.Range(0, op.Size(scores), 1)
    entering = op.Compress(numbers, op.Or(scores >= min_score, numbers == 0))
    low, high = op.Split(op.Transpose(op.Gather(boxes, entering)), num_outputs=2)  # (2, N): rows vectorise
    areas = op.ReduceProd(high - low, [0], keepdims=0)
    current, labels = op.Gather(scores, entering), op.Gather(classes, entering)
    empty = op.Constant(value_floats=[EMPTY])
    length = op.Unsqueeze(op.Constant(value_int=top_k), [0])
    kept, kept_scores = op.Expand(op.Constant(value_int=0), length), op.Expand(empty, length)
    for slot in range(top_k):
        best = op.ArgMax(current)
        score = op.Gather(current, best)
        kept = op.ScatterElements(kept, op.Unsqueeze(slot, [0]), best)
        kept_scores = op.ScatterElements(kept_scores, op.Unsqueeze(slot, [0]), score)
        best_low, best_high = op.Gather(low, best, axis=1), op.Gather(high, best, axis=1)
        inner = op.Relu(op.Min(high, best_high) - op.Max(low, best_low))
        shared = op.Gather(inner, 0) * op.Gather(inner, 1)
        overlaps = shared / op.Max(areas + op.Gather(areas, best) - shared, 1e-9)
        if use_diou:
            distance = op.ReduceSumSquare((low + high - best_low - best_high) / 2.0, [0], keepdims=0)
            diagonal = op.ReduceSumSquare(op.Max(high, best_high) - op.Min(low, best_low), [0], keepdims=0)
            overlaps = op.Relu(overlaps - distance / op.Max(diagonal, 1e-9))
        overlaps = overlaps * op.Cast(labels == op.Gather(labels, best), to=FLOAT.dtype)
        if hard:
            current = op.Where(overlaps > threshold, empty, current)
        elif gaussian:
            current = op.Where(current < 0.0, empty, current * op.Exp(-overlaps * overlaps / sigma))
        else:
            current = op.Where(op.And(overlaps >= threshold, current >= 0.0), current * (1.0 - overlaps), current)
        current = op.ScatterElements(current, best, empty)
        exhausted = op.Squeeze(score < min_score, [0])
        if exhausted:
            break
    return op.Gather(entering, kept), op.Where(kept_scores >= min_score, kept_scores, empty)


# What PyTorch traces in the loop's place. It is never run.
_LIBRARY = torch.library.Library("multiscaledet", "FRAGMENT")
_LIBRARY.define(
    "suppress(Tensor boxes, Tensor scores, Tensor classes, int top_k, bool hard, bool gaussian, bool use_diou, "
    "float threshold, float sigma, float min_score) -> (Tensor, Tensor)"
)
_LIBRARY.impl("suppress", lambda _, scores, classes, k, *__: (classes.new_empty(k), scores.new_empty(k)), "Meta")
TRANSLATIONS: dict[Any, Any] = {torch.ops.multiscaledet.suppress.default: _suppress}


class OnnxSuppression(Suppression):
    """Takes a `Suppression`'s place in a model that is exported. The batch is one image, and K is always `top_k`."""

    def __call__(self, boxes: Tensor, scores: Tensor, classes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        assert classes is not None  # `Detections.suppress` gives them
        kinds = (self.method == "hard", self.method == "gaussian", self.measure == "diou")
        limits = (float(self.iou_threshold), float(self.sigma), float(self.min_score))
        indices, kept = torch.ops.multiscaledet.suppress(boxes[0], scores[0], classes[0], self.top_k, *kinds, *limits)
        return indices[None], kept[None]
