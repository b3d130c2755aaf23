"""The data of `--int8`: training images to calibrate on, and the val split to score."""

import copy
from pathlib import Path

import numpy as np

from ..data.dataset import load_dataset
from ..data.images import read_image
from ..data.memory import SeenImages
from ..data.preprocessing import fitted_shape, resize, tile_shape
from ..data.splits import training_splits
from ..inference.detector import Detector
from ..inference.exported import ExportedModel, Metadata, fill_static_input

CALIBRATION_IMAGES = 64


def calibration_images(detector: Detector, folder: Path) -> list[np.ndarray]:
    """Training images drawn at random, at the model's size. Where the detector uses tiles, each gives one tile."""
    seen = None if detector.seen_images is None else SeenImages.from_state(detector.seen_images)
    records = training_splits(load_dataset(folder).with_intensity(detector.intensity), None, seen).splits["train"]
    views, rng, images = detector.views, np.random.default_rng(0), []
    for index in rng.permutation(len(records))[:CALIBRATION_IMAGES].tolist():
        image = read_image(records[index])
        rows, columns = tile_shape(image.shape[0], image.shape[1], views.sizes[0], views.tile)
        top, left = rng.integers([image.shape[0] - rows + 1, image.shape[1] - columns + 1])
        tile = image[top : top + rows, left : left + columns]
        images.append(np.array(resize(tile, fitted_shape(rows, columns, views.sizes[0], views.keep_ratio))))
    return images


def graph_inputs(images: list[np.ndarray], metadata: Metadata) -> list[np.ndarray]:
    if metadata.input_shape is None:
        return images
    count = metadata.input_shape[0]
    batches = (np.arange(start, start + count) % len(images) for start in range(0, len(images), count))
    return [fill_static_input([images[index] for index in batch], metadata)[0] for batch in batches]


def score_on_val(detector: Detector, folder: Path, exported: Path | None = None) -> dict[str, float]:
    """AP and AP50 of the detector, or of its `exported` file on the same images."""
    if exported:
        detector = copy.copy(detector)
        detector.model = ExportedModel.load(exported)
    results = detector.evaluate(folder, split="val")
    return {key: results[key] or 0.0 for key in ("AP", "AP50")}
