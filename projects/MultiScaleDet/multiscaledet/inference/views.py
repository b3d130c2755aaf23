"""Running a model on images: at one size, or at several sizes, mirrored and in tiles with the results merged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from detectron2.structures import Instances

from ..data.preprocessing import check_size, check_tile, fitted_shape, resize, tile_shape, to_tensor
from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.batches import Detections
from ..ops.nms import Suppression
from .onnx_model import OnnxModel
from .tiles import detect_in_tiles

_PIXELS_A_BATCH = {"cpu": 500_000, "cuda": 16_000_000}  # on a CPU, larger batches fall out of the cache


@dataclass(frozen=True)
class Views:
    """The config's `test` group."""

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

    def detect(self, model: BaseDetector | OnnxModel, images: Sequence[np.ndarray]) -> list[Instances]:
        detect = (
            (lambda batch: list(map(model, batch))) if isinstance(model, OnnxModel) else partial(self._merge, model)
        )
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
            count = max(_PIXELS_A_BATCH.get(model.device.type, 0) // (height * width), 1)
            for start in range(0, len(members), count):
                batch, inputs = members[start : start + count], []
                for index in batch:
                    rows, columns = images[index].shape[:2]
                    resized = resize(images[index], shapes[index])
                    pixels = to_tensor(cv2.flip(resized, 1) if mirrored else resized)
                    inputs.append({"image": pixels, "height": rows, "width": columns})
                found.update(zip(batch, (output["instances"] for output in model(inputs)), strict=True))
        if mirrored:
            for instances in found.values():
                boxes = instances.pred_boxes.tensor
                boxes[:, 0::2] = instances.image_size[1] - boxes[:, 0::2].flip(1)
        return [found[index] for index in range(len(images))]


def _suppress(instances: Instances, nms: Suppression) -> Instances:
    batch = Detections(instances.pred_boxes.tensor[None], instances.scores[None], instances.pred_classes[None])
    return batch.suppress(nms).to_instances([instances.image_size], [instances.image_size])[0]
