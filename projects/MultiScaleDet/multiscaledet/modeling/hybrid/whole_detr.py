"""DETR with its own classifier, for detecting with its published weights. It is not trained here."""

import torch
from torch import Tensor, nn

from ...ops.boxes import clip
from ...ops.nms import Suppression
from ..base import BaseDetector
from ..batches import Detections
from ..trunk import Trunk
from .detr import DETR, WIDTH, Queries


class WholeDetr(BaseDetector):
    """Each query gives one box, with its likeliest class. The classifier's last row means "no object".

    `unused_rows` more rows come before that one. They stand for no class, but take part in the softmax.
    """

    def __init__(self, *, num_classes: int, unused_rows: int = 0) -> None:
        keep_all = Suppression("hard", iou_threshold=1.0)  # DETR learns to give each object one box
        super().__init__(backbone=Trunk(name=DETR, strides=[32]), num_classes=num_classes, nms=keep_all)
        self.queries = Queries()
        self.classify = nn.Linear(WIDTH, num_classes + unused_rows + 1)

    def candidates(self, images: Tensor, sizes: Tensor) -> Detections:
        _, vectors, boxes = self.queries(self.backbone(images)["stride32"], sizes)
        with torch.autocast(images.device.type, enabled=False):  # scores in half precision would tie
            scores, classes = self.classify(vectors.float()).softmax(2)[..., : self.num_classes].max(2)
        return Detections(clip(boxes, sizes), scores, classes)
