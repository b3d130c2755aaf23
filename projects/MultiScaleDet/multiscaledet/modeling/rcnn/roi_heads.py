"""The second stage, with random sampling or OHEM. B: images, R: regions per image, C: classes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.boxes import clip, decode, take
from ...ops.nms import EMPTY, Suppression
from ..batches import Detections, Targets
from ..dense.labels import match
from .matching import BoxLoss, sample
from .region_features import region_features

_MAX_CANDIDATES = 8192


class Regions(NamedTuple):
    boxes: Tensor  # (B, R, 4)
    gt_boxes: Tensor  # (B, R, 4)
    gt_classes: Tensor  # (B, R), C for background
    present: Tensor  # (B, R), False in the padding

    def select(self, indices: Tensor, filled: Tensor) -> "Regions":
        return Regions(*(take(field, indices) for field in self))._replace(present=filled)


def region_losses(logits: Tensor, deltas: Tensor, regions: Regions, box_loss: BoxLoss) -> tuple[Tensor, Tensor]:
    """Each region's class loss and box loss, (B, R), from (B, R, C + 1) logits and (B, R, C or 1, 4) deltas."""
    class_losses = F.cross_entropy(logits.flatten(0, 1), regions.gt_classes.flatten(), reduction="none")
    own_class = regions.gt_classes.clamp(max=deltas.shape[2] - 1)
    own_deltas = deltas.gather(2, own_class[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
    positive = regions.present & (regions.gt_classes < logits.shape[2] - 1)
    box_losses = box_loss(own_deltas, regions.boxes, regions.gt_boxes, positive)
    return class_losses.view_as(box_losses) * regions.present, box_losses


def hardest(boxes: Tensor, losses: Tensor, count: int, iou_threshold: float = 0.7) -> tuple[Tensor, Tensor]:
    """OHEM: the `count` highest losses left after NMS by loss, as (B, count) indices and which slots are filled."""
    indices, kept = Suppression("hard", iou_threshold, count, min_score=0)(boxes, losses)
    return indices, kept != EMPTY


class RegionHeads(nn.Module):
    """Classifies and refines proposals, training on `regions_per_image` of them.

    They are drawn at random, or with `ohem` they are the hardest of the best `ohem_pool` proposals and the true boxes.
    `features` turns regions into vectors; by default that is the last stage of the backbone named `trunk`.
    """

    def __init__(
        self,
        *,
        trunk: str = "",
        features: Any = None,
        num_classes: int,
        nms: Suppression,
        box_loss: str = "smooth_l1",
        ohem: bool = False,
        ohem_pool: int = 300,
        regions_per_image: int = 128,
        score_threshold: float = 0.05,
    ) -> None:
        super().__init__()
        self.features = features or region_features(trunk)
        self.cls_score = nn.Linear(self.features.width, num_classes + 1)
        self.bbox_pred = nn.Linear(self.features.width, 4 * num_classes)
        for layer, std in ((self.cls_score, 0.01), (self.bbox_pred, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)
        self.box_loss = BoxLoss(box_loss, delta_weights=(10.0, 5.0), beta=1.0)
        # This gives DIoU about the gradient of smooth L1 on those deltas. OHEM ranks without it: with it, every
        # positive would outrank every hard negative.
        self.box_weight = 5.0 if box_loss == "diou" else 1.0
        self.num_classes = num_classes
        self.nms = nms
        self.ohem, self.ohem_pool = ohem, ohem_pool
        self.regions_per_image = regions_per_image
        self.score_threshold = score_threshold

    def predict(self, x: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """(B, R, C + 1) logits and (B, R, C, 4) deltas, in float32."""
        vectors = self.features(x, boxes).float()
        with torch.autocast(x.device.type, enabled=False):
            return self.cls_score(vectors), self.bbox_pred(vectors).unflatten(2, (self.num_classes, 4))

    def label(self, proposals: Detections, targets: Targets) -> Regions:
        pool = self.ohem_pool if self.ohem else None
        boxes = torch.cat([proposals.boxes[:, :pool], targets.boxes], dim=1)
        present = torch.cat([proposals.scores[:, :pool] != EMPTY, targets.present], dim=1)
        overlap, objects, _ = match(boxes, targets)
        gt_classes = take(targets.classes, objects).where(overlap >= 0.5, self.num_classes)
        return Regions(boxes, take(targets.boxes, objects), gt_classes, present)

    def region_losses(self, x: Tensor, regions: Regions) -> tuple[Tensor, Tensor]:
        return region_losses(*self.predict(x, regions.boxes), regions, self.box_loss)

    @torch.no_grad()
    def choose(self, x: Tensor, regions: Regions) -> Regions:
        if self.ohem:
            losses = torch.add(*self.region_losses(x, regions)).where(regions.present, EMPTY)
            return regions.select(*hardest(regions.boxes, losses, self.regions_per_image))
        positive = regions.gt_classes < self.num_classes
        return regions.select(
            *sample(positive & regions.present, ~positive & regions.present, self.regions_per_image, 0.25)
        )

    def losses(self, x: Tensor, proposals: Detections, targets: Targets) -> dict[str, Tensor]:
        regions = self.choose(x, self.label(proposals, targets))
        class_loss, box_loss = self.region_losses(x, regions)
        count = regions.present.sum().clamp(min=1)
        return {"loss_cls": class_loss.sum() / count, "loss_box": self.box_weight * box_loss.sum() / count}

    def forward(self, x: Tensor, proposals: Detections, sizes: Tensor, targets: Targets | None = None) -> Any:
        """The losses if there are `targets`, and otherwise the candidates for NMS."""
        return self.candidates(x, proposals, sizes) if targets is None else self.losses(x, proposals, targets)

    def candidates(self, x: Tensor, proposals: Detections, sizes: Tensor) -> Detections:
        """The (B, N) best pairs of a proposal and a class, with refined boxes, before NMS."""
        logits, deltas = self.predict(x, proposals.boxes)
        scores = logits.softmax(2)[..., :-1]
        likely = (scores > self.score_threshold) & (proposals.scores != EMPTY)[..., None]
        scores = scores.where(likely, EMPTY).flatten(1)
        scores, slots = scores.topk(torch.sym_min(_MAX_CANDIDATES, scores.shape[1]))
        references = take(proposals.boxes, slots // self.num_classes)
        boxes = decode(take(deltas.flatten(1, 2), slots), references, self.box_loss.delta_weights)
        return Detections(clip(boxes, sizes), scores, slots % self.num_classes)
