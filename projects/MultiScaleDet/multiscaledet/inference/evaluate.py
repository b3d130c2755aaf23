"""Scoring a detector on one split of a data set, over all processes."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm

from ..data.images import read_image
from ..data.records import Dataset, Record, Records
from ..errors import InputError
from ..evaluation.evaluator import DetectionEvaluator
from ..progress import progress_bar

logger = logging.getLogger(__name__)

_MOST_IMAGES, _MOST_PIXELS = 16, 32_000_000  # in one batch; a larger image is a batch of its own

Input = dict[str, Any]  # a Detectron2 input


class Detects(Protocol):
    """A `Detector`, or any function from a list of BGR arrays to their detections."""

    def __call__(self, images: list[Any], /) -> list[Instances]: ...


class Scored(NamedTuple):
    results: dict[str, Any]  # the content of results.json
    evaluator: DetectionEvaluator  # writes detections.json and report.html


@dataclass
class EvaluationBatches:
    """This process's share of a split, as lists of Detectron2 inputs, read one batch ahead.

    An input is a record with its "index" in the split, and either its BGR "pixels" or the "error" that reading gave.
    The batches are the same however many processes share them, and so the results are too.
    """

    records: Records
    read: Callable[[Record], np.ndarray] = read_image

    def __post_init__(self) -> None:
        areas = (self.records.widths.astype(np.int64) * self.records.heights).tolist()
        by_shape = np.argsort(self.records.widths / self.records.heights, kind="stable")  # like shapes share a pass
        batches: list[list[int]] = []
        pixels = 0
        for index in by_shape.tolist():
            pixels += areas[index]
            if not batches or len(batches[-1]) == _MOST_IMAGES or pixels > _MOST_PIXELS:
                batches.append([])
                pixels = areas[index]
            batches[-1].append(index)
        self._batches = batches[comm.get_rank() :: comm.get_world_size()]
        self.image_count = sum(map(len, self._batches))

    def __len__(self) -> int:
        return len(self._batches)

    def _input(self, index: int) -> Input:
        record = self.records[index]
        item = {**{key: value for key, value in record.items() if key != "annotations"}, "index": index}
        try:
            return {**item, "pixels": self.read(record)}
        except InputError as error:
            return {**item, "error": str(error)}

    def __iter__(self) -> Iterator[list[Input]]:
        with ThreadPoolExecutor(4) as pool:
            ahead = None
            for batch in self._batches:
                current, ahead = ahead, pool.map(self._input, batch)
                if current:
                    yield list(current)
            if ahead:
                yield list(ahead)


def detect_inputs(detector: Detects, batch: list[Input]) -> list[dict[str, Instances]]:
    """Detectron2's outputs for one of the `EvaluationBatches`. An unreadable image gets no detections."""
    nothing = Instances(
        (1, 1), pred_boxes=Boxes(torch.empty(0, 4)), scores=torch.empty(0), pred_classes=torch.empty(0).long()
    )
    found = iter(detector([item["pixels"] for item in batch if "pixels" in item]))
    return [{"instances": next(found) if "pixels" in item else nothing} for item in batch]


def process_batches(
    predict: Callable[[list[Input]], list[dict[str, Instances]]],
    batches: Iterable[list[Input]],
    evaluator: DatasetEvaluator,
    interrupted: Callable[[], bool] = lambda: False,
) -> list[str] | None:
    """Show the evaluator every batch's detections. Returns all processes' read errors, or None if `interrupted`."""
    evaluator.reset()
    errors = []
    for batch in progress_bar(batches, "Evaluating", leave=False) if comm.is_main_process() else batches:
        if interrupted():
            break
        evaluator.process(batch, predict(batch))
        errors += [item["error"] for item in batch if "error" in item]
    if any(comm.all_gather(interrupted())):
        return None
    errors = sorted(error for part in comm.all_gather(errors) for error in part)
    for error in errors:
        logger.warning("Scored as having no detections: %s", error)
    return errors


def collect_results(evaluator: DetectionEvaluator, errors: list[str]) -> Scored:
    """The results of the processed batches, on every process."""
    return Scored({**comm.all_gather(evaluator.score())[0], "unreadable_images": errors}, evaluator)


def score_split(
    detector: Detects, dataset: Dataset, split: str, read: Callable[[Record], np.ndarray] = read_image
) -> Scored:
    """Detect in every image of the split and score the result. `read` turns a record into a BGR array."""
    evaluator = DetectionEvaluator(dataset, split)
    batches = EvaluationBatches(dataset.splits[split], read)
    errors = process_batches(lambda batch: detect_inputs(detector, batch), batches, evaluator)
    return collect_results(evaluator, errors or [])
