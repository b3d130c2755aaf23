"""`multiscaledet export`: one ONNX file, written only once it has given the PyTorch model's results."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.structures import Instances

from ..errors import InputError
from ..files import make_folder, replacing
from ..inference.detector import Detector
from ..inference.onnx_model import METADATA, OnnxModel, require_packages
from ..inference.views import Views
from ..modeling.base import BaseDetector

logger = logging.getLogger(__name__)

_PROBE_SHAPES = ((480, 640), (1001, 563), (97, 97), (150, 700))
_PIXEL_TOLERANCE, _SCORE_TOLERANCE = 0.5, 0.002
_SHARE_ALIKE = 0.9  # rounding can swap two close scores, and with them the box that survives


def export_onnx(checkpoint: Path, output: Path, overrides: Iterable[str] = ()) -> None:
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the exported file's name must end in .onnx")
    if checkpoint.suffix.lower() == ".onnx":
        raise InputError(f"{checkpoint}: already exported; name the .pth checkpoint")
    require_packages("onnx", "onnxscript", "onnxruntime")
    detector = Detector.from_checkpoint(checkpoint, overrides, device="cpu", precision="fp32")
    make_folder(output.parent)
    sizes = detector.views.sizes
    views = replace(detector.views, sizes=[sizes[len(sizes) // 2]], flip=False)
    if views != detector.views:
        logger.warning("The file holds one size and no flip: %s. Choose another with test.sizes=[[W,H]].", *views.sizes)
    values = (detector.class_names, detector.category_ids, detector.score_threshold, asdict(views))
    metadata = {key: json.dumps(value) for key, value in zip(METADATA, values, strict=True)}
    try:
        content, compared = _checked_graph(detector.model, views, metadata)
        if not compared:
            logger.info("The model detects nothing in the trial images, so it is checked without its score thresholds.")
            _drop_thresholds(detector.model)
            _, compared = _checked_graph(detector.model, views, metadata)
    except InputError as error:
        raise InputError(f"{checkpoint}: {error}") from error
    with replacing(output) as partial:
        partial.write_bytes(content)
    logger.info("Wrote %s (%.0f MB), checked against PyTorch on %d detections.", output, len(content) / 1e6, compared)


def _checked_graph(model: BaseDetector, views: Views, metadata: dict[str, str]) -> tuple[bytes, int]:
    """The file's content, and the number of detections that it was checked on."""
    from .onnx_graph import build_graph

    probes, views = list(_probes()), replace(views, tile=0)
    with torch.no_grad():
        expected = views.detect(model, probes)
    try:
        content = build_graph(model, views.sizes[0], views.keep_ratio, metadata).SerializeToString()
        found = views.detect(OnnxModel(content), probes)
    except Exception as error:  # tracing runs the model's code, which may be the user's own
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        raise InputError(
            f"this {type(model).__name__} cannot be exported to ONNX ({cause}). "
            "MFSMNet and the improved Faster R-CNN can; run this model with Detector"
        ) from error
    total = sum(max(len(one), len(other)) for one, other in zip(expected, found, strict=True))
    alike = sum(map(_count_alike, expected, found))
    if alike < _SHARE_ALIKE * total:
        raise InputError(f"the ONNX graph gave only {alike} of PyTorch's {total} detections, so no file was written")
    return content, total


def _probes() -> Iterator[np.ndarray]:
    """Blotchy pictures of several shapes."""
    rng = np.random.default_rng(0)
    for rows, columns in _PROBE_SHAPES:
        layers = [cv2.resize(rng.normal(128, 110, (cells, cells, 3)), (columns, rows)) for cells in (4, 12, 40)]
        yield np.mean(layers, axis=0).clip(0, 255).astype(np.uint8)


def _count_alike(expected: Instances, found: Instances) -> int:
    alike = (
        (torch.cdist(expected.pred_boxes.tensor, found.pred_boxes.tensor, p=torch.inf) <= _PIXEL_TOLERANCE)
        & ((expected.scores[:, None] - found.scores).abs() <= _SCORE_TOLERANCE)
        & (expected.pred_classes[:, None] == found.pred_classes)
    )
    return int(alike.any(1).sum())


def _drop_thresholds(model: BaseDetector) -> None:
    model.nms = replace(model.nms, min_score=0.0)
    for module in model.modules():
        if hasattr(module, "score_threshold"):
            vars(module)["score_threshold"] = 0.0
