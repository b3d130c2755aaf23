"""Scores a file of detections against a folder of labels. It needs no images and no PyTorch."""

from pathlib import Path
from typing import Any

from ..data.dataset import Dataset, load_dataset
from ..data.splits import training_splits
from ..errors import InputError
from .detection_files import ImageKey, read_detections
from .image_lookup import ELSEWHERE, ImageLookup
from .scoring import Scoring


def score_detections(data: str | Path, detections: str | Path, split: str | None = None) -> dict[str, Any]:
    """The keys of results.json, for COCO results JSON or a folder of VOC devkit text files.

    Without `split`, it is the one that the detections are on.
    """
    dataset, source = load_dataset(data, require_images=False), Path(detections).expanduser()
    found = read_detections(source, dataset.class_names)
    lookup = ImageLookup(dataset, found.image_keys, source)
    if _means_held_out(dataset, split, found.image_keys):
        held_out = training_splits(dataset)
        held_out_lookup = ImageLookup(held_out, found.image_keys, source)
        if split or held_out_lookup.count_in("val") == len(found.image_keys):
            dataset, lookup = held_out, held_out_lookup
    split = split or lookup.choose_split()
    if split not in dataset.splits:
        raise InputError(f"{data}: has no split {split!r}, only {', '.join(dataset.splits)}")
    rows = found.rows
    rows[:, 0] = lookup.positions_in(split)[rows[:, 0].astype(int)]
    rows[:, 1] = found.class_indices(dataset, split)[rows[:, 1].astype(int)]
    return Scoring(dataset, split, rows[rows[:, 0] != ELSEWHERE]).results


def _means_held_out(dataset: Dataset, split: str | None, keys: list[ImageKey]) -> bool:
    """Whether the detections may be on the validation images that training holds out when the data has none."""
    train = dataset.splits.get("train")
    if "val" in dataset.splits or train is None or len(train) < 2 or not len(train.boxes):
        return False
    return split == "val" if split else bool(keys) and all(key.file_name for key in keys)
