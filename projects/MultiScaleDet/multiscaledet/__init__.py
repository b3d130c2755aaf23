"""Multi-scale object detection on Detectron2."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .config import load_config
    from .data.dataset import load_dataset
    from .data.images import read_image
    from .evaluation.score import score_detections
    from .inference.detector import Detector
    from .modeling.parts import register_part
    from .ops.nms import soft_nms
    from .stock.config import add_config

__all__ = [
    "Detector",
    "InputError",
    "add_config",
    "load_config",
    "load_dataset",
    "read_image",
    "register_part",
    "score_detections",
    "soft_nms",
]

# Detectron2 and fvcore script a few functions when they are imported. Users can do nothing about this warning.
warnings.filterwarnings("ignore", r"`torch\.jit\.script", FutureWarning)

# Imported on first use: PyTorch takes seconds to load, and `--help` needs none of it.
_MODULES = {
    "Detector": ".inference.detector",
    "add_config": ".stock.config",
    "compare_runs": ".tables.compare",
    "DetectionEvaluator": ".evaluation.evaluator",
    "register_dataset": ".data.catalog",
    "review_labels": ".evaluation.review.labels",
    "train": ".api",
    "load_config": ".config",
    "load_dataset": ".data.dataset",
    "read_image": ".data.images",
    "register_part": ".modeling.parts",
    "score_detections": ".evaluation.score",
    "soft_nms": ".ops.nms",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
