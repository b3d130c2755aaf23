"""Training batches. Each is a function of the seed and its step alone, so a resumed run needs no loader state, and
the number of workers or processes changes nothing."""

import math
import signal
from collections import abc
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from numpy.random import Generator, default_rng

from ..errors import InputError
from .augmentation import Augmentation, Sample
from .images import read_image
from .preprocessing import to_tensor
from .records import Records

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
        self._epoch, self._order = -1, np.empty(0, int)

    def members(self, step: int) -> np.ndarray:
        """The records of a step. Where ratios are kept, a batch holds like shapes, which wastes less on padding."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = default_rng([self.seed, _ORDER, epoch])
            order = np.resize(rng.permutation(len(self.records)), self.steps_per_epoch * self.batch_size)
            if self.augmentation.keep_ratio:
                order = order[np.argsort((self.records.widths < self.records.heights)[order], kind="stable")]
            self._epoch, self._order = epoch, rng.permutation(order.reshape(-1, self.batch_size))
        return self._order[position]

    def read(self, index: int, rng: Generator, damaged: dict[str, str]) -> tuple[str, Sample]:
        """The record's file and content, or another's if it cannot be read."""
        for _ in range(_MAX_TRIES):
            record = self.records[index]
            rows = np.arange(*self.records.offsets[index : index + 2])
            rows = rows[~self.records.iscrowd[rows]]
            try:
                image = read_image(record)
                masks = self._draw_masks(rows, record["file_name"], image)
            except InputError as error:
                damaged[record["file_name"]] = last_error = str(error)
                index = int(rng.integers(len(self.records)))
                continue
            return record["file_name"], Sample(image, self.records.boxes[rows], self.records.classes[rows], masks)
        raise InputError(f"{_MAX_TRIES} training images in a row could not be read; the last: {last_error}")

    def _draw_masks(self, rows: np.ndarray, file: str, image: np.ndarray) -> list[np.ndarray | None]:
        try:
            return self.records.masks.select(rows).draw(*image.shape[:2]) if self.records.masks else []
        except ValueError as error:
            raise InputError(f"{file}: its masks cannot be drawn: {error}") from error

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
            others = rng.integers(len(self.records), size=3).tolist() if rng.random() < augmentation.mosaic else []
            files, samples = zip(*(self.read(i, rng, batch.damaged) for i in (members[slot], *others)), strict=True)
            image, boxes, classes, masks = augmentation(samples, size, rng)
            instances = Instances(
                image.shape[:2], gt_boxes=Boxes(torch.tensor(boxes).float()), gt_classes=torch.tensor(classes).long()
            )
            if any(mask is not None for mask in masks):  # an empty mask then stands for none
                empty = np.zeros(image.shape[:2], np.uint8)
                instances.gt_masks = BitMasks(np.stack([empty if mask is None else mask for mask in masks]))
            batch.inputs.append({"image": to_tensor(image), "instances": instances, "canvas": canvas, "files": files})
        return batch


class _ErrorsAsValues(torch.utils.data.Dataset):
    """A loader worker would bury the message in a traceback."""

    def __init__(self, batches: TrainingBatches) -> None:
        self.batches = batches

    def __getitem__(self, key: tuple[int, float]) -> Batch | InputError:
        try:
            return self.batches[key]
        except InputError as error:
            return error


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    for number in (signal.SIGINT, signal.SIGTERM):  # the trainer saves first, and then ends its workers
        signal.signal(number, signal.SIG_IGN)


def load_batches(
    batches: TrainingBatches, keys: abc.Iterable[tuple[int, float]], workers: int, pin: bool
) -> abc.Generator[Batch, None, None]:
    """Close the iterator when done with it."""
    loader = torch.utils.data.DataLoader(
        _ErrorsAsValues(batches),
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_start_worker,
    )
    iterator: Any = iter(loader)
    try:
        for batch in iterator:
            if isinstance(batch, InputError):
                raise batch
            yield batch
    finally:
        if workers:
            iterator._shutdown_workers()  # they ignore the signal that would end them at exit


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
