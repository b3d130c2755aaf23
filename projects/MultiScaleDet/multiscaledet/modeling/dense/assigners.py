"""Which anchors learn which object: ATSS, and MFSMNet's anchor selective matching (ASM).

B: images, G: objects per image, A: anchors, K: candidates per object, C: classes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import require_choice
from ...ops.boxes import centers, diou, edge_distances, iou, take
from ..batches import Targets
from .anchors import Grid
from .losses import class_logits


class Assignment(NamedTuple):
    """Positives are listed among each object's candidates, so the box losses never touch all A anchors."""

    anchors: Tensor  # (B, G, K) indices
    positive: Tensor  # (B, G, K); an anchor is positive for one object at most
    quality: Tensor  # (B, G, K): what the third branch learns, and the weight of the box loss
    counted: Tensor  # (B, A): anchors that get a class loss


def anchor_quality(probabilities: Tensor, boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """MFSMNet's Equations 5-7."""
    return probabilities * diou(boxes, gt_boxes).clamp(min=0)


def centerness(points: Tensor, boxes: Tensor) -> Tensor:
    """1 at a box's centre, falling to 0 at its edges. It has no meaning outside the box."""
    near, far = edge_distances(points, boxes).chunk(2, dim=-1)
    return (torch.minimum(near, far) / torch.maximum(near, far)).prod(-1).sqrt()


def _above_mean_plus_std(values: Tensor, exists: Tensor) -> Tensor:
    count = exists.sum(2, keepdim=True)
    mean = values.where(exists, 0).sum(2, keepdim=True) / count.clamp(min=1)
    variance = (values - mean).square().where(exists, 0).sum(2, keepdim=True) / (count - 1).clamp(min=1)
    return values >= mean + variance.sqrt()


def settle_claims(claims: Tensor, strength: Tensor, indices: Tensor, anchor_count: int) -> Tensor:
    """Of several claims on one anchor keep the strongest, and of equals the first object's."""
    slots = indices.flatten(1)
    order = -torch.arange(indices.shape[1], device=indices.device, dtype=strength.dtype)[:, None]
    for key in (strength, order):
        bids = torch.where(claims, key, -torch.inf)
        best = bids.new_full((len(slots), anchor_count), -torch.inf).scatter_reduce(1, slots, bids.flatten(1), "amax")
        claims = claims & (bids == take(best, indices))
    return claims


def mark(chosen: Tensor, indices: Tensor, anchor_count: int) -> Tensor:
    """(B, G, K) -> (B, A): the anchors chosen for any object."""
    votes = torch.zeros(len(indices), anchor_count, device=indices.device)
    return votes.scatter_add(1, indices.flatten(1), chosen.flatten(1).float()) > 0


@dataclass
class ATSS:
    """Positives are the candidates inside the box whose anchor IoU is at least the candidates' mean + std."""

    candidates_per_level: int = 9

    def find_candidates(self, grid: Grid, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        """(B, G, K) each: anchor indices, whether the candidate exists, and whether it lies inside its object."""
        indices, exists = grid.nearest(targets.boxes, self.candidates_per_level)
        exists = exists & targets.present[..., None]
        inside = edge_distances(grid.points[indices], targets.boxes[:, :, None]).amin(-1) > 0.01
        return indices, exists, exists & inside

    def __call__(self, grid: Grid, anchors: Tensor, targets: Targets, logits: Tensor, boxes: Tensor) -> Assignment:
        """`anchors` is (A, 4); the predicted `logits` are (B, A, C) and `boxes` (B, A, 4)."""
        indices, exists, inside = self.find_candidates(grid, targets)
        gt_boxes = targets.boxes[:, :, None]
        overlap = iou(anchors[indices], gt_boxes)
        positive = settle_claims(inside & _above_mean_plus_std(overlap, exists), overlap, indices, len(anchors))
        quality = centerness(centers(anchors[indices]), gt_boxes)
        return Assignment(indices, positive, quality.where(positive, 0), grid.in_image())


@dataclass
class ASM(ATSS):
    """ATSS's candidates, ranked by the predictions' own quality.

    `discard` names the anchors that get no loss: "inside" (candidates inside a box that were not chosen) or "none".
    """

    discard: str = "inside"

    def __post_init__(self) -> None:
        require_choice("ASM's discard", self.discard, ("inside", "none"))

    def __call__(self, grid: Grid, anchors: Tensor, targets: Targets, logits: Tensor, boxes: Tensor) -> Assignment:
        indices, exists, inside = self.find_candidates(grid, targets)
        gt_boxes, candidate_boxes = targets.boxes[:, :, None], take(boxes, indices)
        probabilities = class_logits(logits, indices, targets.classes[..., None]).sigmoid()
        score = anchor_quality(probabilities, candidate_boxes, gt_boxes)
        claims = inside & (score > 0) & _above_mean_plus_std(score, exists)
        positive = settle_claims(claims, score, indices, len(anchors))

        # An object left with nothing takes its best free candidate, by anchor IoU if all of them score 0.
        free = exists & ~take(mark(positive, indices, len(anchors)), indices)
        rank = torch.where(score > 0, score, iou(anchors[indices], gt_boxes) - 1).where(free, -torch.inf)
        best = torch.zeros_like(free).scatter(2, rank.argmax(2, keepdim=True), True)
        positive |= settle_claims(best & free & ~positive.any(2, keepdim=True), rank, indices, len(anchors))

        counted = grid.in_image()
        if self.discard == "inside":
            counted &= mark(positive, indices, len(anchors)) | ~mark(inside, indices, len(anchors))
        return Assignment(indices, positive, diou(candidate_boxes, gt_boxes).clamp(min=0).where(positive, 0), counted)
