"""Detectron2's sampler and mapper, as a stream of batches that can start again at any step."""

import random
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.data.detection_utils import SizeMismatchError
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..errors import InputError
from .run_config import missing_data

Record = dict[str, Any]


def seed_everything(*numbers: int) -> None:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class _MappedBatches(Dataset):
    """Indexed by a step and its records' indices. The step seeds the augmentation, whichever worker runs it."""

    def __init__(self, records: Sequence[Record], mapper: DatasetMapper, seed: tuple[int, int]) -> None:
        self.records, self.mapper, self.seed = records, mapper, seed

    def __getitem__(self, key: tuple[int, list[int]]) -> list[Record] | InputError:
        step, indices = key
        seed_everything(*self.seed, step)
        batch = []
        for record in map(self.records.__getitem__, indices):
            try:
                batch.append(self.mapper(record))
            except (OSError, SizeMismatchError) as error:  # returned, since a worker would bury it in a traceback
                return InputError(f"{record['file_name']}: {error}")
        return batch


def _unchanged[T](batch: T) -> T:
    return batch


class TrainingBatches:
    """The batches of `cfg`'s training data. What a step gets depends on the seed and the step alone."""

    def __init__(self, cfg: CfgNode) -> None:
        self.size, left_over = divmod(cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size())
        if left_over:
            raise InputError(f"SOLVER.IMS_PER_BATCH must be a multiple of the {comm.get_world_size()} processes")
        seed_everything(cfg.SEED)  # the sampler draws its own seed
        try:
            parts = build_detection_train_loader.from_config(cfg)
        except (AssertionError, OSError, ValueError) as error:
            raise missing_data(", ".join(cfg.DATASETS.TRAIN), error) from error
        self.records, self.sampler, self.mapper = parts["dataset"], parts["sampler"], parts["mapper"]
        self.seed = cfg.SEED, comm.get_rank()
        self.workers, self.by_shape = cfg.DATALOADER.NUM_WORKERS, cfg.DATALOADER.ASPECT_RATIO_GROUPING
        for key, field in (("MASK_ON", "segmentation"), ("KEYPOINT_ON", "keypoints")):
            objects = (one for record in self.records for one in record.get("annotations", []))
            if cfg.MODEL[key] and not all(field in one for one in objects if not one.get("iscrowd")):
                raise InputError(f"MODEL.{key} is True, but some training objects have no {field}; set it to False")

    def _indices(self) -> Iterator[list[int]]:
        waiting: dict[bool, list[int]] = {}  # wide images and tall ones, which need less padding apart
        for index in map(int, self.sampler):
            record = self.records[index]
            is_wide = self.by_shape and record.get("width", 0) > record.get("height", 0)
            waiting.setdefault(is_wide, []).append(index)
            if len(waiting[is_wide]) == self.size:
                yield waiting.pop(is_wide)

    def from_step(self, start: int) -> Iterator[list[Record]]:
        keys: Any = islice(enumerate(self._indices()), start, None)
        mapped = _MappedBatches(self.records, self.mapper, self.seed)
        loader = DataLoader(mapped, None, sampler=keys, num_workers=self.workers, collate_fn=_unchanged)
        for step, batch in zip(count(start), loader):
            if isinstance(batch, InputError):
                raise batch
            seed_everything(*self.seed, step, 1)  # for the model's own sampling of anchors and regions
            yield batch
