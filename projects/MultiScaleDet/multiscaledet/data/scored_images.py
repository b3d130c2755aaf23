"""The list of images that a file of detections was made on, so that `score` uses the run's own split."""

import json
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from ..errors import InputError
from .format_1_split import format_1_val
from .records import Dataset, Records
from .splits import training_splits

FILE_NAME = "scored_images.json"


def scored_images_text(dataset: Dataset, split: str) -> str:
    """The content of the list, which belongs beside the detections.json of that split."""
    return json.dumps({"split": split, "images": _relative(dataset, dataset.splits[split])}, indent=0)


def as_scored(
    dataset: Dataset,
    detections: Path,
    file_names: Collection[str],
    split: str | None = None,
    image_ids: Collection[object] = (),
) -> Dataset:
    """The data set in the splits that the detections were made on. They name their images by file name or by id.

    That is the split in the list beside a run's detections.json. Without a list, data that has no val gets the one that
    training holds out, if `split` asks for it or the detections lie within it. Otherwise nothing changes.
    """
    names = {PurePath(name).name for name in file_names if name}
    if detections.name == "detections.json" and (listing := detections.with_name(FILE_NAME)).is_file():
        listed_split, listed = _read(listing)
        in_list = names <= {PurePath(file).name for file in listed}
        if split in (None, listed_split) and in_list and (moved := _with_split(dataset, listed_split, listed)):
            return moved
    pool = dataset.splits.get("train")
    if "val" in dataset.splits or pool is None or len(pool) < 2 or not len(pool.boxes):
        return dataset
    if split != "val" and (split or not names or len(names) > max(len(pool) / 2, 1)):
        return dataset
    held_out, ids = training_splits(dataset), set() if names else set(map(str, image_ids))
    for val in (held_out.splits["val"], format_1_val(pool)):
        files = set(_relative(dataset, val))
        if names <= {PurePath(file).name for file in files} and ids <= set(map(str, val.image_ids)):
            return _with_split(dataset, "val", files) or dataset
    if split and not all(map(os.path.exists, pool.file_names)):
        raise InputError(
            f"{dataset.root}: has no val split, and without the images the held-out one cannot be found; "
            f"keep the run's {FILE_NAME} beside its detections.json"
        )
    return held_out if split else dataset


def _relative(dataset: Dataset, records: Records) -> list[str]:
    prefix = f"{dataset.root.as_posix()}/"
    return [PurePath(file).as_posix().removeprefix(prefix) for file in records.file_names]


def _read(listing: Path) -> tuple[str, set[str]]:
    try:
        content = json.loads(listing.read_text(encoding="utf-8"))
        return str(content["split"]), set(map(str, content["images"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{listing}: not a list of scored images ({error})") from error


def _with_split(dataset: Dataset, split: str, files: set[str]) -> Dataset | None:
    """The data set with exactly these files as that split, or None if it has none of them."""
    inside, rest, ids = [], {}, None
    for name, records in dataset.splits.items():
        listed = np.array([file in files for file in _relative(dataset, records)])
        if listed.any():
            inside.append(records.select(np.flatnonzero(listed)))
            ids = ids or dataset.category_ids_of(name)
        if name != split and not listed.all():
            rest[name] = records.select(np.flatnonzero(~listed))
    if ids is None:
        return None
    splits = rest | {split: sum(inside[1:], inside[0])}
    return replace(dataset, splits=splits, split_category_ids=dataset.split_category_ids | {split: ids})
