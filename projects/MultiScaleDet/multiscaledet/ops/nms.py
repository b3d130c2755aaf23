"""Soft-NMS and its hard and DIoU relatives. B: images, N: candidates per image, K: boxes kept an image."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, require_choice
from .nms_cpu import METHODS, suppress_on_cpu

logger = logging.getLogger(__name__)

Kernel = Callable[..., None]  # takes the arguments of `suppress_on_cpu`, as tensors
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
        inputs = [tensor.detach().contiguous() for tensor in (boxes.float(), scores.float(), classes.long())]
        kernel = device_kernel(scores.device) if scores.shape[1] <= _GPU_CANDIDATES else None
        return self.run(kernel, *inputs)

    def run(self, kernel: Kernel | None, boxes: Tensor, scores: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """With that kernel on the tensors' device, or with None on the host."""
        shape, device = (scores.shape[0], min(self.top_k, scores.shape[1])), scores.device if kernel else "cpu"
        indices = torch.zeros(shape, dtype=torch.long, device=device)
        kept_scores = torch.full(shape, EMPTY, dtype=torch.float32, device=device)
        limits = map(float, (self.iou_threshold, self.sigma, self.min_score))
        settings: Any = (METHODS.index(self.method), self.measure == "diou", *limits)
        tensors: list[Any] = [boxes, scores, classes, indices, kept_scores]
        if kernel:
            kernel(*tensors, *settings)
        else:
            suppress_on_cpu(*(tensor.cpu().numpy() for tensor in tensors), *settings)
        return indices.to(scores.device), kept_scores.to(scores.device)


@cache
def device_kernel(device: torch.device) -> Kernel | None:
    """The Triton kernel, if it runs on this device and agrees with the host. It needs a C compiler and ptxas."""
    if device.type != "cuda":
        return None
    try:
        from .nms_gpu import suppress_on_gpu

        _require_the_hosts_results(suppress_on_gpu, device)
    except Exception as error:  # Triton and the compilers that it calls fail in many ways
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        logger.warning("NMS runs on the CPU, which is slower, because its GPU kernel did not work (%s).", cause)
        return None
    return suppress_on_gpu


def _require_the_hosts_results(kernel: Kernel, device: torch.device) -> None:
    generator = torch.Generator().manual_seed(0)
    corners, sides = (30 * torch.rand(2, 2, 40, 2, generator=generator)).unbind()
    boxes, scores = torch.cat([corners, corners + sides + 10], dim=2), torch.rand(2, 40, generator=generator)
    inputs = boxes, scores, torch.arange(80).view(2, 40) % 3
    for method, measure in zip(METHODS, ("iou", "diou", "iou"), strict=True):
        nms = Suppression(method, 0.3, top_k=20, measure=measure)
        found = nms.run(kernel, *(tensor.to(device) for tensor in inputs))
        torch.testing.assert_close(found, nms.run(None, *inputs), check_device=False, rtol=1e-4, atol=1e-5)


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

    Example:
        >>> boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 8]])
        >>> soft_nms(boxes, torch.tensor([0.9, 0.8]))
        (tensor([0, 1]), tensor([0.9000, 0.1600]))
    """
    boxes, scores = torch.as_tensor(boxes), torch.as_tensor(scores)
    classes = None if classes is None else torch.as_tensor(classes)
    if scores.dim() != 1 or boxes.shape != (len(scores), 4) or (classes is not None and classes.shape != scores.shape):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (boxes, scores, classes) if tensor is not None)
        raise InputError(f"soft_nms needs (N, 4) boxes with (N,) scores and classes, but got {shapes}")
    if not (boxes.sum(dtype=torch.float32) + scores.sum(dtype=torch.float32)).isfinite():
        raise InputError("soft_nms got a box or a score that is NaN or infinite")
    suppression = Suppression(method, iou_threshold, len(scores) if top_k is None else top_k, sigma, min_score)
    indices, kept_scores = suppression(boxes[None], scores[None], None if classes is None else classes[None])
    kept = kept_scores != EMPTY
    return indices[kept], kept_scores[kept]
