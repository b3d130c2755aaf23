"""A model that `multiscaledet export` wrote, as an ONNX or an OpenVINO file. docs/export.md describes the files."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from ..data.preprocessing import resize
from ..errors import InputError, require_choice
from ..ops.nms import EMPTY
from .runtimes import RUNTIMES, Runtime


@dataclass(frozen=True)
class Metadata:
    """What an exported file holds beside its graph. Each field is stored as JSON; older files lack the optional ones."""

    class_names: list[str]
    category_ids: list[int | str]
    score_threshold: float
    test: dict[str, Any]  # the fields of `Views`
    class_thresholds: dict[str, float] = field(default_factory=dict)  # by class name
    intensity: dict[str, Any] | None = None  # the checkpoint's mapping of image values to 0..255
    trained_images: Any = None  # the checkpoint's memory of the images that it was trained on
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
    """Takes BGR images of any size and gives each one's final detections. It runs on the CPU."""

    def __init__(self, runtime: Runtime, metadata: Metadata) -> None:
        self.runtime, self.metadata = runtime, metadata

    @classmethod
    def load(cls, path: Path, device: str = "auto", precision: str = "auto") -> "ExportedModel":
        require_choice("the device of an exported model", device, ("auto", "cpu"))
        require_choice("the precision of an exported model", precision, ("auto", "fp32"))
        if not path.is_file():
            raise InputError(f"{path}: no such exported model")
        try:
            runtime = RUNTIMES[path.suffix.lower()](path)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except Exception as error:  # neither runtime has a base class for its errors
            raise InputError(f"{path}: the file is cut short, damaged or not an exported model") from error
        try:
            return cls(runtime, Metadata.from_strings(runtime.metadata))
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: not written by `multiscaledet export`, or it has lost its metadata") from error

    def __call__(self, images: Sequence[np.ndarray]) -> list[Instances]:
        if self.metadata.input_shape is None:
            return [_instances(image, *self.runtime(np.ascontiguousarray(image))) for image in images]
        found, count = [], self.metadata.input_shape[0]
        for start in range(0, len(images), count):
            batch = images[start : start + count]
            pixels, scales = fill_static_input(batch, self.metadata)
            for image, scale, boxes, scores, classes in zip(batch, scales, *self.runtime(pixels), strict=False):
                instances = _instances(image, boxes * scale, scores, classes)
                instances.pred_boxes.clip(instances.image_size)
                found.append(instances[(instances.scores != EMPTY) & instances.pred_boxes.nonempty()])
        return found


def fill_static_input(images: Sequence[np.ndarray], metadata: Metadata) -> tuple[np.ndarray, list[np.ndarray]]:
    """A static graph's input, and for each image the four factors that scale boxes back to its own pixels.

    An image is stretched to the input's size if the model was trained so. Otherwise it keeps its aspect ratio, and is
    padded on the right or below.
    """
    assert metadata.input_shape is not None
    _, height, width, _ = metadata.input_shape
    pixels, scales = np.empty(metadata.input_shape, np.uint8), []
    pixels[:] = np.tile(np.array(metadata.padding_color, np.uint8), (width, 1))  # whole rows copy fastest
    for slot, image in zip(pixels, images, strict=False):
        own, (rows, columns) = image.shape[:2], (height, width)
        if metadata.test["keep_ratio"]:
            zoom = min(height / own[0], width / own[1])
            rows, columns = (max(int(side * zoom + 0.5), 1) for side in own)
        slot[:rows, :columns] = resize(image, (rows, columns))
        scales.append(np.array([own[1] / columns, own[0] / rows] * 2, np.float32))
    return pixels, scales


def _instances(image: np.ndarray, *outputs: np.ndarray) -> Instances:
    boxes, scores, classes = map(torch.from_numpy, outputs)
    return Instances(image.shape[:2], pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
