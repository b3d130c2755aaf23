"""Training batches.

Each is a function of the seed and its step alone, so a resumed run needs no loader state, and the number of workers or
processes changes nothing.
"""

import math
import os
from collections import abc
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from numpy.random import Generator, default_rng

from ..errors import InputError
from .augmentation import Augmentation
from .images import ImageError, read_image
from .preprocessing import to_tensor
from .records import Records
from .sample import Sample
from .user_transforms import Mapper, run_mapper
from .workers import in_processes, in_threads

_ORDER, _SIZE, _IMAGE = range(3)  # separate random streams
_MAX_TRIES = 50


class Batch(NamedTuple):
    inputs: list[dict[str, Any]]  # Detectron2's format, with the "files" that each image was made of
    damaged: dict[str, str]  # unreadable file -> why


class TrainingBatches(torch.utils.data.Dataset):
    """Indexed by (step, the run's progress from 0 to 1). Gives this process's share of that step's images."""

    def __init__(
        self, records: Records, augmentation: Augmentation, batch_size: int, seed: int, rank: int = 0, world: int = 1
    ) -> None:
        self.records, self.augmentation = records, augmentation
        self.batch_size, self.seed = batch_size, seed
        self.slots = range(rank, batch_size, world)
        self.steps_per_epoch = math.ceil(len(records) / batch_size)
        self._latest = -1, np.empty(0, int)  # an epoch and its order, in one value because threads share it
        if records.intensity.ranges and hasattr(augmentation.mapper, "image_format"):
            raise InputError(
                "Detectron2's DatasetMapper would lose the contrast of these images, which have more than 8 bits; "
                "use augmentation.transforms, or a mapper that calls multiscaledet.read_image"
            )

    def members(self, step: int) -> np.ndarray:
        """The records of a step. Where ratios are kept, a batch holds similar shapes, to save padding."""
        epoch, position = divmod(step, self.steps_per_epoch)
        latest, order = self._latest
        if epoch != latest:
            rng = default_rng([self.seed, _ORDER, epoch])
            order = np.resize(rng.permutation(len(self.records)), self.steps_per_epoch * self.batch_size)
            if self.augmentation.keep_ratio:
                order = order[np.argsort((self.records.widths < self.records.heights)[order], kind="stable")]
            order = rng.permutation(order.reshape(-1, self.batch_size))
            self._latest = epoch, order
        return order[position]

    def _first_readable[T](
        self, read: abc.Callable[[int], T | None], index: int, rng: Generator, damaged: dict[str, str]
    ) -> tuple[str, T]:
        """The record's file and what `read` makes of it, or another record's if it is damaged or skipped."""
        cause = "augmentation.mapper skipped it"
        for _ in range(_MAX_TRIES):
            file = os.fsdecode(self.records.encoded_paths[index])
            try:
                if (result := read(index)) is not None:
                    return file, result
            except ImageError as error:
                damaged[file] = cause = str(error)
            except OSError as error:  # from a mapper that reads the file itself
                damaged[file] = cause = f"{file}: {error}"
            index = int(rng.integers(len(self.records)))
        raise InputError(f"{_MAX_TRIES} training images in a row could not be read; the last: {cause}")

    def _sample(self, index: int) -> Sample:
        records = self.records
        rows = np.arange(*records.offsets[index : index + 2])
        rows = rows[~records.iscrowd[rows]]
        file = os.fsdecode(records.encoded_paths[index])
        image = read_image({"file_name": file, "ignore_exif": records.ignore_exif[index]}, records.intensity)
        return Sample(image, records.boxes[rows], records.classes[rows], self._draw_masks(rows, file, image))

    def _mapped(self, mapper: Mapper, index: int, rng: Generator, damaged: dict[str, str]) -> dict[str, Any]:
        file, item = self._first_readable(lambda i: run_mapper(mapper, self.records[i], rng), index, rng, damaged)
        return item | {"files": (file,)}

    def _draw_masks(self, rows: np.ndarray, file: str, image: np.ndarray) -> list[np.ndarray | None]:
        try:
            return self.records.masks.select(rows).draw(*image.shape[:2]) if self.records.masks else []
        except ValueError as error:
            raise ImageError(file, f"its masks cannot be drawn: {error}") from error

    def __getitem__(self, key: tuple[int, float]) -> Batch:
        step, progress = key
        augmentation = self.augmentation
        if progress > 1 - augmentation.plain_ending:
            augmentation = augmentation.flips_only()
        members = self.members(step).tolist()
        size = augmentation.draw_size(default_rng([self.seed, _SIZE, step]))
        # Group norm sees the padding, so every process and pass pads to the shape of the whole batch.
        shapes = [augmentation.shape(int(self.records.heights[i]), int(self.records.widths[i]), size) for i in members]
        canvas = np.max(shapes, axis=0).tolist()
        batch = Batch([], {})
        for slot in self.slots:
            rng = default_rng([self.seed, _IMAGE, step, slot])
            if augmentation.mapper:
                batch.inputs.append(self._mapped(augmentation.mapper, members[slot], rng, batch.damaged))
                continue
            others = rng.integers(len(self.records), size=3).tolist() if rng.random() < augmentation.mosaic else []
            read = [self._first_readable(self._sample, i, rng, batch.damaged) for i in (members[slot], *others)]
            files, samples = zip(*read, strict=True)
            image, boxes, classes, masks = augmentation(samples, size, rng)
            instances = Instances(image.shape[:2], gt_boxes=Boxes(torch.from_numpy(boxes.astype(np.float32))))
            instances.gt_classes = torch.from_numpy(classes.astype(np.int64))
            if any(mask is not None for mask in masks):  # an empty mask then stands for none
                empty = np.zeros(image.shape[:2], np.uint8)
                instances.gt_masks = BitMasks(np.stack([empty if mask is None else mask for mask in masks]))
            batch.inputs.append({"image": to_tensor(image), "instances": instances, "canvas": canvas, "files": files})
        return batch


def load_batches(
    batches: TrainingBatches,
    keys: abc.Iterable[tuple[int, float]],
    workers: int,
    device: torch.device | None = None,
) -> abc.Generator[Batch, None, None]:
    """The batches for these keys, prepared ahead by `workers`, and ready to copy to `device`. Close it when done."""
    gpu = None
    if device is not None and device.type == "cuda":
        gpu = torch.cuda.current_device() if device.index is None else device.index

    def pinned(batch: Batch) -> Batch:
        if gpu is not None:
            with torch.cuda.device(gpu):  # a new thread starts on GPU 0, and pinning would take memory there
                for item in batch.inputs:
                    item["image"] = item["image"].pin_memory()
        return batch

    if not workers:
        yield from (pinned(batches[key]) for key in keys)
    elif batches.augmentation.runs_user_code:
        with closing(in_processes(batches.__getitem__, keys, workers)) as loaded:
            yield from map(pinned, loaded)
    else:
        yield from in_threads(lambda key: pinned(batches[key]), keys, workers)


def sample_images(records: Records, count: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Images as the recommended recipe trains on them, with their boxes and classes."""
    strongest = Augmentation([640, 480], flip=0.5, zoom=(0.75, 1.33), mosaic=0.3, color=0.3)
    batches = TrainingBatches(records, strongest, count, seed=0)
    return [
        (
            np.ascontiguousarray(item["image"].permute(1, 2, 0).numpy()[..., ::-1]),
            item["instances"].gt_boxes.tensor.numpy(),
            item["instances"].gt_classes.numpy(),
        )
        for item in batches[0, 0.0].inputs
    ]
