"""RetinaNet (Lin et al., 2017): nine anchors per location, and the focal loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...ops.boxes import decode, encode
from ..batches import Targets
from ..layers import Predictor
from .anchors import Grid
from .head import CLASS_PRIOR, Predictions, TowerHead
from .labels import MaxIoU
from .losses import count_positives


class RetinaHead(TowerHead):
    """Anchors from 4 strides wide, in three sizes an octave and three shapes."""

    delta_weights = (1.0, 1.0)
    cell_anchors: Tensor  # (9, 4), in strides

    def __init__(self, *, num_classes: int, channels: int = 256, depth: int = 4) -> None:
        super().__init__(channels, depth, normalised=False)
        sizes = torch.tensor([4 * 2 ** (step / 3) for step in range(3)])
        tallness = torch.tensor([[0.5], [1.0], [2.0]]).sqrt()
        halves = torch.stack([1 / tallness * sizes, tallness * sizes], dim=-1).flatten(0, 1) / 2
        self.register_buffer("cell_anchors", torch.cat([-halves, halves], dim=1), persistent=False)
        self.classify = Predictor(channels, len(halves) * num_classes, 3, prior=CLASS_PRIOR)
        self.locate = Predictor(channels, len(halves) * 4, 3)

    def anchors(self, grid: Grid) -> Tensor:
        return (grid.points.repeat(1, 2)[:, None] + grid.strides[:, None] * self.cell_anchors).flatten(0, 1)

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        logits, deltas = (
            cells.unflatten(2, (len(self.cell_anchors), -1)).flatten(1, 2)
            for cells in self.run_towers(features, self.locate)
        )
        return Predictions(logits, decode(deltas, self.anchors(grid), self.delta_weights), regression=deltas)

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: MaxIoU) -> dict[str, Tensor]:
        assert predictions.regression is not None
        anchors = self.anchors(grid)
        labels = assigner(anchors[None], grid.in_image().repeat_interleave(len(self.cell_anchors), dim=1), targets)
        errors = (encode(labels.boxes(targets), anchors, self.delta_weights) - predictions.regression).abs().sum(-1)
        count = count_positives(labels.positive)
        return {
            "loss_cls": labels.focal_loss(predictions.logits, targets) / count,
            "loss_box": (errors * labels.positive).sum() / count,
        }
