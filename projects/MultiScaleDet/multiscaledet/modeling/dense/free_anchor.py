"""FreeAnchor (Zhang et al., 2019): RetinaNet's network, which learns which anchor of an object's bag to use.

B: images, G: objects per image, A: anchors, K: anchors a bag, C: classes.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...ops.boxes import encode, iou, take
from ..batches import Targets
from .anchors import Grid
from .head import Predictions
from .labels import in_runs
from .losses import class_logits, process_share, smooth_l1
from .retinanet import RetinaHead

_TINY = 1e-12


@dataclass
class AnchorBags:
    """An object's bag is the `size` anchors that overlap it most."""

    size: int = 50
    box_threshold: float = 0.6

    def __call__(self, anchors: Tensor, targets: Targets) -> Tensor:
        """(B, G, K) indices."""
        size = min(self.size, len(anchors))
        return torch.cat([iou(run.boxes, anchors).topk(size, sorted=False).indices for run in in_runs(targets)], dim=1)

    @torch.no_grad()
    def foreground(self, predictions: Predictions, targets: Targets) -> Tensor:
        """(B, A, C): 0 where a box's IoU with the class's objects is up to `box_threshold`, rising to 1 at the best."""
        chances = torch.zeros_like(predictions.logits)
        for run in in_runs(targets):
            excess = (iou(run.boxes, predictions.boxes[:, None]) - self.box_threshold).clamp(min=0)
            chance = (excess / excess.amax(2, keepdim=True).clamp(min=_TINY)).mT  # padding overlaps nothing
            chances.scatter_reduce_(2, run.classes.clamp(min=0).mT.expand_as(chance), chance, "amax")
        return chances


class FreeAnchorHead(RetinaHead):
    delta_weights = (10.0, 5.0)

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: Any) -> dict[str, Tensor]:
        logits, _, _, deltas = predictions
        assert deltas is not None
        anchors = self.anchors(grid)
        bags = assigner(anchors, targets)
        wanted = encode(targets.boxes[:, :, None], anchors[bags], self.delta_weights)
        well_placed = (-0.75 * smooth_l1(take(deltas, bags), wanted)).exp()
        likelihood = class_logits(logits, bags, targets.classes[..., None]).sigmoid() * well_placed
        # "Mean-max": a bag's mean while all its anchors are poor, and its best once one stands out.
        weights = 1 / (1 - likelihood).clamp(min=_TINY)
        found = (weights * likelihood).sum(2) / weights.sum(2)

        wrong = (logits.sigmoid() * (1 - assigner.foreground(predictions, targets))).clamp(max=1 - 1e-7)
        count = process_share(targets.present.sum())
        return {
            "loss_bags": -0.5 * (found.clamp(min=1e-37).log() * targets.present).sum() / count,
            "loss_background": -0.5 * (wrong.square() * (-wrong).log1p()).sum() / (count * assigner.size),
        }
