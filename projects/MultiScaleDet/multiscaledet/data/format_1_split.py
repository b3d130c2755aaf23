"""The split that the runs of checkpoint format 1 had, and what such a run must be taken to have trained on.

It shuffles the pool by position, so it holds only while no image is added.
"""

import json
import os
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
    dataset: Dataset, protocol: str | None, checkpoint: str | os.PathLike[str], *, same_run: bool
) -> SeenImages:
    """The memory that a format 1 checkpoint lacks: it is taken to have trained on all but its validation images.

    With `same_run`, those stay as they were. A new run drops the ones that are copies of training images.
    """
    splits = (protocol_splits(dataset, protocol) or dataset).splits
    pool = splits.get("train") or splits.get("val")
    if pool and len(pool) > 1 and not {"train", "val"} <= splits.keys():
        scored = _scored_files(pool, Path(checkpoint).with_name("detections.json"))
        if "train" in splits or 0 < len(scored) < len(pool):  # else it is data for scoring alone
            splits = splits | _splits_of_run(pool, scored)

    def pictures(*names: str) -> np.ndarray:
        files = [file for name in names if name in splits for file in splits[name].file_names]
        return distinct(fingerprints(files, dataset.root))

    trained, held_out = pictures("train"), pictures("val", "test")
    if not same_run:
        held_out = held_out[~find_copies(held_out, trained, np.ones(len(trained), bool))]
    return SeenImages(trained, held_out)


def format_1_val(pool: Records) -> Records:
    return hold_out_by_position(pool, min(max(1, round(_SHARE * len(pool))), _MOST_IMAGES))[1]


def _splits_of_run(pool: Records, scored: set[str]) -> dict[str, Records]:
    """If the pool has changed, the shuffle gives other images, but the run's detections still name its own."""
    val = set(format_1_val(pool).file_names)
    if not scored <= val and len(scored) < len(pool):
        val = scored
    held = np.array([file in val for file in pool.file_names])
    return {"train": pool.select(np.flatnonzero(~held)), "val": pool.select(np.flatnonzero(held))}


def _scored_files(pool: Records, detections: Path) -> set[str]:
    """The pool's files whose paths end as an image's in the detections does."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        names = {Path(entry["file_name"]).parts for entry in json.loads(detections.read_text(encoding="utf-8"))}
        lengths = set(map(len, names))
        return {file for file in pool.file_names if any(Path(file).parts[-count:] in names for count in lengths)}
    return set()
