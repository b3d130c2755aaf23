"""The split that the runs of checkpoint format 1 had, and what such a run must be taken to have trained on.

It shuffles the pool by position, so it holds only while no image is added.
"""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from .fingerprints import fingerprints
from .look_alikes import find_copies
from .memory import SeenImages, distinct
from .protocols import hold_out_by_position, protocol_splits
from .records import Dataset, Records

_SHARE, _MOST_IMAGES = 0.1, 2000


def format_1_seen(
    dataset: Dataset,
    protocol: str | None,
    checkpoint: str | os.PathLike[str],
    *,
    same_run: bool,
    class_names: Collection[str] = (),
) -> SeenImages:
    """The memory that a format 1 checkpoint lacks: it is taken to have trained on all but its validation images.

    With `same_run`, those stay as they were. A new run drops the ones that are copies of training images, and starts
    with no memory if the checkpoint's `class_names` or its run's detections show that it trained on other data.
    """
    splits = (protocol_splits(dataset, protocol) or dataset).splits
    named = _named_images(Path(checkpoint).with_name("detections.json"))
    scored = _matching([file for records in splits.values() for file in records.file_names], named)
    other_classes = class_names and set(class_names).isdisjoint(dataset.class_names)
    if not same_run and not scored and (named or other_classes):
        return SeenImages()
    files = {name: records.file_names for name, records in splits.items()}
    pool = splits.get("train") or splits.get("val")
    if {"train", "val"} <= splits.keys():
        files["val"] = [file for file in files["val"] if file in scored] or files[
            "val"
        ]  # others may be later additions
    elif pool and len(pool) > 1:
        scored &= set(pool.file_names)
        if "train" in splits or 0 < len(scored) < len(pool):  # else it is data for scoring alone
            files |= _files_of_run(pool, scored)

    def pictures(*names: str) -> np.ndarray:
        return distinct(fingerprints([file for name in names for file in files.get(name, ())], dataset.root))

    trained, held_out = pictures("train"), pictures("val", "test")
    if not same_run:
        held_out = held_out[~find_copies(held_out, trained, np.ones(len(trained), bool))]
    return SeenImages(trained, held_out)


def format_1_val(pool: Records) -> Records:
    """The images that a format 1 run held out of this pool."""
    return hold_out_by_position(pool, min(max(1, round(_SHARE * len(pool))), _MOST_IMAGES))[1]


def _files_of_run(pool: Records, scored: set[str]) -> dict[str, list[str]]:
    """If the pool has changed, the shuffle gives other images, but the run's detections still name its own."""
    val = set(format_1_val(pool).file_names)
    if not scored <= val and len(scored) < len(pool):
        val = scored
    return {"train": [file for file in pool.file_names if file not in val], "val": list(val)}


def _named_images(detections: Path) -> set[tuple[str, ...]]:
    """The parts of each path in a run's detections, if the file is there."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        names = {entry["file_name"] for entry in json.loads(detections.read_text(encoding="utf-8"))}
        return {Path(name).parts for name in names}
    return set()


def _matching(files: list[str], endings: set[tuple[str, ...]]) -> set[str]:
    lengths = set(map(len, endings))
    return {file for file in files if any(Path(file).parts[-count:] in endings for count in lengths)}
