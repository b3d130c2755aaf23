"""An exported model, run by ONNX Runtime."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from ..errors import InputError, require_choice

INPUT = "image"
OUTPUTS = ("boxes", "scores", "classes")
METADATA = ("class_names", "category_ids", "score_threshold", "test")  # each value is JSON


def require_packages(*names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise InputError(f"ONNX files need packages that are not installed: pip install {' '.join(missing)}")


class OnnxModel:
    """Resizes, detects and suppresses by itself, on the CPU."""

    def __init__(self, content: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_mem_pattern = False  # it would plan, and keep, a block for every size of image
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    @classmethod
    def load(cls, path: Path, device: str, precision: str) -> tuple["OnnxModel", dict[str, Any]]:
        """The model and its metadata."""
        require_packages("onnxruntime")
        require_choice("the device of an ONNX file", device, ("auto", "cpu"))
        require_choice("the precision of an ONNX file", precision, ("auto", "fp32"))
        if not path.is_file():
            raise InputError(f"{path}: no such ONNX file")
        try:
            model = cls(path.read_bytes())
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise InputError(f"{path}: the file is cut short, damaged or not an ONNX model") from error
        stored = model.session.get_modelmeta().custom_metadata_map
        try:
            return model, {key: json.loads(stored[key]) for key in METADATA}
        except (KeyError, ValueError) as error:
            raise InputError(f"{path}: not written by `multiscaledet export`, or it has lost its metadata") from error

    def __call__(self, image: np.ndarray) -> Instances:
        boxes, scores, classes = map(torch.from_numpy, self.session.run(OUTPUTS, {INPUT: np.ascontiguousarray(image)}))
        return Instances(image.shape[:2], pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
