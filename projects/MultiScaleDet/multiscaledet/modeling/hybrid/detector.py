"""The hybrid meta-architecture: pretrained layers, which may stay frozen, under a light head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import require_choice
from ...ops.boxes import clip, take
from ...ops.convolution import compute_dtype
from ...ops.nms import EMPTY, Suppression
from ..base import BaseDetector
from ..batches import Detections, Targets
from ..trunk import Trunk
from .detr import DETR, WIDTH, Queries
from .head import Encoded, HybridHead

_STRIDES = (4, 8, 16, 32)


class _Backbone(Trunk):
    @property
    def size_divisibility(self) -> int:
        return _STRIDES[-1]


class HybridDetector(BaseDetector):
    """Predicts at each location from `finest_stride` to 32 and, if `trunk` is DETR's, from each of its queries.

    With `frozen`, only the head trains, and an input may bring its `encode_inputs` result as "encoded".
    """

    def __init__(
        self,
        *,
        trunk: str,
        num_classes: int,
        nms: Suppression,
        finest_stride: int = 8,
        channels: int = 64,
        depth: int = 1,
        frozen: bool = False,
        score_threshold: float = 0.001,
    ) -> None:
        require_choice("model.finest_stride", finest_stride, _STRIDES)
        backbone = _Backbone(name=trunk, strides=[stride for stride in _STRIDES if stride >= finest_stride])
        super().__init__(backbone=backbone, num_classes=num_classes, nms=nms)
        self.frozen, self.score_threshold = frozen, score_threshold
        self.queries = Queries() if trunk == DETR else None
        if frozen:
            self.requires_grad_(False)
        self.widths = {shape.stride: shape.channels for shape in backbone.output_shape().values()}
        if self.queries:
            self.widths[_STRIDES[-1]] = WIDTH
        self.head = HybridHead(self.widths, num_classes, channels, depth, self.queries is not None)

    def encode(self, images: Tensor, sizes: Tensor) -> Encoded:
        maps = list(self.backbone(images).values())
        if self.queries is None:
            return Encoded(maps, sizes)
        top, *queries = self.queries(maps[-1], sizes)
        return Encoded([*maps[:-1], top], sizes, *queries)

    def encode_inputs(self, inputs: Sequence[dict[str, Any]]) -> list[Encoded]:
        """One for each image, as a batch of one. Maps are rounded to bf16, so twice as many can be kept."""
        # On a CPU, one image at a time stays in the cache.
        parts = [[item] for item in inputs] if self.device.type == "cpu" else [list(inputs)]
        encodings = []
        for maps, *rest in (self.encode(*self.stack_images(part)) for part in parts):
            for rows in (slice(row, row + 1) for row in range(len(maps[0]))):
                others: list[Any] = [None if x is None else x[rows].clone() for x in rest]  # type: ignore[attr-defined]
                encodings.append(Encoded([x[rows].to(torch.bfloat16, copy=True) for x in maps], *others))
        return encodings

    def batch_losses(self, inputs: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        if "encoded" not in inputs[0]:
            return super().batch_losses(inputs)
        maps, *rest = zip(*(item["encoded"] for item in inputs), strict=True)
        joined: list[Any] = [None if rows[0] is None else torch.cat(rows) for rows in rest]
        dtype = compute_dtype(self.pixel_mean)
        with torch.autocast(self.device.type, enabled=False):  # which in fp16 refuses to join bf16 tensors
            encoded = Encoded([torch.cat(level).to(dtype) for level in zip(*maps, strict=True)], *joined)
        targets = Targets.from_instances([item["instances"] for item in inputs], self.device)
        return self.head.losses(encoded, targets)

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        return self.head.losses(self.encode(images, sizes), targets)

    def candidates(self, images: Tensor, sizes: Tensor) -> Detections:
        (logits, boxes, *_), _ = self.head(self.encode(images, sizes))
        limit = torch.sym_min(10 * self.nms.top_k, logits.shape[1] * self.num_classes)  # about ten fire for an object
        best, slots = logits.flatten(1).topk(limit)
        scores = best.sigmoid()
        scores = scores.where(scores > self.score_threshold, EMPTY)
        return Detections(clip(take(boxes, slots // self.num_classes), sizes), scores, slots % self.num_classes)

    def class_parameters(self, count: int) -> dict[str, Tensor]:
        return {name: torch.arange(count) for name, _ in self.named_parameters() if "classify." in name}
