"""A batch's objects and detections as padded tensors, so that no step has to wait for the host.

B: images, G: the most objects in one of them, N: detections or candidates per image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..ops.boxes import is_nonempty, take
from ..ops.nms import EMPTY, Suppression


def pad_stack(tensors: Sequence[Tensor], value: float) -> Tensor:
    """Stack along a new first dimension, padding the old one to the longest, and to at least 1."""
    stacked = pad_sequence(list(tensors), batch_first=True, padding_value=value)
    return stacked if stacked.shape[1] else stacked.new_full((len(stacked), 1, *stacked.shape[2:]), value)


class Targets(NamedTuple):
    boxes: Tensor  # (B, G, 4)
    classes: Tensor  # (B, G), -1 in the padding

    @classmethod
    def from_instances(cls, instances: Sequence[Instances], device: torch.device) -> "Targets":
        boxes = pad_stack([image.gt_boxes.tensor for image in instances], 0)
        classes = pad_stack([image.gt_classes for image in instances], -1)
        return cls(boxes.to(device, non_blocking=True), classes.to(device, non_blocking=True))

    @property
    def present(self) -> Tensor:
        return self.classes >= 0


class Detections(NamedTuple):
    boxes: Tensor  # (B, N, 4)
    scores: Tensor  # (B, N), EMPTY in the padding
    classes: Tensor  # (B, N)

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(*(torch.cat(field, dim=1) for field in zip(*parts, strict=True)))

    def suppress(self, nms: Suppression) -> "Detections":
        indices, scores = nms(self.boxes, self.scores.where(is_nonempty(self.boxes), EMPTY), self.classes)
        return Detections(take(self.boxes, indices), scores, take(self.classes, indices))

    def to_instances(self, sizes: Sequence[Sequence[int]], output_sizes: Sequence[Sequence[int]]) -> list[Instances]:
        """One `Instances` an image, with boxes scaled from `sizes` to `output_sizes` (heights and widths)."""
        sides = [
            2 * [[width / size[1], height / size[0]]] + 2 * [[width, height]]
            for size, (height, width) in zip(sizes, output_sizes, strict=True)
        ]
        scales, limits = torch.tensor(sides).view(-1, 2, 1, 4).to(self.boxes.device, non_blocking=True).unbind(1)
        scaled = (self.boxes * scales).clamp(min=0).minimum(limits)
        counts = (self.scores != EMPTY).sum(1).tolist()  # after suppression the padding comes last
        return [
            Instances(tuple(size), pred_boxes=Boxes(boxes[:count]), scores=scores[:count], pred_classes=classes[:count])
            for boxes, scores, classes, count, size in zip(
                scaled, self.scores, self.classes, counts, output_sizes, strict=True
            )
        ]
