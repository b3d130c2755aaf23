"""RoIAlign over a pyramid, where the matrix products of ops/roi_align.py would be far slower: see docs/performance.md.

R: regions, P: bins per side, K: locations that a bin reaches along one axis, C: channels.
"""

from collections.abc import Sequence

import torch
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F


def _reach(start: Tensor, end: Tensor, length: Tensor, bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis, from (R,) values: (R, P, K) locations and their weights, and how many of the K count."""
    start, last, size = (value[:, None, None] for value in (start, length - 1, (end - start) / bins))
    count = size.ceil()
    steps = torch.arange(int(count.max()) + 1)
    positions = start - 0.5 + (torch.arange(bins)[:, None] + (steps + 0.5) / count.clamp(min=1)) * size
    positions = positions.clamp(min=0).minimum(last)
    shares, below = (steps < count) / count.clamp(min=1), positions.long()
    first, fractions = below[..., :1], positions - below
    weights = torch.zeros_like(positions)
    for slots, part in ((below - first, 1 - fractions), (below - first + 1, fractions)):
        weights.scatter_add_(2, slots.clamp(max=len(steps) - 1), part * shares)
    return (first + steps).minimum(last), weights, count.flatten().long() + 1


class Pooler(ROIPooler):
    """Detectron2's pooler, in float32: it would round the boxes to the features' type.

    On a CPU torchvision's kernel takes most of a model's time. There each bin is instead a weighted sum of rows in
    one table of all locations, which is an embedding bag.
    """

    def __init__(self, bins: int, strides: Sequence[int]) -> None:
        super().__init__(bins, [1 / stride for stride in strides], 0, "ROIAlignV2")
        self.strides = list(strides)

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        boxes = Boxes.cat(box_lists).tensor
        if not (boxes.is_cpu and len(boxes) and boxes.isfinite().all()):
            return super().forward([level.float() for level in x], box_lists)
        bins = self.output_size[0]
        table = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in x]).float()  # (locations, C)
        levels = assign_boxes_to_levels(
            box_lists, self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        )
        shapes = torch.tensor([level.shape[2:] for level in x])
        areas, (heights, widths) = shapes.prod(1), shapes[levels].T
        images = torch.repeat_interleave(torch.tensor([len(image) for image in box_lists]))
        origins = (areas.cumsum(0) - areas)[levels] * len(box_lists) + images * areas[levels]
        x1, y1, x2, y2 = boxes.T / torch.tensor(self.strides)[levels]
        rows, row_weights, row_counts = _reach(y1, y2, heights, bins)
        columns, column_weights, column_counts = _reach(x1, x2, widths, bins)
        rows = origins[:, None, None] + rows * widths[:, None, None]

        # Regions whose bins reach as many locations go together, so that no bag is padded.
        kinds = row_counts * (columns.shape[2] + 1) + column_counts
        order = kinds.argsort()
        cells, weights = [], []
        for group in order.split(kinds.unique(return_counts=True)[1].tolist()):
            down, across = int(row_counts[group[0]]), int(column_counts[group[0]])
            cells.append((rows[group, :, None, :down, None] + columns[group, None, :, None, :across]).flatten())
            product = row_weights[group, :, None, :down, None] * column_weights[group, None, :, None, :across]
            weights.append(product.flatten())
        lengths = (row_counts * column_counts)[order].repeat_interleave(bins * bins)
        pooled = F.embedding_bag(
            torch.cat(cells), table, lengths.cumsum(0) - lengths, mode="sum", per_sample_weights=torch.cat(weights)
        ).to(x[0].dtype)
        return pooled.view(len(boxes), bins, bins, -1).index_select(0, order.argsort()).permute(0, 3, 1, 2)
