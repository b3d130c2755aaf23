"""Scores a file of detections against a folder of labels. It needs no images and no PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import load_dataset
from ..data.records import Dataset
from ..data.scored_images import as_scored
from ..errors import InputError
from .conventions.reading import interpret
from .detection_files import read_detections
from .scoring import Scoring


def score_detections(
    data: str | Path, detections: str | Path, split: str | None = None, *, as_written: bool = False
) -> dict[str, Any]:
    """Score COCO results JSON, or a folder of VOC devkit text files, and return the keys of results.json.

    Without `split`, it is the one that the detections are on. A file in another common convention, such as corner
    boxes or classes counted from 1, is read in that convention if the labels clearly show it. `as_written` turns
    that off.

        results = score_detections("my_folder", "detections.json", split="test")
        print(results["AP50"], results["per_class"]["cat"]["AP"])
    """
    dataset = load_dataset(data, require_images=False)
    return Scoring(*read_rows(dataset, Path(detections).expanduser(), split, as_written)).results


def read_rows(dataset: Dataset, path: Path, split: str | None, as_written: bool) -> tuple[Dataset, str, np.ndarray]:
    """What `Scoring` takes: the data set as it was split for these detections, their split, and their rows."""
    found = read_detections(path, dataset.class_names)
    names = [key.file_name for key in found.image_keys if key.file_name]
    dataset = as_scored(dataset, path, names, split, [key.image_id for key in found.image_keys if not key.file_name])
    if split and split not in dataset.splits:
        raise InputError(f"{dataset.root}: has no split {split!r}, only {', '.join(dataset.splits)}")
    return dataset, *interpret(found, dataset, split, as_written)
