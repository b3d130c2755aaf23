"""The trainer's loaders, and the feeds that give each step its batch from ours or from a subclass's."""

import itertools
import logging
import os
import random
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..data.loader import Batch, TrainingBatches, load_batches
from ..data.preprocessing import fitted_shape, resize, to_tensor
from ..data.records import Dataset
from ..errors import InputError
from ..inference.evaluate import EvaluationBatches, Input
from ..inference.views import Views
from ..progress import progress_bar
from .step import step_seed

logger = logging.getLogger(__name__)

_MOST_WASTED_BATCHES = 200  # in a row


@dataclass
class TrainLoader:
    """An endless series of batches, each a list of Detectron2 inputs with an RGB "image" and its "instances"."""

    batches: TrainingBatches
    workers: int | None
    device: torch.device
    steps: int | None = None  # of the run, if that is known; the last ones may be augmented less

    def read(self, keys: Iterable[tuple[int, float]]) -> Generator[Batch, None, None]:
        workers = self.workers
        if workers is None:  # a CPU that trains has no cores to spare until it has many
            cores = (os.cpu_count() or 1) // max(torch.cuda.device_count(), 1)
            workers = min(8, cores // (8 if self.device.type == "cpu" else 2))
        return load_batches(self.batches, keys, workers, device=self.device)

    def __iter__(self) -> Iterator[list[Input]]:
        keys = ((step, min(step / self.steps, 1.0) if self.steps else 0.0) for step in itertools.count())
        with closing(self.read(keys)) as batches:
            yield from (batch.inputs for batch in batches)


@dataclass
class ScoringLoader:
    """A split's images one at a time, as Detectron2's test loader gives them: RGB, at the first test size.

    The trainer takes `batches` instead, whose whole images it can also mirror, tile and detect in at other sizes.
    """

    batches: EvaluationBatches
    views: Views

    def __len__(self) -> int:
        return self.batches.image_count

    def __iter__(self) -> Iterator[list[Input]]:
        for item in itertools.chain.from_iterable(self.batches):
            if "error" in item:
                raise InputError(item["error"])
            pixels = item.pop("pixels")
            shape = fitted_shape(pixels.shape[0], pixels.shape[1], self.views.sizes[0], self.views.keep_ratio)
            yield [{**item, "image": to_tensor(resize(pixels, shape))}]


def as_rgb(loader: object) -> Callable[[list[Input]], list[Input]]:
    """What makes a loader's batch RGB, as our models need it. Detectron2's `DatasetMapper` may be set to BGR."""
    links = ("dataset", "_dataset", "_map_func", "_obj")  # from a stock loader, through its wrappers, to its mapper

    def is_bgr(part: object, depth: int) -> bool:
        inner = [vars(part)[link] for link in links if link in getattr(part, "__dict__", ())] if depth else []
        return getattr(part, "image_format", None) == "BGR" or any(is_bgr(each, depth - 1) for each in inner)

    if is_bgr(loader, 8):
        return lambda inputs: [{**item, "image": item["image"].flip(0)} for item in inputs]
    return lambda inputs: inputs


class Feed:
    """Gives each step its batch, and the same one again if a step is repeated or a run resumed."""

    def open(self, first_step: int) -> None:
        raise NotImplementedError

    def batch(self, step: int) -> Batch:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def free_memory(self) -> bool:
        """Called when the device is out of memory. True if some was freed."""
        return False


class StepFeed(Feed):
    """Our own loader's batches, which can start at any step."""

    def __init__(self, loader: TrainLoader, progress_at: Callable[[int], float]) -> None:
        self.loader, self.batches, self.progress_at = loader, loader.batches, progress_at

    def open(self, first_step: int, steps_each: int = 1) -> None:
        """With `steps_each`, one batch stands for that many of the run's steps, and `first_step` counts batches."""
        self._next, self._steps_each = first_step, steps_each
        self._ahead = self.loader.read(map(self._key, itertools.count(first_step)))

    def _key(self, index: int) -> tuple[int, float]:
        return index, self.progress_at(index * self._steps_each)

    def batch(self, step: int) -> Batch:
        if step != self._next:
            return self.batches[self._key(step)]
        self._next += 1
        return next(self._ahead)

    def close(self) -> None:
        self._ahead.close()


class IteratedFeed(Feed):
    """Any iterable of batches, such as Detectron2's loader. A resumed run reads up to its step again.

    The global random generators are seeded for each batch, so a loader that draws from them repeats itself. The
    loader does not know which images were held out from its data, so they are taken out of its batches.
    """

    def __init__(self, loader: Iterable[list[Input]], seed: int, dataset: Dataset) -> None:
        self.loader, self.seed, self._as_rgb = loader, seed, as_rgb(loader)
        val, train = ({*map(os.path.realpath, dataset.splits[split].file_names)} for split in ("val", "train"))
        self._held_out, self._has_warned = val - train, False

    def open(self, first_step: int) -> None:
        self._batches, self._step = self._epochs(), -1
        if first_step:
            logger.info("Reading the loader's first %d batches again, to go on where the run stopped.", first_step)
            for step in progress_bar(range(first_step), "Catching up", leave=False):
                self.batch(step)

    def _epochs(self) -> Generator[list[Input], None, None]:
        while True:
            is_empty, wasted = True, 0
            for inputs in self.loader:
                if kept := self._without_held_out(inputs):
                    is_empty, wasted = False, 0
                    yield kept
                elif (wasted := wasted + 1) > _MOST_WASTED_BATCHES:
                    raise InputError("build_train_loader's result gives only images of the val split")
            if is_empty:
                raise InputError("build_train_loader's result has no more batches; it must be endless or start again")

    def _without_held_out(self, inputs: list[Input]) -> list[Input]:
        kept = [item for item in inputs if os.path.realpath(item.get("file_name", "")) not in self._held_out]
        if len(kept) < len(inputs) and not self._has_warned:
            logger.warning("The training loader also gives images of the val split. They are left out of its batches.")
            self._has_warned = True
        return kept

    def batch(self, step: int) -> Batch:
        if step != self._step:
            seed_globally(step_seed(self.seed, step) ^ 1)  # not the seed that the model draws from
            self._step, self._latest = step, next(self._batches)
        return Batch(self._as_rgb(self._latest), {})

    def close(self) -> None:
        self._batches.close()


def seed_globally(seed: int) -> None:
    """The generators that other libraries' samplers and augmentations draw from."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """`seed_globally` within the block. The program's own Python and NumPy generators then go on as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed_globally(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def files_of(inputs: list[dict[str, Any]]) -> list[str]:
    return [str(file) for item in inputs for file in item.get("files", [item.get("file_name", "an unnamed image")])]
