"""DATASETS.ROOT: a labelled folder as data sets of the catalog, without scoring what the weights trained on."""

from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog

from ..data.catalog import register_split
from ..data.dataset import load_dataset
from ..data.format_1_split import format_1_seen
from ..data.intensity import Intensity
from ..data.memory import SeenImages
from ..data.splits import remember, scoring_splits, training_splits

FOLDER = "folder"  # the splits are registered as folder_train, folder_val and folder_test


def register_folder(
    root: str, weights: object, path: Path | None, *, masks: bool, training: bool, same_run: bool
) -> dict[str, Any]:
    """Register the splits for the `weights` that were read from `path`. Returns what a checkpoint keeps of the data."""
    stored = weights if isinstance(weights, dict) else {}
    dataset, seen = load_dataset(root, masks=masks), None
    is_format_1 = stored.get("format_version") == 1
    if same_run and (is_format_1 or stored.get("intensity")):
        dataset = dataset.with_intensity(Intensity.from_state(stored.get("intensity")))
    if stored.get("trained_images"):
        seen = SeenImages.from_state(stored["trained_images"])
    elif path and is_format_1:
        seen = format_1_seen(dataset, None, path, same_run=same_run, class_names=stored["class_names"])
    dataset = (training_splits if training else scoring_splits)(dataset, None, seen)
    for split in ("train", "val", "test"):  # an earlier run in this process may have had others
        DatasetCatalog.pop(f"{FOLDER}_{split}", None)
    for split in dataset.splits:
        register_split(f"{FOLDER}_{split}", dataset, split)
    return (
        {"trained_images": remember(dataset, seen).state(), "intensity": dataset.intensity.state()} if training else {}
    )
