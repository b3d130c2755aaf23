"""A model that `multiscaledet export` wrote, as an ONNX or an OpenVINO file. docs/export.md describes the files."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from ..data.preprocessing import fitted_shape, resize
from ..errors import InputError, require_choice
from ..modeling.batches import Detections
from ..ops.nms import Suppression
from .runtimes import NOT_OURS, RUNTIMES, OnnxRuntime, OpenVino, Runtime


@dataclass(frozen=True)
class Metadata:
    """What a file holds beside its graph. Each field is stored as JSON, and older files lack the optional ones."""

    class_names: list[str]
    category_ids: list[int | str]
    score_threshold: float
    test: dict[str, Any]  # the fields of `Views`
    class_thresholds: list[float] | None = None  # by class index
    intensity: dict[str, Any] | None = None  # the checkpoint's mapping of image values to 0..255
    trained_images: dict[str, Any] | None = None  # recognises the training images, and holds none of their pixels
    nms: dict[str, Any] | None = None  # the fields of the last `Suppression`
    input_shape: list[int] | None = None  # of a static graph: batch, height, width, 3
    padding_color: list[int] | None = None  # BGR, for the part of a static graph's input that an image leaves free

    def to_strings(self) -> dict[str, str]:
        return {name: json.dumps(value) for name, value in vars(self).items()}

    @classmethod
    def from_strings(cls, stored: dict[str, str]) -> "Metadata":
        return cls(**{item.name: json.loads(stored[item.name]) for item in fields(cls) if item.name in stored})


def is_exported(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in RUNTIMES


class ExportedModel:
    """Takes BGR images of any size and gives each one's final detections. It runs on the CPU.

    With `network_only`, the runtime leaves resizing and the last suppression to this class. OpenCV and the package's
    own NMS give the same results as the graph's operators, several milliseconds sooner.
    """

    def __init__(self, runtime: Runtime, *, network_only: bool = False) -> None:
        self.runtime, self.network_only = runtime, network_only
        self.metadata = Metadata.from_strings(runtime.metadata)

    @classmethod
    def load(cls, path: Path, device: str = "auto", precision: str = "auto") -> "ExportedModel":
        require_choice("the device of an exported model", device, ("auto", "cpu"))
        require_choice("the precision of an exported model", precision, ("auto", "fp32"))
        if not path.is_file():
            raise InputError(f"{path}: no such exported model")
        is_openvino = path.suffix.lower() == ".xml"
        try:
            runtime = OpenVino(path, network_only=True) if is_openvino else OnnxRuntime(path)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except Exception as error:  # neither runtime has a base class for its errors
            raise InputError(f"{path}: the file is cut short, damaged or not an exported model") from error
        try:
            return cls(runtime, network_only=is_openvino)
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: {NOT_OURS}") from error

    def __call__(self, images: Sequence[np.ndarray]) -> list[Instances]:
        if self.metadata.input_shape is None:
            return list(map(self._detect_dynamic, images))
        count = self.metadata.input_shape[0]
        batches = (images[start : start + count] for start in range(0, len(images), count))
        return [found for batch in batches for found in self._detect_static(batch)]

    def _detect_dynamic(self, image: np.ndarray) -> Instances:
        own, test = image.shape[:2], self.metadata.test
        if self.network_only:
            shape = fitted_shape(own[0], own[1], test["sizes"][0], test["keep_ratio"])
            return self._padded_detections(resize(image, shape)).to_instances([shape], [own])[0]
        boxes, scores, classes = map(torch.from_numpy, self.runtime(np.ascontiguousarray(image)))
        return Instances(own, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)

    def _detect_static(self, images: Sequence[np.ndarray]) -> list[Instances]:
        pixels, shapes = fill_static_input(images, self.metadata)
        detections = Detections(*(field[: len(images)] for field in self._padded_detections(pixels)))
        found = detections.to_instances(shapes, [image.shape[:2] for image in images])
        return [instances[instances.pred_boxes.nonempty()] for instances in found]  # a box may lie in the padding

    def _padded_detections(self, pixels: np.ndarray) -> Detections:
        outputs = map(torch.from_numpy, self.runtime(np.ascontiguousarray(pixels)))
        if not self.network_only:
            return Detections(*outputs)
        edges, scores = outputs
        boxes = torch.cat([-edges[3:5], edges[:2]]).permute(1, 2, 0)
        return Detections(boxes, scores, -edges[5].long()).suppress(Suppression(**self.metadata.nms or {}))


def fill_static_input(images: Sequence[np.ndarray], metadata: Metadata) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """A static graph's input, and the height and width that each image has in it.

    An image is stretched to the input's size if the model was trained so. Otherwise it keeps its aspect ratio, and is
    padded on the right or below.
    """
    assert metadata.input_shape is not None
    _, height, width, _ = metadata.input_shape
    pixels, shapes = np.empty(metadata.input_shape, np.uint8), []
    pixels[:] = np.tile(np.array(metadata.padding_color, np.uint8), (width, 1))  # whole rows copy fastest
    for slot, image in zip(pixels, images, strict=False):
        own, (rows, columns) = image.shape[:2], (height, width)
        if metadata.test["keep_ratio"]:
            zoom = min(height / own[0], width / own[1])
            rows, columns = (max(int(side * zoom + 0.5), 1) for side in own)
        slot[:rows, :columns] = resize(image, (rows, columns))
        shapes.append((rows, columns))
    return pixels, shapes
