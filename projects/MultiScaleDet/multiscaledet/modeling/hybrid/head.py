"""All that the hybrid detector learns from scratch: a light pyramid with its predictors, and the queries' head.

B: images, G: objects per image, A: locations over all levels and then queries, K: candidates per object, Q: queries.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.boxes import centers, decode, edge_distances, giou, iou, take
from ...ops.convolution import convolve
from ..batches import Targets
from ..dense.anchors import Grid, boxes_around
from ..dense.assigners import settle_claims
from ..dense.head import CLASS_PRIOR, Predictions
from ..dense.layers import bounded_exp
from ..dense.losses import class_logits, class_loss, process_share, quality_focal_loss, weighted_mean
from ..layers import Conv, Predictor
from .detr import WIDTH

_CANDIDATES_PER_LEVEL, _POSITIVES = 16, 9
_OVERLAP_POWER = 6
_LEAST_QUERY_OVERLAP = 0.3
_DELTA_WEIGHTS = (20.0, 10.0)


class Encoded(NamedTuple):
    """What the pretrained layers make of a batch. Only DETR's backbone has queries."""

    maps: Sequence[Tensor]  # the finest first
    sizes: Tensor  # (B, 2)
    queries: Tensor | None = None  # (B, Q, WIDTH)
    query_boxes: Tensor | None = None  # (B, Q, 4)


class _ConvNorm(nn.Module):
    """Pretrained maps are far from zero mean and unit variance, so batch statistics speed up a short run."""

    def __init__(self, inputs: int, outputs: int, size: int, *, relu: bool, stride: int = 1) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, size, stride=stride, bias=False)
        self.norm, self.relu = nn.BatchNorm2d(outputs), relu

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.conv, self.norm, relu=self.relu)


class HybridHead(nn.Module):
    """`widths` gives the channels of the map at each stride. Layers are named by stride, so fine-tuning may add one."""

    def __init__(self, widths: Mapping[int, int], num_classes: int, channels: int, depth: int, queries: bool) -> None:
        super().__init__()
        self.strides = list(widths)
        self.lateral = nn.ModuleDict({str(s): _ConvNorm(width, channels, 1, relu=False) for s, width in widths.items()})
        # The coarse maps know only what they were pretrained on. This brings them the fine maps' colour and texture.
        self.coarsen = nn.ModuleDict(
            {str(stride): _ConvNorm(channels, channels, 3, relu=True, stride=2) for stride in self.strides[1:]}
        )

        def tower(layers: int) -> nn.Module:
            return nn.Sequential(*(_ConvNorm(channels, channels, 3, relu=True) for _ in range(layers)))

        # Over frozen maps, one tower for both tasks places boxes badly and misses small objects of a rare class.
        self.mix, self.class_towers, self.box_towers = (
            nn.ModuleDict({str(stride): tower(layers) for stride in widths}) for layers in (1, depth, depth)
        )
        self.classify, self.locate = Predictor(channels, num_classes, 1, prior=CLASS_PRIOR), Predictor(channels, 4, 1)
        if queries:
            self.query_tower = _ConvNorm(WIDTH, WIDTH, 1, relu=True)
            self.query_classify = Predictor(WIDTH, num_classes, 1, prior=CLASS_PRIOR)
            self.query_locate = Predictor(WIDTH, 4, 1)

    def forward(self, encoded: Encoded) -> tuple[Predictions, Grid]:
        laterals: list[Tensor] = []
        for (stride, lateral), x in zip(self.lateral.items(), encoded.maps, strict=True):
            laterals.append(lateral(x) + self.coarsen[stride](laterals[-1]) if laterals else lateral(x))
        levels: list[Tensor] = []
        for mix, x in reversed(list(zip(self.mix.values(), laterals, strict=True))):
            if levels:
                x = x + F.interpolate(levels[0], scale_factor=2.0)
            levels.insert(0, x + mix(x))
        grid = Grid(levels, self.strides, encoded.sizes, self.strides[-1])
        logits = [self.classify(tower(x)) for tower, x in zip(self.class_towers.values(), levels, strict=True)]
        located = [self.locate(tower(x)) for tower, x in zip(self.box_towers.values(), levels, strict=True)]
        distances = 2 * bounded_exp(torch.cat(located, dim=1)) * grid.strides
        boxes = [boxes_around(grid.centers(), distances)]
        if encoded.queries is not None and encoded.query_boxes is not None:
            x = self.query_tower(encoded.queries[:, None].permute(0, 3, 1, 2))  # a map of one row
            logits.append(self.query_classify(x))
            boxes.append(decode(self.query_locate(x), encoded.query_boxes, _DELTA_WEIGHTS))
        return Predictions(torch.cat(logits, dim=1), torch.cat(boxes, dim=1)), grid

    def losses(self, encoded: Encoded, targets: Targets) -> dict[str, Tensor]:
        predictions, grid = self(encoded)
        logits, boxes, *_ = predictions
        indices, positive, quality = assign(predictions, grid, targets)
        counted = F.pad(grid.in_image(), (0, logits.shape[1] - len(grid.points)), value=True)
        own_logits = class_logits(logits, indices, targets.classes[..., None])
        summed = class_loss(logits, counted, own_logits, positive, quality_focal_loss(own_logits, quality), 1)
        # Objects weigh the same. By quality alone, small ones, whose first boxes are the worst, would never catch up.
        shares = quality / quality.sum(2, keepdim=True).clamp(min=1e-9)
        return {
            "loss_cls": summed / process_share(quality.sum()),
            "loss_box": 2 * weighted_mean(1 - giou(take(boxes, indices), targets.boxes[:, :, None]), shares),
        }


@torch.no_grad()
def assign(predictions: Predictions, grid: Grid, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
    """(B, G, K) each: the candidates, which of them are positive, and the score that those learn.

    This is TOOD's task alignment (Feng et al., 2021) over locations and queries together. The dense head
    learns the objects that DETR's boxes miss.
    """
    logits, boxes, *_ = predictions
    gt_boxes = targets.boxes[:, :, None]
    cells, exists = grid.nearest(targets.boxes, _CANDIDATES_PER_LEVEL)
    points = grid.centers()[cells]
    inside = edge_distances(points, gt_boxes).amin(-1) > 0
    # An object may be too small to hold a location's centre.
    holds_center = (points - centers(gt_boxes)).abs().amax(-1) <= grid.levels[0][2] / 2
    queries = torch.arange(len(grid.points), logits.shape[1], device=cells.device).expand(*cells.shape[:2], -1)
    indices = torch.cat([cells, queries], dim=2)
    overlap = iou(take(boxes, indices), gt_boxes)
    near = overlap[..., cells.shape[2] :] > _LEAST_QUERY_OVERLAP
    eligible = torch.cat([exists & (inside | holds_center), near], dim=2) & targets.present[..., None]

    alignment = class_logits(logits, indices, targets.classes[..., None]).sigmoid() * overlap**_OVERLAP_POWER
    cut = alignment.where(eligible, -1).topk(min(_POSITIVES, indices.shape[2])).values[..., -1:]
    positive = settle_claims(eligible & (alignment >= cut), overlap, indices, logits.shape[1])
    alignment = alignment * positive
    best_overlap = (overlap * positive).amax(2, keepdim=True)
    return indices, positive, alignment / alignment.amax(2, keepdim=True).clamp(min=1e-30) * best_overlap
