"""Scoring a model with the trainer's loaders and evaluators, and writing the results."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.evaluation import DatasetEvaluator

from .. import hardware
from ..data.scored_images import scored_images_text
from ..evaluation.summary import format_results
from ..inference.detector import Detector
from ..inference.evaluate import Input, Scored, detect_inputs, process_batches
from .loaders import ScoringLoader, as_rgb
from .step import advising_on_memory

logger = logging.getLogger(__name__)


def advising_on_scoring_memory() -> AbstractContextManager[None]:
    return advising_on_memory("evaluation", "lower data.size, or test.sizes if it has several, or set data.tile")


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode within the block. Afterwards each layer has its own mode back, which a hook may have set."""
    modes = {layer: layer.training for layer in model.modules()}
    model.eval()
    try:
        yield
    finally:
        model.train(modes[model])
        for layer, mode in modes.items():
            layer.training = mode


@torch.no_grad()
def process_loader(
    detector: Detector,
    loader: Iterable[list[Input]],
    evaluator: DatasetEvaluator,
    interrupted: Callable[[], bool] = lambda: False,
) -> list[str] | None:
    """As `process_batches`, for our loader or any other. Another's images are not resized again."""
    if isinstance(loader, ScoringLoader):
        return process_batches(partial(detect_inputs, detector), loader.batches, evaluator, interrupted)
    to_rgb = as_rgb(loader)

    def predict(inputs: list[Input]) -> Any:
        with hardware.autocast(detector.device, detector.dtype):
            return detector.model(to_rgb(inputs))

    return process_batches(predict, loader, evaluator, interrupted)


def numbers_in(results: Any) -> Any:
    """The numbers among an evaluator's nested results, as JSON can hold them: NaN and all else become None."""
    if isinstance(results, Mapping):
        return {str(key): numbers_in(value) for key, value in results.items()}
    try:
        return float(results) if math.isfinite(results) else None
    except (TypeError, ValueError):
        return None


def write_results(
    scored: Scored, folder: Path, metrics: Path, writing: Callable[[Path], AbstractContextManager[Path]]
) -> None:
    """`metrics` is the metrics.json whose curves the report shows."""
    results, evaluator = scored
    with writing(folder / "detections.json") as file:
        evaluator.write_detections(file)
    with writing(folder / "scored_images.json") as file:
        file.write_text(scored_images_text(evaluator.dataset, evaluator.split), encoding="utf-8")
    with writing(folder / "report.html") as file:
        evaluator.write_report(file, metrics)
    with writing(folder / "results.json") as file:
        file.write_text(json.dumps(results, indent=2), encoding="utf-8")
    print(format_results(results))
    logger.info("Wrote results.json, detections.json and report.html to %s", folder)
