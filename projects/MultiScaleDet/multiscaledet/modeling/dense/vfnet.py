"""VarifocalNet (Zhang et al., 2021): features at nine points of a first box refine it and score its IoU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops.boxes import giou, iou, take
from ..batches import Targets
from ..layers import ConvNormReLU, Predictor
from .anchors import Grid, boxes_around
from .assigners import ATSS
from .head import CLASS_PRIOR, Predictions, TowerHead, assign_squares
from .layers import ConvAtPoints, bounded_exp, scale_gradient
from .losses import class_logits, class_loss, cross_entropy, process_share, weighted_mean

_UNIT = 8  # strides: the scale of the first box, and the width of an anchor


def _star(distances: Tensor) -> Tensor:
    """(..., 4) distances to the edges -> (..., 9, 2) y and x: the corners, the location, and its feet on the edges."""
    left, top, right, bottom = distances.unbind(-1)
    zero = torch.zeros_like(left)
    return torch.stack([torch.stack([y, x], -1) for y in (-top, zero, bottom) for x in (-left, zero, right)], -2)


class VFNetHead(TowerHead):
    def __init__(self, *, num_classes: int, channels: int = 256, depth: int = 3, levels: int = 5) -> None:
        super().__init__(channels, depth, normalised=True)
        self.before_locate = ConvNormReLU(channels, channels, 3)
        nn.init.normal_(self.before_locate.conv.weight, std=0.01)
        self.before_classify, self.before_refine = ConvAtPoints(channels), ConvAtPoints(channels)
        self.classify = Predictor(channels, num_classes, 3, prior=CLASS_PRIOR)
        self.locate, self.refine = Predictor(channels, 4, 3), Predictor(channels, 4, 3)
        self.scales, self.refine_scales = nn.Parameter(torch.ones(levels)), nn.Parameter(torch.ones(levels))

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        levels = []
        for x, scale, refine_scale in zip(features, self.scales, self.refine_scales, strict=True):
            shapes = self.box_tower(x)
            first = _UNIT * bounded_exp(self.locate(self.before_locate(shapes)) * scale)  # in strides
            star = _star(scale_gradient(first, 0.1))
            refined = first.detach() * bounded_exp(self.refine(self.before_refine(shapes, star)) * refine_scale)
            levels.append((self.classify(self.before_classify(self.class_tower(x), star)), refined, first))
        logits, *distances = (torch.cat(field, dim=1) for field in zip(*levels, strict=True))
        boxes, first_boxes = (boxes_around(grid.points, stage * grid.strides) for stage in distances)
        return Predictions(logits, boxes, regression=first_boxes)

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: ATSS) -> dict[str, Tensor]:
        logits, boxes, _, first_boxes = predictions
        assert first_boxes is not None
        indices, positive, _, counted = assign_squares(assigner, _UNIT, predictions, grid, targets)
        gt_boxes = targets.boxes[:, :, None]

        def box_loss(stage: Tensor) -> tuple[Tensor, Tensor]:
            overlap = iou(take(stage.detach(), indices), gt_boxes).clamp(min=1e-6) * positive
            return weighted_mean(1 - giou(take(stage, indices), gt_boxes), overlap), overlap

        first_loss, _ = box_loss(first_boxes)
        refined_loss, overlap = box_loss(boxes)
        own_logits = class_logits(logits, indices, targets.classes[..., None])
        counted = counted | ~grid.in_image()  # it learns a batch's padding as background
        varifocal = class_loss(
            logits, counted, own_logits, positive, overlap * cross_entropy(own_logits, overlap), 0.75
        )
        return {
            "loss_cls": varifocal / process_share(positive.sum()),
            "loss_first_box": 1.5 * first_loss,
            "loss_box": 2 * refined_loss,
        }
