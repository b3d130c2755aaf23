"""FoveaBox (Kong et al., 2020): the locations in an object's middle predict its edges, on each level that suits it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...ops.boxes import centers, clip, edge_distances, sides
from ..batches import Targets
from ..layers import Predictor
from .anchors import Grid, boxes_around
from .head import CLASS_PRIOR, Predictions, TowerHead
from .labels import Labels, smallest_object
from .layers import bounded_exp
from .losses import process_share, smooth_l1

_UNIT = 2  # strides


@dataclass
class Fovea:
    """The fovea is the box shrunk to `shrink`. A level takes objects whose root area is within its pair of `sizes`."""

    shrink: float = 0.4
    sizes: Sequence[Sequence[float]] = ((1, 64), (32, 128), (64, 256), (128, 512), (256, 2048))

    def __call__(self, grid: Grid, targets: Targets) -> Labels:
        least, most = (grid.per_level(bounds)[:, 0] for bounds in zip(*self.sizes, strict=True))
        points = grid.centers()
        heights, widths, _ = zip(*grid.levels, strict=True)
        first, last = (
            grid.points == 0,
            grid.points == grid.strides * (torch.cat([grid.per_level(widths), grid.per_level(heights)], dim=1) - 1),
        )

        def covers(boxes: Tensor) -> Tensor:
            middle, half, size = centers(boxes), sides(boxes) / 2 * self.shrink, sides(boxes).prod(-1).sqrt()
            # A fovea that lies past the outermost centres of a level falls to those locations.
            inside = ((points >= middle - half) | last) & ((points <= middle + half) | first)
            return inside.all(-1) & (size >= least) & (size <= most)

        return smallest_object(targets, covers)


class FoveaHead(TowerHead):
    def __init__(self, *, num_classes: int, channels: int = 256, depth: int = 4) -> None:
        super().__init__(channels, depth, normalised=False)
        self.classify = Predictor(channels, num_classes, 3, prior=CLASS_PRIOR)
        self.locate = Predictor(channels, 4, 3)

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        logits, log_distances = self.run_towers(features, self.locate)
        boxes = boxes_around(grid.centers(), bounded_exp(log_distances) * _UNIT * grid.strides)
        # Its boxes end at the last pixel's index, one short of the other detectors'.
        return Predictions(logits, clip(boxes, grid.image_sizes - 1), regression=log_distances)

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: Fovea) -> dict[str, Tensor]:
        assert predictions.regression is not None
        labels = assigner(grid, targets)
        distances = edge_distances(grid.centers(), labels.boxes(targets)) / (_UNIT * grid.strides)
        errors = smooth_l1(predictions.regression, distances.clamp(1 / 16, 16).log())
        count = labels.positive.sum()
        class_loss = labels.focal_loss(predictions.logits, targets, alpha=0.4, gamma=1.5)
        return {
            "loss_cls": class_loss / process_share(count + len(errors)),
            "loss_box": (errors * labels.positive).sum() / process_share(count),
        }
