"""The data of a run, and what the config takes from it."""

import logging
from pathlib import Path

from omegaconf import DictConfig

from ..data.dataset import load_dataset
from ..data.records import Dataset
from ..data.scenes import write_scenes
from ..data.splits import training_splits
from ..errors import InputError
from ..files import make_folder
from .launch import on_main_process

logger = logging.getLogger(__name__)


def read_dataset(cfg: DictConfig) -> Dataset:
    root = cfg.data.root
    if not root:
        if not (count := cfg.data.generated_scenes):
            raise InputError("no data: add data.root=FOLDER, a folder with VOC, COCO or YOLO labels")
        root = Path(cfg.train.output_dir).expanduser() / "scenes"

        def generate() -> None:
            make_folder(root)
            write_scenes(root, count, max(count // 8, 1))

        on_main_process(generate)
    return load_dataset(Path(root).expanduser(), masks=cfg.data.get("masks", False))


def fit_config(cfg: DictConfig, dataset: Dataset) -> None:
    """Take the number of classes from the data, and leave room for its most crowded image."""
    cfg.model.num_classes = len(dataset.class_names)
    most = max(int(records.box_counts.max()) for records in dataset.splits.values())
    if not dataset.is_official_coco and 2 * most > cfg.model.nms.top_k:
        cfg.model.nms.top_k = 2 * most
        logger.info("Keeping up to %d detections an image, since one image has %d objects.", 2 * most, most)


def prepare_dataset(cfg: DictConfig, training: bool = True) -> Dataset:
    dataset = read_dataset(cfg)
    if training or "train" in dataset.splits:  # data made for evaluation alone is scored whole
        dataset = training_splits(dataset, cfg.data.protocol or None)
    sizes = ", ".join(f"{len(records):,} {split}" for split, records in dataset.splits.items())
    logger.info("%s: %d classes; %s images.", dataset.root, len(dataset.class_names), sizes)
    if training and (masks := dataset.splits["train"].masks):
        logger.info("%d of the %d training objects have a mask.", masks.present.sum(), len(masks.present))
    fit_config(cfg, dataset)
    return dataset


def scored_split(cfg: DictConfig, dataset: Dataset) -> str:
    """The split that results.json scores."""
    return next(split for split in (cfg.data.score_split, "val", "test") if split in dataset.splits)
