"""Training on each batch several times for one pass through the frozen layers, which cost far more than the head."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from numpy.random import default_rng

from ..data.loader import Batch, TrainingBatches
from ..errors import InputError
from ..modeling.hybrid.detector import HybridDetector

_MOST_BYTES = 2 * 2**30
_STREAM = 3  # of random numbers, after the loader's own


class Replay:
    """Every `repeats`th step takes a new batch, and the others one of the latest `window`, whose maps are kept.

    A step's batch still depends on the seed and the step alone: a resumed run encodes again what it finds missing.
    """

    def __init__(self, batches: TrainingBatches, model: Any, repeats: int, progress_at: Callable[[int], float]) -> None:
        self.batches, self.model, self.repeats, self.progress_at = batches, model, repeats, progress_at
        self.window = 1
        self._kept: dict[int, Batch] = {}
        if repeats > 1:
            if not (isinstance(model, HybridDetector) and model.frozen):
                raise InputError(f"train.repeats={repeats} needs custom.py's detector with model.frozen=true")
            pixels = math.prod(batches.augmentation.max_size or batches.augmentation.size) * len(batches.slots)
            size = pixels * sum(2 * channels / stride**2 for stride, channels in model.widths.items())
            self.window = max(int(_MOST_BYTES / size), 1)

    def source(self, step: int) -> int:
        """The loader's index of this step's batch."""
        newest, turn = divmod(step, self.repeats)
        if not turn:
            return newest
        return newest - int(default_rng([self.batches.seed, _STREAM, step]).integers(min(self.window, newest + 1)))

    def new_keys(self, first_step: int) -> Iterator[tuple[int, float]]:
        """What the loader must read, from that step on."""
        return map(self._key, itertools.count(math.ceil(first_step / self.repeats)))

    def _key(self, index: int) -> tuple[int, float]:
        return index, self.progress_at(index * self.repeats)

    def batch(self, step: int, loader: Iterator[Batch]) -> Batch:
        if self.repeats == 1:
            return next(loader)
        index = self.source(step)
        if index not in self._kept:
            is_new = step % self.repeats == 0
            inputs, damaged = next(loader) if is_new else self.batches[self._key(index)]
            self._kept = {key: kept for key, kept in self._kept.items() if key > step // self.repeats - self.window}
            encodings = self.model.encode_inputs(inputs)
            items = [
                {"encoded": encoded, "instances": item["instances"], "files": item["files"]}
                for item, encoded in zip(inputs, encodings, strict=True)
            ]
            self._kept[index] = Batch(items, damaged)
        return self._kept[index]
