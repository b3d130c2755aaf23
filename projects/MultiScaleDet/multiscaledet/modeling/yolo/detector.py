"""The one-stage meta-architecture, for heads with an objectness."""

from typing import Any

import torch
from torch import Tensor

from ...ops.boxes import clip, take
from ...ops.nms import EMPTY
from ..batches import Detections
from ..dense.detector import DenseDetector


class YOLO(DenseDetector):
    def candidates(self, images: Tensor, sizes: Tensor) -> Detections:
        # The classes are never trained on the background, so the objectness has to choose first.
        predictions: Any = self.predict(images, sizes)[0]
        limit = 3 * max(self.candidates_per_level, 10 * self.nms.top_k)
        objectness, anchors = predictions.objectness.topk(torch.sym_min(limit, predictions.boxes.shape[1]))
        scores = (objectness.sigmoid()[..., None] * take(predictions.logits, anchors).sigmoid()).flatten(1)
        scores, slots = scores.topk(torch.sym_min(2 * limit, scores.shape[1]))
        boxes = clip(take(predictions.boxes, take(anchors, slots // self.num_classes)), sizes)
        return Detections(boxes, scores.where(scores > self.score_threshold, EMPTY), slots % self.num_classes)

    def class_parameters(self, count: int) -> dict[str, Tensor]:
        rows = torch.arange(count).repeat(self.head.shapes.shape[1])
        return {name: rows for name, _ in self.head.classify.named_parameters("head.classify")}
