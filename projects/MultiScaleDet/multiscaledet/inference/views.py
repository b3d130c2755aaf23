"""Running a model on images: at one size, or at several sizes, mirrored and in tiles with the results merged."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import torch
from detectron2.structures import Instances

from ..data.preprocessing import check_size, check_tile, fitted_shape, resize, tile_shape, to_tensor
from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.batches import Detections
from ..ops.nms import Suppression
from .exported import ExportedModel
from .pipeline import MOST_IMAGES
from .tiles import detect_in_tiles

logger = logging.getLogger(__name__)

# The pixels in one pass of a model. On a CPU, larger batches fall out of the cache.
_PIXELS_A_PASS = {"cpu": 500_000, "cuda": 16_000_000, "mps": 4_000_000}
_lowered: WeakKeyDictionary[BaseDetector, int] = WeakKeyDictionary()  # for models that have run out of memory


class OutOfMemory(InputError, torch.OutOfMemoryError):
    """The device cannot hold even one image."""


@dataclass(frozen=True)
class Views:
    """The config's `test` group: the sizes, mirroring and tiles in which the model sees each image."""

    sizes: Sequence[Sequence[int]]  # see `fitted_shape`
    keep_ratio: bool = True
    flip: bool = False
    tile: int = 0  # see `tile_shape`

    def __post_init__(self) -> None:
        if not self.sizes:
            raise InputError("test.sizes needs at least one [width, height]")
        for size in self.sizes:
            check_size("each of test.sizes", size)
        check_tile("the tile size", self.tile)

    def batch_size(self, model: BaseDetector | ExportedModel) -> int:
        """About how many images fill one pass of the model."""
        if isinstance(model, ExportedModel):
            return (model.metadata.input_shape or [1])[0]
        return min(_images_a_pass(model, min(width * height for width, height in self.sizes)), MOST_IMAGES)

    def detect(self, model: BaseDetector | ExportedModel, images: Sequence[np.ndarray]) -> list[Instances]:
        detect = model if isinstance(model, ExportedModel) else partial(self._merge, model)
        shapes = [tile_shape(image.shape[0], image.shape[1], self.sizes[0], self.tile) for image in images]
        whole = iter(detect([image for image, shape in zip(images, shapes, strict=True) if shape == image.shape[:2]]))
        return [
            next(whole) if shape == image.shape[:2] else detect_in_tiles(detect, image, shape)
            for image, shape in zip(images, shapes, strict=True)
        ]

    def _merge(self, model: BaseDetector, images: Sequence[np.ndarray]) -> list[Instances]:
        views = [
            self._detect_view(model, images, size, mirrored)
            for size in self.sizes
            for mirrored in ((False, True) if self.flip else (False,))
        ]
        if len(views) == 1:
            return views[0]
        soft = model.nms if model.nms.method != "hard" else replace(model.nms, method="linear", iou_threshold=0.5)
        return [_suppress(Instances.cat(list(found)), soft) for found in zip(*views, strict=True)]

    def _detect_view(
        self, model: BaseDetector, images: Sequence[np.ndarray], size: Sequence[int], mirrored: bool
    ) -> list[Instances]:
        # Extra padding would change an image's result, so a batch holds one padded shape only.
        shapes = [fitted_shape(image.shape[0], image.shape[1], size, self.keep_ratio) for image in images]
        groups = defaultdict(list)
        for index, shape in enumerate(shapes):
            groups[model.padded_size(*shape)].append(index)
        found: dict[int, Instances] = {}
        for (height, width), members in groups.items():
            while members:
                batch, inputs = members[: _images_a_pass(model, height * width)], []
                for index in batch:
                    rows, columns = images[index].shape[:2]
                    resized = resize(images[index], shapes[index])
                    pixels = to_tensor(cv2.flip(resized, 1) if mirrored else resized)
                    inputs.append({"image": pixels, "height": rows, "width": columns})
                if (results := _run(model, inputs, height, width)) is not None:
                    found.update(zip(batch, results, strict=True))
                    members = members[len(batch) :]
        if mirrored:
            for instances in found.values():
                boxes = instances.pred_boxes.tensor
                boxes[:, 0::2] = instances.image_size[1] - boxes[:, 0::2].flip(1)
        return [found[index] for index in range(len(images))]


def _images_a_pass(model: BaseDetector, pixels: int) -> int:
    return max(_lowered.get(model, _PIXELS_A_PASS.get(model.device.type, 0)) // pixels, 1)


def _run(model: BaseDetector, inputs: list[dict[str, object]], height: int, width: int) -> list[Instances] | None:
    """None if the device ran out of memory. The model's passes then hold half as many images."""
    try:
        return [output["instances"] for output in model(inputs)]
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):  # as MPS words it
            raise
    if len(inputs) == 1:
        raise OutOfMemory(
            f"{model.device} ran out of memory on one image of {width} x {height}; lower test.sizes (and set test.tile "
            "to keep small objects), close other programs on it, or use train.device=cpu"
        )
    _lowered[model] = len(inputs) // 2 * height * width
    logger.warning("%s ran out of memory; going on with %d images at a time.", model.device, len(inputs) // 2)
    return None


def _suppress(instances: Instances, nms: Suppression) -> Instances:
    batch = Detections(instances.pred_boxes.tensor[None], instances.scores[None], instances.pred_classes[None])
    return batch.suppress(nms).to_instances([instances.image_size], [instances.image_size])[0]
