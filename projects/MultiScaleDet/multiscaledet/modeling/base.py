"""What every detector shares: Detectron2's calling convention around two methods on plain tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..ops.convolution import compute_dtype, forget_prepared
from ..ops.nms import Suppression
from .batches import Detections, Targets
from .layers import Predictor
from .trunk import TimmPart


class BaseDetector(nn.Module):
    """Takes Detectron2's list of dicts, each with a (3, H, W) RGB "image" in 0..255.

    Training gives a dict of losses, and evaluation a list of {"instances": ...}. A subclass supplies `losses` and
    `candidates`, which get normalised (B, 3, H, W) images and the (B, 2) heights and widths before padding.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, *, backbone: Any, num_classes: int, nms: Suppression) -> None:
        super().__init__()
        self.backbone = backbone
        self.num_classes = num_classes
        self.nms = nms
        self.register_buffer("pixel_mean", torch.tensor(backbone.pixel_mean))
        self.register_buffer("pixel_std", torch.tensor(backbone.pixel_std))
        self.unloaded: list[str] = []
        self.register_load_state_dict_post_hook(_note_unloaded)

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        raise NotImplementedError

    def candidates(self, images: Tensor, sizes: Tensor) -> Detections:
        """Scored boxes, clipped to the image, before suppression."""
        raise NotImplementedError

    def class_parameters(self, count: int) -> dict[str, Tensor]:
        """For each parameter with rows that belong to a class: the class of each row, were there `count`.

        The background is class `count`.
        """
        raise NotImplementedError

    def pretrained_parameters(self) -> set[nn.Parameter]:
        """Those that start from published weights, and so train at a lower rate."""
        return self._parameters_in(TimmPart)

    def output_parameters(self) -> set[nn.Parameter]:
        """Those of the last layers, which give the scores and the boxes."""
        return self._parameters_in(Predictor)

    def _parameters_in(self, kind: type[nn.Module]) -> set[nn.Parameter]:
        return {parameter for part in self.modules() if isinstance(part, kind) for parameter in part.parameters()}

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def train(self, mode: bool = True) -> Any:
        forget_prepared(self.modules())
        return super().train(mode)

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        multiple = max(self.backbone.size_divisibility, 1)
        return height + -height % multiple, width + -width % multiple

    def stack_images(self, inputs: Sequence[dict[str, Any]]) -> tuple[Tensor, Tensor]:
        """Normalise and pad. An input's "canvas" asks for at least that height and width."""
        sizes = [item["image"].shape[1:] for item in inputs]
        least = sizes + [item["canvas"] for item in inputs if "canvas" in item]
        height, width = self.padded_size(*map(max, zip(*least, strict=True)))
        batch = torch.zeros(len(inputs), height, width * 3, device=self.device, dtype=compute_dtype(self.pixel_mean))
        # Whole rows at a time: broadcasting over three channels is many times slower.
        by_width = {n: (self.pixel_mean.repeat(n), self.pixel_std.repeat(n)) for n in {size[1] for size in sizes}}
        for slot, item, (rows, columns) in zip(batch, inputs, sizes, strict=True):
            pixels = item["image"].to(self.device, non_blocking=True).permute(1, 2, 0).reshape(rows, -1)
            mean, std = by_width[columns]
            slot[:rows, : 3 * columns] = (pixels - mean).div_(std)
        images = batch.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
        return images, torch.tensor(sizes).to(self.device, non_blocking=True)

    def batch_losses(self, inputs: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        targets = Targets.from_instances([item["instances"] for item in inputs], self.device)
        return self.losses(*self.stack_images(inputs), targets)

    def forward(self, batched_inputs: Sequence[dict[str, Any]]) -> Any:
        if self.training:
            self.unloaded = []
            return self.batch_losses(batched_inputs)
        if self.unloaded:
            raise InputError(
                f"the checkpoint did not fit {len(self.unloaded)} of the model's tensors, such as {self.unloaded[0]}; "
                "check the trunk and the number of classes"
            )
        sizes = [item["image"].shape[1:] for item in batched_inputs]
        output_sizes = [
            (item.get("height", height), item.get("width", width))
            for item, (height, width) in zip(batched_inputs, sizes, strict=True)
        ]
        detections = self.candidates(*self.stack_images(batched_inputs)).suppress(self.nms)
        return [{"instances": instances} for instances in detections.to_instances(sizes, output_sizes)]


def _note_unloaded(model: BaseDetector, incompatible: Any) -> None:
    # Detectron2's checkpointer only warns about weights that do not fit, and would then predict from random ones.
    model.unloaded = list(incompatible.missing_keys)
