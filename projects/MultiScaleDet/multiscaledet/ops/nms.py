"""Soft-NMS and its hard and DIoU relatives. B: images, N: candidates an image, K: boxes kept an image."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, require_choice
from .nms_cpu import METHODS, suppress_on_cpu

EMPTY = -1.0  # the score of a slot that holds no box
_GPU_CANDIDATES = 16384  # as many as one GPU program holds


@dataclass(frozen=True)
class Suppression:
    """Keeps the best box, lowers the scores of its class's boxes that overlap it, and repeats.

    `linear` multiplies a score by 1 - overlap from `iou_threshold` up, `gaussian` by exp(-overlap^2 / sigma), and
    `hard` drops it above `iou_threshold`. A box whose score is below `min_score` is dropped. Of equal scores the
    earlier box wins. The overlap is IoU, or DIoU with `measure="diou"`.
    """

    method: str = "hard"
    iou_threshold: float = 0.5
    top_k: int = 100
    sigma: float = 0.5
    min_score: float = 0.001
    measure: str = "iou"

    def __post_init__(self) -> None:
        require_choice("the NMS method", self.method, METHODS)
        require_choice("the NMS measure", self.measure, ("iou", "diou"))
        if not (0 <= self.iou_threshold <= 1 and self.sigma > 0 and self.min_score >= 0 and self.top_k >= 0):
            raise InputError(f"NMS needs iou_threshold in 0..1, sigma > 0, min_score >= 0 and top_k >= 0: {self}")

    def __call__(self, boxes: Tensor, scores: Tensor, classes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(B, N, 4), (B, N), (B, N) -> indices and scores, (B, K), best first. Spare slots have the score EMPTY."""
        if classes is None:
            classes = torch.zeros_like(scores, dtype=torch.long)
        arrays = [tensor.detach().contiguous() for tensor in (boxes.float(), scores.float(), classes.long())]
        shape = (scores.shape[0], min(self.top_k, scores.shape[1]))
        limits = map(float, (self.iou_threshold, self.sigma, self.min_score))
        settings: Any = (METHODS.index(self.method), self.measure == "diou", *limits)
        on_gpu = scores.is_cuda and scores.shape[1] <= _GPU_CANDIDATES and find_spec("triton") is not None
        device = scores.device if on_gpu else "cpu"
        indices = torch.zeros(shape, dtype=torch.long, device=device)
        kept_scores = torch.full(shape, EMPTY, dtype=torch.float32, device=device)
        tensors: list[Any] = [*arrays, indices, kept_scores]
        if on_gpu:
            from .nms_gpu import suppress_on_gpu

            suppress_on_gpu(*tensors, *settings)
        else:
            suppress_on_cpu(*(tensor.cpu().numpy() for tensor in tensors), *settings)
        return indices.to(scores.device), kept_scores.to(scores.device)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    iou_threshold: float = 0.5,
    method: str = "linear",
    sigma: float = 0.5,
    min_score: float = 0.001,
    top_k: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Soft-NMS on one image's (N, 4) boxes: the indices kept and their lowered scores, best first.

    `method` is "linear", "gaussian" or "hard". Boxes of different `classes` leave each other alone.
    """
    boxes, scores = torch.as_tensor(boxes), torch.as_tensor(scores)
    classes = None if classes is None else torch.as_tensor(classes)
    if scores.dim() != 1 or boxes.shape != (len(scores), 4) or (classes is not None and classes.shape != scores.shape):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (boxes, scores, classes) if tensor is not None)
        raise InputError(f"soft_nms needs (N, 4) boxes with (N,) scores and classes, but got {shapes}")
    if not (boxes.sum(dtype=torch.float64) + scores.sum(dtype=torch.float64)).isfinite():
        raise InputError("soft_nms got a box or a score that is NaN or infinite")
    suppression = Suppression(method, iou_threshold, len(scores) if top_k is None else top_k, sigma, min_score)
    indices, kept_scores = suppression(boxes[None], scores[None], None if classes is None else classes[None])
    kept = kept_scores != EMPTY
    return indices[kept], kept_scores[kept]
