"""Which anchors learn which object. Both YOLOs go by an anchor's shape, at the location of the object's centre.

B: images, G: objects per image, L: levels, S: anchor shapes a level, K: candidates per object on a level.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...ops.boxes import centers, iou, sides
from ..batches import Targets
from ..dense.anchors import Grid


def _anchors_at(grid: Grid, targets: Targets, fits: Tensor, neighbours: bool) -> tuple[Tensor, Tensor]:
    """From the (B, G, L, S) shapes that fit: (B, G, L, K) anchor indices, and which of them are positive."""
    shape_count = fits.shape[3]
    indices, inside, start = [], [], 0
    for height, width, stride in grid.levels:
        position = centers(targets.boxes)[:, :, None] / stride
        cells = position.floor()
        if neighbours:
            steps = (position - cells - 0.5).sign() * torch.eye(2, device=cells.device)  # none from a location's middle
            cells = torch.cat([cells, (cells + steps).where(steps.any(3, keepdim=True), -1)], dim=2)
        columns, rows = cells.long().unbind(3)
        inside.append((columns >= 0) & (columns < width) & (rows >= 0) & (rows < height))
        indices.append(start + (rows * width + columns) * inside[-1])
        start += height * width
    anchors = torch.stack(indices, dim=2)[..., None] * shape_count + torch.arange(shape_count, device=fits.device)
    positive = torch.stack(inside, dim=2)[..., None] & fits[:, :, :, None] & targets.present[..., None, None, None]
    return anchors.flatten(3), positive.flatten(3)


@dataclass
class ShapeOverlap:
    """YOLOv4: the shape that overlaps the object's most, and every other one whose IoU is above `threshold`."""

    threshold: float = 0.213

    def __call__(self, grid: Grid, shapes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """`shapes` is (L, S, 2) widths and heights."""
        own = sides(targets.boxes)[:, :, None, None]
        overlap = iou(torch.cat([-own, own], dim=-1), torch.cat([-shapes, shapes], dim=-1))
        fits = (overlap > self.threshold) | (overlap == overlap.amax((2, 3), keepdim=True))
        return _anchors_at(grid, targets, fits, neighbours=False)


@dataclass
class ShapeRatio:
    """YOLOv5: the shapes whose sides are within `limit` times the object's, also at the nearer neighbour in x and y."""

    limit: float = 4.0

    def __call__(self, grid: Grid, shapes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        ratios = sides(targets.boxes)[:, :, None, None] / shapes
        fits = ((ratios < self.limit) & (ratios > 1 / self.limit)).all(4)
        return _anchors_at(grid, targets, fits, neighbours=True)
