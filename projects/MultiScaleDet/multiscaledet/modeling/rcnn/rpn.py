"""The region proposal network on one stride-16 feature map. B: images, H and W: the map's size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.boxes import clip, decode, take
from ...ops.convolution import convolve
from ...ops.nms import Suppression
from ..batches import Detections, Targets
from ..dense.anchors import cell_points
from ..dense.labels import match
from ..layers import Conv, Predictor
from .matching import BoxLoss, sample

STRIDE = 16


class ProposalHead(nn.Module):
    """One 3x3 convolution, then an objectness and four deltas for each anchor of a location."""

    def __init__(self, *, in_channels: int, channels: int, num_anchors: int) -> None:
        super().__init__()
        self.conv = Conv(in_channels, channels, 3)
        nn.init.normal_(self.conv.weight, std=0.01)
        self.conv.bias = nn.Parameter(torch.zeros(channels))
        self.objectness_logits = Predictor(channels, num_anchors, 1)
        self.anchor_deltas = Predictor(channels, 4 * num_anchors, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H * W, anchors) logits and (B, H * W, 4 * anchors) deltas."""
        x = convolve(x, self.conv, relu=True)
        return self.objectness_logits(x), self.anchor_deltas(x)


class ProposalNetwork(nn.Module):
    """Scores and refines anchors of each size and aspect ratio at every location.

    The best `pre_nms` of them (in training, at test time) go through `train_nms` or `test_nms`.
    """

    cell_anchors: Tensor

    def __init__(
        self,
        *,
        in_channels: int,
        channels: int,
        anchor_sizes: Sequence[float],
        train_nms: Suppression,
        test_nms: Suppression,
        aspect_ratios: Sequence[float] = (0.5, 1.0, 2.0),
        box_loss: str = "smooth_l1",
        pre_nms: Sequence[int] = (12000, 6000),
        anchors_per_image: int = 256,
    ) -> None:
        super().__init__()
        halves = torch.tensor([[s / r**0.5 / 2, s * r**0.5 / 2] for s in anchor_sizes for r in aspect_ratios])
        self.register_buffer("cell_anchors", torch.cat([-halves, halves], dim=1), persistent=False)
        self.rpn_head = ProposalHead(in_channels=in_channels, channels=channels, num_anchors=len(halves))
        self.box_loss = BoxLoss(box_loss, delta_weights=(1.0, 1.0), beta=1 / 9)
        self.train_nms, self.test_nms = train_nms, test_nms
        self.pre_nms = tuple(pre_nms)
        self.anchors_per_image = anchors_per_image

    def forward(self, x: Tensor, sizes: Tensor, targets: Targets | None = None) -> tuple[Detections, dict[str, Tensor]]:
        """The proposals, best first, and the losses. Without `targets` these are the test-time proposals."""
        anchors = (
            cell_points(x.shape[2], x.shape[3], STRIDE, x.device).repeat(1, 2)[:, None] + self.cell_anchors
        ).flatten(0, 1)
        logits, deltas = self.rpn_head(x)
        logits, deltas = logits.flatten(1), deltas.reshape(x.shape[0], -1, 4)
        limit, nms = (self.pre_nms[1], self.test_nms) if targets is None else (self.pre_nms[0], self.train_nms)
        best, indices = logits.detach().topk(torch.sym_min(limit, anchors.shape[0]))
        boxes = clip(decode(take(deltas.detach(), indices), anchors[indices], self.box_loss.delta_weights), sizes)
        # Soft-NMS multiplies scores, so it needs probabilities: a decayed negative logit would rise.
        proposals = Detections(boxes, best.sigmoid(), torch.zeros_like(indices)).suppress(nms)
        return proposals, {} if targets is None else self.losses(anchors, logits, deltas, targets)

    def losses(self, anchors: Tensor, logits: Tensor, deltas: Tensor, targets: Targets) -> dict[str, Tensor]:
        overlap, objects, best_for = match(anchors[None], targets)
        positive = (overlap >= 0.7) | (best_for >= 0)
        indices, filled = sample(positive, (overlap < 0.3) & ~positive, self.anchors_per_image, 0.5)
        positive = take(positive, indices) & filled
        class_loss = F.binary_cross_entropy_with_logits(take(logits, indices), positive.float(), reduction="none")
        gt_boxes = take(targets.boxes, take(objects, indices))
        box_loss = self.box_loss(take(deltas, indices), anchors[indices], gt_boxes, positive)
        count = self.anchors_per_image * len(logits)
        return {"loss_rpn_cls": (class_loss * filled).sum() / count, "loss_rpn_loc": box_loss.sum() / count}
