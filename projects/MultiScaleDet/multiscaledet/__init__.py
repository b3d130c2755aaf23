"""Multi-scale object detection on Detectron2."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .api import train
    from .config import load_config
    from .data.catalog import register_dataset
    from .data.dataset import load_dataset
    from .data.images import read_image
    from .evaluation.evaluator import DetectionEvaluator
    from .evaluation.review.labels import review_labels
    from .evaluation.score import score_detections
    from .inference.detector import Detector
    from .modeling.parts import register_part
    from .ops.nms import soft_nms
    from .stock.config import add_config
    from .tables.compare import compare_runs

__all__ = [
    "DetectionEvaluator",
    "Detector",
    "InputError",
    "add_config",
    "compare_runs",
    "load_config",
    "load_dataset",
    "read_image",
    "register_dataset",
    "register_part",
    "review_labels",
    "score_detections",
    "soft_nms",
    "train",
]

# Detectron2 and fvcore script a few functions when they are imported. Users can do nothing about this warning.
warnings.filterwarnings("ignore", r"`torch\.jit\.script", FutureWarning)

# Imported on first use: PyTorch takes seconds to load, and `--help` needs none of it.
_MODULES = {
    "DetectionEvaluator": ".evaluation.evaluator",
    "Detector": ".inference.detector",
    "add_config": ".stock.config",
    "compare_runs": ".tables.compare",
    "load_config": ".config",
    "load_dataset": ".data.dataset",
    "read_image": ".data.images",
    "register_dataset": ".data.catalog",
    "register_part": ".modeling.parts",
    "review_labels": ".evaluation.review.labels",
    "score_detections": ".evaluation.score",
    "soft_nms": ".ops.nms",
    "train": ".api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
