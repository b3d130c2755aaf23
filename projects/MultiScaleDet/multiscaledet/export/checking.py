"""Comparing an exported file's detections with the PyTorch model's."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.structures import Instances

from ..inference.exported import ExportedModel, Metadata
from ..inference.runtimes import RUNTIMES
from ..inference.views import Views
from ..modeling.base import BaseDetector

_TRIAL_SHAPES = ((480, 640), (1001, 563), (97, 97), (150, 700))
_PIXEL_TOLERANCE, _SCORE_TOLERANCE = 0.5, 0.002
LEAST_SHARE_ALIKE = 0.9  # rounding can swap two close scores, and with them the box that survives


class Trial:
    """A few images and the model's detections in them. Without `images`, it generates pictures of several shapes."""

    def __init__(self, model: BaseDetector, metadata: Metadata, images: Sequence[np.ndarray] = ()) -> None:
        self.images = list(images[: len(_TRIAL_SHAPES)]) or _generated_pictures()
        views = replace(Views(**metadata.test), tile=0)
        if metadata.input_shape:  # images that fill the input, so that both sides see the same pixels
            self.images = [cv2.resize(image, views.sizes[0]) for image in self.images]
            views = replace(views, keep_ratio=False)
        with torch.no_grad():
            self.expected = views.detect(model, self.images)
        self.count = sum(map(len, self.expected))

    def share_alike(self, path: Path) -> float:
        """The share of detections that the whole graph in the file has in common with the model."""
        found = ExportedModel(RUNTIMES[path.suffix](path))(self.images)
        total = sum(max(len(one), len(other)) for one, other in zip(self.expected, found, strict=True))
        return sum(map(count_alike, self.expected, found)) / total if total else 1.0


def _generated_pictures() -> list[np.ndarray]:
    """Coloured blotches of three sizes, laid over each other."""
    rng, pictures = np.random.default_rng(0), []
    for rows, columns in _TRIAL_SHAPES:
        layers = [cv2.resize(rng.normal(128, 110, (side, side, 3)), (columns, rows)) for side in (4, 12, 40)]
        pictures.append(np.mean(layers, axis=0).clip(0, 255).astype(np.uint8))
    return pictures


def count_alike(expected: Instances, found: Instances) -> int:
    """How many of `expected` are in `found`, with the same class and nearly the same box and score."""
    alike = (
        (torch.cdist(expected.pred_boxes.tensor, found.pred_boxes.tensor, p=torch.inf) <= _PIXEL_TOLERANCE)
        & ((expected.scores[:, None] - found.scores).abs() <= _SCORE_TOLERANCE)
        & (expected.pred_classes[:, None] == found.pred_classes)
    )
    return int(alike.any(1).sum())


def without_thresholds(model: BaseDetector) -> BaseDetector:
    """A copy that keeps its weakest detections too."""
    model = copy.deepcopy(model)
    model.nms = replace(model.nms, min_score=0.0)
    for module in model.modules():
        if hasattr(module, "score_threshold"):
            vars(module)["score_threshold"] = 0.0
    return model
