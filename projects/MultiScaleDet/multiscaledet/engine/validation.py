"""Scoring a detector on a split, over all processes."""

import json
import logging
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from tqdm import tqdm

from .. import hardware
from ..data.augmentation import Augmentation
from ..data.images import read_image
from ..data.loader import TrainingBatches
from ..data.records import Records
from ..errors import InputError
from ..evaluation.evaluator import DetectionEvaluator
from ..evaluation.summary import format_results
from ..files import replacing
from ..inference.detector import IMAGES_AT_ONCE, Detector

logger = logging.getLogger(__name__)

_LOSS_IMAGES = 32


def evaluation_batches(records: Records) -> Iterator[list[dict[str, Any]]]:
    """This process's share of the images, read ahead. Each has its "index", and "pixels" or an "error".

    The batches are the same however many processes share them, and so the results are too.
    """

    def read(index: int) -> dict[str, Any]:
        try:
            return {"index": index, "pixels": read_image(records[index])}
        except InputError as error:
            return {"index": index, "error": str(error)}

    order = np.argsort(records.widths / records.heights, kind="stable").tolist()  # like shapes can share a pass
    starts = range(0, len(order), IMAGES_AT_ONCE)[comm.get_rank() :: comm.get_world_size()]
    with ThreadPoolExecutor(4) as pool:
        ahead = None
        for start in tqdm(starts, "Evaluating", leave=False, disable=None if comm.is_main_process() else True):
            current, ahead = ahead, pool.map(read, order[start : start + IMAGES_AT_ONCE])
            if current:
                yield list(current)
        if ahead:
            yield list(ahead)


def evaluate(
    detector: Detector,
    batches: Iterator[list[dict[str, Any]]],
    evaluator: DetectionEvaluator,
    interrupted: Callable[[], bool] = lambda: False,
) -> dict[str, Any] | None:
    """The results, on every process, or None if `interrupted`. An unreadable image's objects count as missed."""
    nothing = Instances((1, 1), pred_boxes=Boxes(torch.empty(0, 4)), scores=torch.empty(0), pred_classes=torch.empty(0))
    errors = []
    for batch in batches:
        if interrupted():
            break
        found = iter(detector([item["pixels"] for item in batch if "pixels" in item]))
        evaluator.process(batch, [{"instances": next(found) if "pixels" in item else nothing} for item in batch])
        errors += [item["error"] for item in batch if "error" in item]
    if any(comm.all_gather(interrupted())):
        return None
    errors = sorted(error for part in comm.all_gather(errors) for error in part)
    for error in errors:
        logger.warning("Scored as having no detections: %s", error)
    return {**comm.all_gather(evaluator.evaluate())[0], "unreadable_images": errors}


@torch.no_grad()
def validation_loss(detector: Detector, records: Records, augmentation: Augmentation) -> float:
    """The mean training loss on the same few images each time, unaugmented."""
    plain = replace(augmentation.flips_only(), flip=0.0)
    batches = TrainingBatches(records, plain, batch_size=4, seed=0)
    totals = []
    with torch.random.fork_rng(), hardware.autocast(detector.device, detector.dtype):
        torch.manual_seed(0)
        for step in range(min(batches.steps_per_epoch, _LOSS_IMAGES // 4)):
            totals.append(float(sum(detector.model.batch_losses(batches[step, 0.0].inputs).values())))
    return statistics.fmean(totals)


def write_results(results: dict[str, Any], evaluator: DetectionEvaluator, folder: Path, metrics: Path) -> None:
    with replacing(folder / "detections.json") as partial:
        evaluator.write_detections(partial)
    with replacing(folder / "report.html") as partial:
        evaluator.write_report(partial, metrics)
    with replacing(folder / "results.json") as partial:
        partial.write_text(json.dumps(results, indent=2))
    print(format_results(results))
    logger.info("Wrote results.json, detections.json and report.html to %s", folder)
