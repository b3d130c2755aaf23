"""Suppression on a GPU: one launch for the batch, one program an image, and no return to the host."""

import triton
import triton.language as tl
from torch import Tensor

from ..hardware import using


# Left to itself, Triton would compile again for counts that are 1 or a multiple of 16.
@triton.jit(do_not_specialize=["count", "top_k"])
def _suppress(  # type: ignore[no-untyped-def]  # Triton reads annotations as types of its own
    boxes,
    scores,
    classes,
    kept_indices,
    kept_scores,
    count,
    top_k,
    threshold,
    sigma,
    floor,
    METHOD: tl.constexpr,
    DIOU: tl.constexpr,
    BLOCK: tl.constexpr,
):
    image = tl.program_id(0)
    slots = tl.arange(0, BLOCK)
    present = slots < count
    rows = image * count + slots
    x1, y1 = tl.load(boxes + 4 * rows, present, 0.0), tl.load(boxes + 4 * rows + 1, present, 0.0)
    x2, y2 = tl.load(boxes + 4 * rows + 2, present, 0.0), tl.load(boxes + 4 * rows + 3, present, 0.0)
    label = tl.load(classes + rows, present, 0).to(tl.int32)
    current = tl.load(scores + rows, present, -1.0)
    kept = 0
    while kept < top_k:
        current = tl.where(current >= floor, current, -1.0)
        score, best = tl.max(current, 0, return_indices=True, return_indices_tie_break_left=True)
        tl.store(kept_indices + image * top_k + kept, best.to(tl.int64), score >= 0)
        tl.store(kept_scores + image * top_k + kept, score, score >= 0)
        row = image * count + best
        left, top = tl.load(boxes + 4 * row), tl.load(boxes + 4 * row + 1)
        right, bottom = tl.load(boxes + 4 * row + 2), tl.load(boxes + 4 * row + 3)
        width = tl.maximum(tl.minimum(x2, right) - tl.maximum(x1, left), 0.0)
        shared = width * tl.maximum(tl.minimum(y2, bottom) - tl.maximum(y1, top), 0.0)
        overlap = shared / tl.maximum((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared, 1e-9)
        if DIOU:
            dx, dy = (x1 + x2 - left - right) / 2, (y1 + y2 - top - bottom) / 2
            across, down = tl.maximum(x2, right) - tl.minimum(x1, left), tl.maximum(y2, bottom) - tl.minimum(y1, top)
            overlap = tl.maximum(overlap - (dx * dx + dy * dy) / tl.maximum(across * across + down * down, 1e-9), 0.0)
        if METHOD == 0:
            lowered = tl.where(overlap > threshold, -1.0, current)
        elif METHOD == 1:
            lowered = tl.where(overlap >= threshold, current * (1 - overlap), current)
        else:
            lowered = current * tl.exp(-overlap * overlap / sigma)
        current = tl.where((label == tl.load(classes + row).to(tl.int32)) & (current >= 0), lowered, current)
        current = tl.where(slots == best, -1.0, current)
        kept += 1


def suppress_on_gpu(
    boxes: Tensor, scores: Tensor, classes: Tensor, kept_indices: Tensor, kept_scores: Tensor, *settings: float
) -> None:
    """Takes the arguments of `suppress_on_cpu`."""
    method, use_diou, *limits = settings
    images, count = scores.shape
    if kept_indices.numel():
        block = max(triton.next_power_of_2(count), 1024)
        tensors = (boxes, scores, classes, kept_indices, kept_scores)
        with using(scores.device):  # Triton launches on the current device, whichever holds the tensors
            _suppress[(images,)](*tensors, count, kept_indices.shape[1], *limits, method, use_diou, block, num_warps=16)
