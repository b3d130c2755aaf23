"""RepPoints (Yang et al., 2019): an object is nine points, placed twice; their mean and spread make its box.

B: images, G: objects per image, A: locations over all levels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops.boxes import centers, sides, take
from ..batches import Targets
from ..layers import Predictor
from .anchors import Grid
from .assigners import settle_claims
from .head import CLASS_PRIOR, Predictions, TowerHead
from .labels import MaxIoU
from .layers import ConvAtPoints, ConvReLU, scale_gradient
from .losses import count_positives, smooth_l1

_UNIT = 4  # strides: the size of the objects that a level starts from


def _center_cells(grid: Grid, targets: Targets) -> tuple[Tensor, Tensor]:
    """(B, G, 1) each: the location nearest to an object's centre on the level for its size, and whether it gets it."""
    nearest, _ = grid.nearest(targets.boxes, 1)  # (B, G, levels)
    extents = sides(targets.boxes).clamp(min=1e-6)
    level = (extents / (_UNIT * grid.levels[0][2])).log2().mean(-1, keepdim=True).clamp(0, len(grid.levels) - 1)
    cells = nearest.gather(2, level.long())
    distance = ((grid.points[cells] - centers(targets.boxes)[:, :, None]) / extents[:, :, None]).norm(dim=-1)
    return cells, settle_claims(targets.present[..., None], -distance, cells, len(grid.points))


class RepPointsHead(TowerHead):
    def __init__(self, *, num_classes: int, channels: int = 256, depth: int = 3) -> None:
        super().__init__(channels, depth, normalised=False)
        self.before_locate = ConvReLU(channels, channels, 3)
        nn.init.normal_(self.before_locate.conv.weight, std=0.01)
        self.before_classify, self.before_refine = ConvAtPoints(channels), ConvAtPoints(channels)
        self.classify = Predictor(channels, num_classes, 1, prior=CLASS_PRIOR)
        self.locate, self.refine = Predictor(channels, 18, 1), Predictor(channels, 18, 1)
        self.log_spread = nn.Parameter(torch.zeros(2))  # half the width and height, in standard deviations

    def forward(self, features: Sequence[Tensor], grid: Grid) -> Predictions:
        levels = []
        for x in features:
            shapes = self.box_tower(x)
            first = self.locate(self.before_locate(shapes)).unflatten(2, (9, 2))  # y and x, in strides
            taps = scale_gradient(first, 0.1)
            refined = first.detach() + self.refine(self.before_refine(shapes, taps)).unflatten(2, (9, 2))
            levels.append((self.classify(self.before_classify(self.class_tower(x), taps)), refined, first))
        logits, refined, first = (torch.cat(field, dim=1) for field in zip(*levels, strict=True))
        return Predictions(logits, self.to_boxes(refined, grid), regression=self.to_boxes(first, grid))

    def to_boxes(self, points: Tensor, grid: Grid) -> Tensor:
        spread, middle = torch.std_mean(points.flip(-1), dim=2)
        half = spread * scale_gradient(self.log_spread, 0.01).exp()
        return torch.cat([middle - half, middle + half], dim=-1) * grid.strides + grid.points.repeat(1, 2)

    def losses(self, predictions: Predictions, grid: Grid, targets: Targets, assigner: MaxIoU) -> dict[str, Tensor]:
        logits, boxes, _, first_boxes = predictions
        assert first_boxes is not None
        units = _UNIT * grid.strides
        cells, won = _center_cells(grid, targets)
        first_errors = smooth_l1(take(first_boxes, cells) / units[cells], targets.boxes[:, :, None] / units[cells])
        labels = assigner(first_boxes.detach(), grid.in_image(), targets)
        errors, count = smooth_l1(boxes / units, labels.boxes(targets) / units), count_positives(labels.positive)
        return {
            "loss_cls": labels.focal_loss(logits, targets) / count,
            "loss_first_box": 0.5 * (first_errors * won).sum() / count_positives(won),
            "loss_box": (errors * labels.positive).sum() / count,
        }
