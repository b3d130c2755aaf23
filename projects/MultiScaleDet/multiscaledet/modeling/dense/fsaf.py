"""FSAF (Zhu et al., 2019), the anchor-free branch alone: each object learns on the level where its loss is least.

B: images, G: objects per image, A: locations over all levels, C: classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...ops.boxes import centers, edge_distances, sides, take
from ..batches import Targets
from ..layers import Predictor
from .anchors import Grid, boxes_around
from .head import CLASS_PRIOR, Predictions, TowerHead
from .labels import Labels, in_runs, smallest_object
from .losses import background_loss, log_iou_loss, process_share

_ALPHA = 0.25
_UNIT = 4  # strides


@dataclass
class CenterRegion:
    """An object claims a location inside it if over `least_share` of that lies in the box shrunk to `core`."""

    core: float = 0.2
    least_share: float = 0.01

    def __call__(self, grid: Grid, targets: Targets, num_classes: int) -> tuple[Labels, Tensor]:
        """Also (B, A, C): the classes of objects whose core touches a location that is not theirs. They get no loss."""
        squares, in_image = grid.squares(1), grid.in_image()

        def in_core(boxes: Tensor) -> Tensor:
            middle, half = centers(boxes), sides(boxes) / 2 * self.core
            shared = torch.minimum(squares[:, 2:], middle + half) - torch.maximum(squares[:, :2], middle - half)
            return shared.clamp(min=0).prod(-1) / grid.strides[:, 0].square() > self.least_share

        def claims(boxes: Tensor) -> Tensor:
            return in_core(boxes) & (edge_distances(grid.points, boxes).amin(-1) > 0) & in_image[:, None]

        objects, positive, _ = smallest_object(targets, claims)
        cores = squares.new_zeros(*positive.shape, num_classes)
        for run in in_runs(targets):
            touched = in_core(run.boxes).mT.float()
            cores.scatter_add_(2, run.classes.clamp(min=0).mT.expand_as(touched), touched)
        own_class = take(targets.classes, objects).clamp(min=0)[..., None]
        ignored = cores.scatter_add_(2, own_class, -positive[..., None].float()) > 0
        return Labels(objects, positive & ~ignored.gather(2, own_class)[..., 0], in_image), ignored


def _on_best_level(losses: Tensor, labels: Labels, grid: Grid, object_count: int) -> Tensor:
    """(B, A): the positives on the level where their object's mean loss is least."""
    levels = grid.per_level(range(len(grid.levels)))[:, 0].long()
    slots, empty = (
        labels.objects * len(grid.levels) + levels,
        losses.new_zeros(len(losses), object_count * len(grid.levels)),
    )
    totals, counts = (empty.scatter_add(1, slots, (x * labels.positive).to(empty)) for x in (losses, 1))
    means = (totals / counts).where(counts > 0, torch.inf).unflatten(1, (object_count, -1))
    return labels.positive & (take(means.argmin(2), labels.objects) == levels)


class FSAFHead(TowerHead):
    def __init__(self, *, num_classes: int, channels: int = 256, depth: int = 4) -> None:
        super().__init__(channels, depth, normalised=False)
        self.classify = Predictor(channels, num_classes, 3, prior=CLASS_PRIOR)
        self.locate = Predictor(channels, 4, 3, prior=0.25)  # left, top, right, bottom

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        logits, distances = self.run_towers(features, self.locate)
        distances = distances.clamp(min=1e-4 if self.training else 0)  # the loss needs a box with an area
        return Predictions(logits, boxes_around(grid.points, distances * _UNIT * grid.strides))

    def losses(
        self, predictions: Predictions, grid: Grid, targets: Targets, assigner: CenterRegion
    ) -> dict[str, Tensor]:
        labels, ignored = assigner(grid, targets, predictions.logits.shape[2])
        own_logits = labels.own_logits(predictions.logits, targets)
        other_classes = (background_loss(predictions.logits) * ~ignored).sum(2)
        other_classes = (1 - _ALPHA) * (other_classes - background_loss(own_logits) * labels.positive)
        own_class = _ALPHA * background_loss(-own_logits)
        box_loss = log_iou_loss(predictions.boxes, labels.boxes(targets))
        chosen = _on_best_level((other_classes + own_class + box_loss).detach(), labels, grid, targets.boxes.shape[1])
        count = process_share(chosen.sum())
        return {
            "loss_cls": (other_classes * labels.counted + own_class * chosen).sum() / count,
            "loss_box": (box_loss * chosen).sum() / count,
        }
