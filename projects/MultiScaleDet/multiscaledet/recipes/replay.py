"""Training on each batch several times for one pass through the frozen layers, which cost far more than the head."""

import logging
import math
from typing import Any

import torch
from numpy.random import default_rng

from ..data.loader import Batch
from ..engine.loaders import Feed, StepFeed
from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.hybrid.detector import HybridDetector
from ..modeling.hybrid.head import Encoded

logger = logging.getLogger(__name__)

_MOST_BYTES = 2 * 2**30
_STREAM = 3  # of random numbers, after the loader's own
_HOST = torch.device("cpu")


class Replay(Feed):
    """Every `repeats`th step takes a new batch. The others take one of the latest `window`, whose maps are kept.

    A step's batch still depends only on the seed and the step: a resumed run encodes the batches that it lacks.
    """

    def __init__(self, source: StepFeed, model: BaseDetector, repeats: int) -> None:
        if not (isinstance(model, HybridDetector) and model.frozen):
            raise InputError(f"train.repeats={repeats} needs custom.py's detector with model.frozen=true")
        self.source, self.model, self.repeats = source, model, repeats
        batches = source.batches
        pixels = math.prod(batches.augmentation.max_size or batches.augmentation.size) * len(batches.slots)
        size = pixels * sum(2 * channels / stride**2 for stride, channels in model.widths.items())  # in bf16
        self.window = max(int(_MOST_BYTES / size), 1)
        self.kept: dict[int, Batch] = {}
        self.on_host = False

    def index_at(self, step: int) -> int:
        """Which of the source's batches that step trains on."""
        newest, turn = divmod(step, self.repeats)
        if not turn:
            return newest
        generator = default_rng([self.source.batches.seed, _STREAM, step])
        return newest - int(generator.integers(min(self.window, newest + 1)))

    def open(self, first_step: int) -> None:
        self.source.open(math.ceil(first_step / self.repeats), steps_each=self.repeats)

    def close(self) -> None:
        self.source.close()
        self.kept = {}

    def batch(self, step: int) -> Batch:
        index = self.index_at(step)
        if index not in self.kept:
            self.kept = {key: kept for key, kept in self.kept.items() if key > step // self.repeats - self.window}
            self.kept[index] = self._encode(self.source.batch(index))
        return _moved(self.kept[index], self.model.device) if self.on_host else self.kept[index]

    def _encode(self, batch: Batch) -> Batch:
        items = []
        for part in [[item] for item in batch.inputs] if self.on_host else [batch.inputs]:
            for item, encoded in zip(part, self.model.encode_inputs(part), strict=True):
                items.append({"encoded": encoded, "instances": item["instances"], "files": item["files"]})
        return _moved(Batch(items, batch.damaged), _HOST) if self.on_host else Batch(items, batch.damaged)

    def free_memory(self) -> bool:
        if self.on_host:
            return False
        logger.warning("The device ran out of memory, so the kept feature maps move to the host's memory.")
        self.kept, self.on_host = {index: _moved(batch, _HOST) for index, batch in self.kept.items()}, True
        return True


def _moved(batch: Batch, device: torch.device) -> Batch:
    def move(value: Any) -> Any:
        if isinstance(value, list):
            return [move(item) for item in value]
        return None if value is None else value.to(device, non_blocking=device != _HOST)

    return Batch([{**item, "encoded": Encoded(*map(move, item["encoded"]))} for item in batch.inputs], batch.damaged)
