"""Box arithmetic. Boxes are (..., 4) as x1, y1, x2, y2, and leading dimensions broadcast."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_EPSILON = 1e-9
_MAX_LOG_GROWTH = math.log(1000 / 16)  # keeps exp() finite for a wild prediction


def centers(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def is_nonempty(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def edge_distances(points: Tensor, boxes: Tensor) -> Tensor:
    """From (..., 2) points to the left, top, right and bottom edges; all positive inside the box."""
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], dim=-1)


def clip(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """Clip (B, N, 4) boxes to (B, 2) heights and widths."""
    return torch.minimum(boxes.clamp(min=0), image_sizes.flip(-1).repeat(1, 2)[:, None].to(boxes.dtype))


def _intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    ax1, ay1, ax2, ay2 = first.unbind(-1)
    bx1, by1, bx2, by2 = second.unbind(-1)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    intersection = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection
    return intersection, union.clamp(min=_EPSILON)


def _enclosing_sides(first: Tensor, second: Tensor) -> Tensor:
    return torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2])


def iou(first: Tensor, second: Tensor) -> Tensor:
    intersection, union = _intersection_and_union(first, second)
    return intersection / union


def giou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the share of the enclosing box that neither box covers."""
    intersection, union = _intersection_and_union(first, second)
    width, height = _enclosing_sides(first, second).unbind(-1)
    enclosing = (width * height).clamp(min=_EPSILON)
    return intersection / union - (enclosing - union) / enclosing


def diou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the squared distance between the centres over the squared diagonal of the enclosing box."""
    distance = (centers(first) - centers(second)).square().sum(-1)
    diagonal = _enclosing_sides(first, second).square().sum(-1)
    return iou(first, second) - distance / diagonal.clamp(min=_EPSILON)


def encode(boxes: Tensor, references: Tensor, weights: Sequence[float]) -> Tensor:
    """R-CNN's deltas that turn `references` into `boxes`. `weights` scales the shifts and the log sizes."""
    reference_sides = sides(references).clamp(min=_EPSILON)
    shift = (centers(boxes) - centers(references)) / reference_sides
    growth = (sides(boxes).clamp(min=_EPSILON) / reference_sides).log()
    return torch.cat([shift * weights[0], growth * weights[1]], dim=-1)


def decode(deltas: Tensor, references: Tensor, weights: Sequence[float]) -> Tensor:
    """The inverse of `encode`, always in float32."""
    deltas = deltas.float()
    reference_sides = sides(references)
    center = centers(references) + deltas[..., :2] / weights[0] * reference_sides
    half = (deltas[..., 2:] / weights[1]).clamp(max=_MAX_LOG_GROWTH).exp() * reference_sides / 2
    return torch.cat([center - half, center + half], dim=-1)


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Each image's own rows: (B, N, ...) values at (B, ...) indices."""
    images = torch.arange(values.shape[0], device=values.device)
    return values[images.view(-1, *[1] * (indices.dim() - 1)), indices]
