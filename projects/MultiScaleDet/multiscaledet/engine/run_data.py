"""The data of a run: reading it, splitting it, and noticing when it has changed."""

import hashlib
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from omegaconf import DictConfig

from ..config import read_settings
from ..data.catalog import dataset_from_catalog, register_split
from ..data.dataset import load_dataset
from ..data.format_1_split import format_1_seen
from ..data.intensity import Intensity
from ..data.memory import SeenImages
from ..data.records import Dataset, Records
from ..data.splits import remember, scoring_splits, training_splits
from ..errors import InputError
from ..settings import Settings
from ..weights.checkpoint import Checkpoint
from .launch import on_main_process
from .resuming import require_same_classes
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


class Ancestor(NamedTuple):
    """The checkpoint that a run resumes, scores or starts from."""

    checkpoint: Checkpoint
    path: Path
    same_run: bool


@dataclass(frozen=True)
class RunData:
    dataset: Dataset  # with the splits that the run uses
    seen: SeenImages  # the images that the run's weights and their ancestors trained on
    catalog_names: dict[str, str]  # of the splits that are a registered data set, whole

    @cached_property
    def summaries(self) -> dict[str, dict[str, int | str]]:
        """For each split, its counts and a digest that changes with its images or labels, but not with their folder."""
        return {split: _summary(records, self.dataset.root) for split, records in self.dataset.splits.items()}

    def name_of(self, split: str) -> str:
        """The split's name in `DatasetCatalog`. One that has none is registered, under a name made from its content,
        since `COCOEvaluator` caches labels by name."""
        if split not in self.catalog_names:
            self.catalog_names[split] = f"{self.dataset.root.name}_{split}_{self.summaries[split]['digest']}"
            register_split(self.catalog_names[split], self.dataset, split)
        return self.catalog_names[split]

    def named(self, name: str) -> tuple[Dataset, str]:
        """The data set and split that a name stands for: a split's own name, or any name in `DatasetCatalog`."""
        splits = {split: split for split in self.dataset.splits} | {v: k for k, v in self.catalog_names.items()}
        if name in splits:
            return self.dataset, splits[name]
        other = dataset_from_catalog({"val": name})
        require_same_classes(self.dataset.class_names, other.class_names, name)
        return other.with_intensity(self.dataset.intensity), "val"

    def scored_split(self, wanted: str) -> str:
        """The split that results.json scores."""
        return next(split for split in (wanted, "val", "test", "train") if split in self.dataset.splits)


def _summary(records: Records, root: Path) -> dict[str, int | str]:
    digest, prefix = hashlib.sha256(), os.fsencode(root)
    for path in records.encoded_paths.tolist():
        with suppress(OSError):
            digest.update(b"%b %d" % (path.removeprefix(prefix), os.path.getsize(path)))  # noqa: PTH202
    for name in ("box_counts", "boxes", "classes", "iscrowd", "difficult"):
        digest.update(getattr(records, name).tobytes())
    return {"images": len(records), "objects": len(records.boxes), "digest": digest.hexdigest()[:12]}


def read_dataset(cfg: DictConfig) -> Dataset:
    """The config's data as it is stored, before any image is held out."""
    return _read(read_settings(cfg))


def _read(settings: Settings) -> Dataset:
    data, folder = settings.data, RunFolder(settings.train.output_dir)
    if names := {split: name for split, name in (("train", data.train_dataset), ("val", data.val_dataset)) if name}:
        return dataset_from_catalog(names, masks=data.masks)
    if data.root:
        return load_dataset(Path(data.root).expanduser(), masks=data.masks)
    if not data.generated_scenes:
        raise InputError("no data: add data.root=FOLDER, a folder with COCO, VOC, YOLO, LabelMe or CVAT labels")
    return load_dataset(on_main_process(lambda: folder.generate_scenes(data.generated_scenes)), masks=data.masks)


def prepare_data(settings: Settings, ancestor: Ancestor | None = None, *, training: bool = True) -> RunData:
    """Read the data, and split it so that no image that the ancestor trained on is scored as held out."""
    data = settings.data
    if training and data.val_dataset and not data.train_dataset:
        raise InputError("data.val_dataset needs data.train_dataset, since the two take the place of data.root")
    whole = _read(settings)

    def split() -> tuple[Dataset, SeenImages]:
        protocol, seen = data.protocol or None, None
        if ancestor and (state := ancestor.checkpoint.trained_images) is not None:
            seen = SeenImages.from_state(state)
        elif ancestor:
            names = ancestor.checkpoint.class_names
            seen = format_1_seen(whole, protocol, ancestor.path, same_run=ancestor.same_run, class_names=names)
        if not training:
            return scoring_splits(whole, protocol, seen), seen or SeenImages()
        dataset = training_splits(whole, protocol, seen)
        return dataset, remember(dataset, seen)

    dataset, seen = on_main_process(split)
    if ancestor and ancestor.same_run:
        dataset = dataset.with_intensity(Intensity.from_state(ancestor.checkpoint.intensity))
    sizes = ", ".join(f"{len(records):,} {name}" for name, records in dataset.splits.items())
    logger.info("%s: %d classes; %s images.", dataset.root, len(dataset.class_names), sizes)
    if training and (masks := dataset.splits["train"].masks):
        logger.info("%d of the %d training objects have a mask.", masks.present.sum(), len(masks.present))
    is_whole = data.val_dataset and len(dataset.splits.get("val", ())) == len(whole.splits["val"])
    return RunData(dataset, seen, {"val": data.val_dataset} if is_whole else {})
