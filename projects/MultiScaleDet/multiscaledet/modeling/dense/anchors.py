"""The locations of a feature pyramid, and the search for those nearest to an object.

B: images, G: objects per image, A: locations over all levels, K: candidates per object.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...ops.boxes import centers


def cell_points(height: int, width: int, stride: int, device: torch.device) -> Tensor:
    """(H * W, 2): x and y of each location's top left corner, row by row."""
    ys, xs = (torch.arange(length, device=device, dtype=torch.float32) * stride for length in (height, width))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).flatten(0, 1)


def boxes_around(points: Tensor, distances: Tensor) -> Tensor:
    """The inverse of `edge_distances`."""
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)


class Grid:
    """`image_sizes` is (B, 2). Locations outside an image's size, rounded up to `multiple`, are only padding."""

    def __init__(self, features: Sequence[Tensor], strides: Sequence[int], image_sizes: Tensor, multiple: int) -> None:
        self.levels = [(x.shape[2], x.shape[3], stride) for x, stride in zip(features, strides, strict=True)]
        self.image_sizes = image_sizes
        self.extents = (image_sizes + multiple - 1) // multiple * multiple
        points = [cell_points(*level, image_sizes.device) for level in self.levels]
        self.counts = [level.shape[0] for level in points]
        self.points = torch.cat(points)  # (A, 2)
        self.strides = torch.cat([torch.full_like(p[:, :1], s) for p, s in zip(points, strides, strict=True)])  # (A, 1)

    def in_image(self) -> Tensor:
        """(B, A)"""
        return (self.points[:, 0] < self.extents[:, 1:]) & (self.points[:, 1] < self.extents[:, :1])

    def centers(self) -> Tensor:
        """(A, 2)"""
        return self.points + self.strides / 2

    def per_level(self, values: Sequence[float] | Tensor) -> Tensor:
        """One value a level -> (A, 1)."""
        ones = torch.ones_like(self.strides).split(self.counts)
        return torch.cat([level * value for level, value in zip(ones, values, strict=True)])

    def squares(self, scale: float) -> Tensor:
        """(A, 4): one square anchor per location, `scale` strides wide."""
        half = self.strides * (scale / 2)
        return torch.cat([self.points - half, self.points + half], dim=1)

    def nearest(self, boxes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The `count` locations of each level nearest to each box's centre: (B, G, K) indices, and which of them exist.

        They lie in the nearest `count` rows and columns, so the work does not grow with the area of the image.
        """
        xs, ys = centers(boxes).unbind(-1)
        indices, distances, offset = [], [], 0
        for height, width, stride in self.levels:
            dy, rows = _nearest_lines(ys, height, stride, self.extents[:, 0], count)
            dx, columns = _nearest_lines(xs, width, stride, self.extents[:, 1], count)
            squared = (dy[..., None] + dx[..., None, :]).flatten(2)
            distance, chosen = squared.topk(min(count, squared.shape[2]), largest=False)
            indices.append((offset + rows[..., None] * width + columns[..., None, :]).flatten(2).gather(2, chosen))
            distances.append(distance)
            offset += height * width
        return torch.cat(indices, dim=2), torch.cat(distances, dim=2).isfinite()


def _nearest_lines(positions: Tensor, length: int, stride: int, extents: Tensor, count: int) -> tuple[Tensor, Tensor]:
    lines = torch.arange(length, device=positions.device) * stride
    squared = (positions[..., None] - lines).square().where(lines < extents[:, None, None], torch.inf)
    return squared.topk(min(count, length), largest=False)
