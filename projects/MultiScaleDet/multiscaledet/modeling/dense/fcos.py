"""FCOS (Tian et al., 2019): every location inside an object predicts its four edges, and its own centerness."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...ops.boxes import edge_distances
from ..batches import Targets
from ..layers import Predictor
from .anchors import Grid, boxes_around
from .assigners import centerness
from .head import CLASS_PRIOR, Predictions, TowerHead
from .labels import Labels, smallest_object
from .layers import bounded_exp
from .losses import cross_entropy, log_iou_loss, process_share, weighted_mean


@dataclass
class EdgeRanges:
    """A location learns an object around it if the object's farthest edge is within its level's pair of `limits`."""

    limits: Sequence[float] = (64, 128, 256, 512)

    def __call__(self, grid: Grid, targets: Targets) -> Labels:
        least, most = grid.per_level([0, *self.limits])[:, 0], grid.per_level([*self.limits, torch.inf])[:, 0]

        def covers(boxes: Tensor) -> Tensor:
            nearest, farthest = edge_distances(grid.centers(), boxes).aminmax(dim=-1)
            return (nearest > 0) & (farthest >= least) & (farthest <= most)

        return smallest_object(targets, covers)


class FCOSHead(TowerHead):
    def __init__(self, *, num_classes: int, channels: int = 256, depth: int = 4, levels: int = 5) -> None:
        super().__init__(channels, depth, normalised=True)
        self.classify = Predictor(channels, num_classes, 3, prior=CLASS_PRIOR)
        self.centerness = Predictor(channels, 1, 3)  # on the class tower, as in the paper's first version
        self.locate = Predictor(channels, 4, 3)
        self.scales = nn.Parameter(torch.ones(levels))

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        levels = [
            (self.classify(y := self.class_tower(x)), self.centerness(y), self.locate(self.box_tower(x)))
            for x in features
        ]
        logits, quality, located = (torch.cat(field, dim=1) for field in zip(*levels, strict=True))
        distances = bounded_exp(located * grid.per_level(self.scales))
        return Predictions(logits, boxes_around(grid.centers(), distances), quality[..., 0])

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: EdgeRanges) -> dict[str, Tensor]:
        assert predictions.quality is not None
        labels = assigner(grid, targets)
        gt_boxes, count = labels.boxes(targets), process_share(labels.positive.sum())
        quality = centerness(grid.centers(), gt_boxes).where(labels.positive, 0)
        return {
            "loss_cls": labels.focal_loss(predictions.logits, targets) / count,
            "loss_box": weighted_mean(log_iou_loss(predictions.boxes, gt_boxes), quality),
            "loss_quality": (cross_entropy(predictions.quality, quality) * labels.positive).sum() / count,
        }
