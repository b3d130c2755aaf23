"""The YOLO heads: a 1x1 convolution on each level gives each anchor's box, objectness and classes.

B: images, A: anchors over all levels, C: classes, G: objects per image, L: levels, K: candidates per object on a level.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.boxes import diou, iou, sides, take
from ..batches import Targets
from ..dense.anchors import Grid
from ..dense.losses import process_share
from ..layers import Predictor

_SHAPES = 3  # anchors per location
_CELLS_AT_640 = (80**2, 40**2, 20**2)
_OBJECTS_AT_640 = 8  # what the objectness expects before training
_OBJECTS_AT_ONCE = 32


class Predictions(NamedTuple):
    logits: Tensor  # (B, A, C), given that there is an object
    boxes: Tensor  # (B, A, 4)
    objectness: Tensor  # (B, A) logits


class Positives(NamedTuple):
    """(B, G, L, K) each; the last two are 0 where a candidate is not `positive`."""

    anchors: Tensor
    positive: Tensor
    ciou: Tensor
    class_loss: Tensor  # summed over the classes


def ciou(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """DIoU less a penalty for another aspect ratio, which counts for more as the overlap grows."""
    slopes = [width / (height + 1e-7) for width, height in (sides(boxes).unbind(-1), sides(gt_boxes).unbind(-1))]
    mismatch = (2 / math.pi * (slopes[0].atan() - slopes[1].atan())).square()
    weight = mismatch / (1 - iou(boxes, gt_boxes) + mismatch + 1e-7)
    return diou(boxes, gt_boxes) - weight.detach() * mismatch


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


class YOLOHead(nn.Module):
    """`anchors` are nine [width, height] in pixels, three for each level."""

    shapes: Tensor
    widening: int  # of the neck's stride-8 output, over `channels`
    reach: tuple[float, ...]  # on each level, the side of the square in which a location can put a centre, in locations

    def __init__(self, *, num_classes: int, anchors: Sequence[Sequence[float]], channels: int = 128) -> None:
        super().__init__()
        self.register_buffer("shapes", torch.tensor(anchors).float().view(3, _SHAPES, 2), persistent=False)
        widths = [self.widening * channels << level for level in range(3)]
        prior = -math.log(max(num_classes - 1, 0.01))  # the classes start equally likely
        self.classify = nn.ModuleList(Predictor(width, _SHAPES * num_classes, 1, prior) for width in widths)
        self.locate = nn.ModuleList(Predictor(width, _SHAPES * 5, 1) for width in widths)  # box and objectness
        for layer, cells in zip(self.locate, _CELLS_AT_640, strict=True):
            nn.init.constant_(layer.get_parameter("bias")[4::5], math.log(_OBJECTS_AT_640 / cells))

    def growth(self, outputs: Tensor) -> Tensor:
        """The factor from an anchor's side to its box's."""
        raise NotImplementedError

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        logits, boxes, objectness = [], [], []
        for level, (x, middles) in enumerate(zip(features, grid.centers().split(grid.counts), strict=True)):
            located = self.locate[level](x).unflatten(2, (_SHAPES, 5))
            center = middles[:, None] + (located[..., :2].sigmoid() - 0.5) * self.reach[level] * grid.levels[level][2]
            half = self.growth(located[..., 2:4]) * self.shapes[level] / 2
            logits.append(self.classify[level](x).unflatten(2, (_SHAPES, -1)))
            boxes.append(torch.cat([center - half, center + half], dim=3))
            objectness.append(located[..., 4])
        return Predictions(*(torch.cat(field, dim=1).flatten(1, 2) for field in (logits, boxes, objectness)))

    def positives(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: Any) -> Positives:
        anchors, positive = assigner(grid, self.shapes, targets)
        logits = take(predictions.logits, anchors)
        own_class = targets.classes[..., None, None, None] == torch.arange(logits.shape[4], device=logits.device)
        class_loss = _cross_entropy(logits, own_class.float().expand_as(logits)).sum(4)
        overlap = ciou(take(predictions.boxes, anchors), targets.boxes[:, :, None, None])
        return Positives(anchors, positive, overlap * positive, class_loss * positive)


def _at_anchors(values: Tensor, anchors: Tensor, like: Tensor) -> Tensor:
    """(B, G, L, K) -> (B, A): the largest of each anchor's values and 0."""
    return torch.zeros_like(like).scatter_reduce(1, anchors.flatten(1), values.flatten(1), "amax")


class V4Head(YOLOHead):
    """Its losses are sums over an image. A negative whose box has IoU above 0.7 with an object gets none."""

    widening = 2
    reach = (1.2, 1.1, 1.05)

    def growth(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(max=8).exp()

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: Any) -> dict[str, Tensor]:
        anchors, positive, overlap, class_loss = self.positives(predictions, grid, targets, assigner)
        has_object = _at_anchors(positive.float(), anchors, predictions.objectness)
        ignored = torch.zeros_like(has_object, dtype=torch.bool)
        for gt_boxes in targets.boxes.split(_OBJECTS_AT_ONCE, dim=1):
            ignored |= iou(predictions.boxes.detach()[:, None], gt_boxes[:, :, None]).amax(1) > 0.7
        totals = {
            "loss_cls": class_loss,
            "loss_box": (1 - overlap) * positive,
            "loss_objectness": _cross_entropy(predictions.objectness, has_object) * ((has_object > 0) | ~ignored),
        }
        return {name: loss.sum() / len(anchors) for name, loss in totals.items()}


class V5Head(YOLOHead):
    """Its losses are means over each level, summed. The objectness learns the box's CIoU."""

    widening = 1
    reach = (2.0, 2.0, 2.0)

    def growth(self, outputs: Tensor) -> Tensor:
        return (2 * outputs.sigmoid()).square()

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: Any) -> dict[str, Tensor]:
        anchors, positive, overlap, class_loss = self.positives(predictions, grid, targets, assigner)
        counts = process_share(positive.sum((0, 1, 3)))[:, None]
        quality = _at_anchors(overlap.detach(), anchors, predictions.objectness)
        # The published rule for other sizes and counts divides by the locations of a 640 x 640 image and by 80 classes.
        balance = grid.per_level([gain / cells for gain, cells in zip((4.0, 1.0, 0.4), _CELLS_AT_640, strict=True)])
        objectness_loss = _cross_entropy(predictions.objectness, quality).unflatten(1, (-1, _SHAPES)) * balance
        totals = {
            "loss_cls": 0.5 / 80 * class_loss / counts,
            "loss_box": 0.05 * (1 - overlap) * positive / counts,
            "loss_objectness": objectness_loss / (_SHAPES * len(anchors)),
        }
        # YOLOv5 multiplies its loss by the batch size, 64. For other sizes the optimizer scales the rate instead.
        return {name: 64 * loss.sum() for name, loss in totals.items()}
