"""Validation during a run: when it is due, which checkpoint is the best, and when to stop early."""

import copy
import hashlib
import json
import logging
import math
import statistics
import time
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from detectron2.engine import HookBase, hooks
from detectron2.utils import comm

from .. import hardware
from ..data.augmentation import Augmentation
from ..data.images import read_image
from ..data.loader import TrainingBatches
from ..data.preprocessing import tile_shape
from ..data.records import Records
from ..errors import InputError
from ..inference.detector import Detector
from ..inference.evaluate import Scored
from ..weights.checkpoint import Checkpoint, DamagedCheckpoint, load_weights
from ..weights.detectron2_yaml import write_detectron2_yaml
from .launch import on_main_process
from .step import first_not_finite, seed_torch

if TYPE_CHECKING:
    from .trainer import Trainer

logger = logging.getLogger(__name__)

_LEAST_PERIOD = 200
_TIME_SHARE = 0.05  # of a run that is limited by minutes
_LOSS_IMAGES, _LOSS_BATCH, _TIMED_IMAGES = 32, 4, 4
_STATE = ("latest", "class_thresholds", "last_step", "best_score", "stale", "seconds")


class Validation(HookBase):
    """Scores `val`, keeps model_best.pth, and ends the run after `train.patience` validations with no gain."""

    trainer: "Trainer"

    def __init__(self) -> None:
        self.latest: dict[str, Any] | None = None  # as `Checkpoint.validation`
        self.class_thresholds: list[float] | None = None
        self.last_step = 0
        self.best_score = -1.0
        self.stale = 0  # validations since the last gain
        self.seconds = 0.0  # spent on validation so far
        self._saved_score = -1.0  # model_best.pth's
        self._duration: float | None = None  # of the latest validation
        self._estimate = math.inf

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key in state.keys() & _STATE:
            setattr(self, key, state[key])

    @cached_property
    def basis(self) -> str:
        """A digest of all that a score depends on besides the weights. Only scores with one basis can be compared."""
        run = self.trainer.run
        text = json.dumps([run.data.summaries["val"], run.config["model"], run.config["test"]], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @cached_property
    def keeps_best(self) -> bool:
        """A `BestCheckpointer` that writes model_best.pth takes that over. It may be on the main process alone."""
        theirs = [hook for hook in self.trainer._hooks if isinstance(hook, hooks.BestCheckpointer)]
        return on_main_process(lambda: all(hook._file_prefix != "model_best" for hook in theirs))

    def before_train(self) -> None:
        # model_best.pth can be newer, and better, than the checkpoint that the run resumes from.
        if self.keeps_best and (best := on_main_process(self._read_best)) and best.validation:
            if best.validation.get("basis") == self.basis:
                self._saved_score = best.validation["score"]
                on_main_process(lambda: write_detectron2_yaml(best, self.trainer.folder.best))  # it may have moved
            else:
                self._score_again(best)
        if self.latest and self.latest.get("basis") != self.basis and self.best_score != self._saved_score:
            self.best_score, self.stale = self._saved_score, 0
        self.after_step()  # in case a signal cut this step's validation short

    def _read_best(self) -> Checkpoint | None:
        try:
            return Checkpoint.load(self.trainer.folder.best) if self.trainer.folder.best.exists() else None
        except DamagedCheckpoint as error:
            logger.warning("%s; the next validation replaces it.", error)
            return None

    def _score_again(self, best: Checkpoint) -> None:
        """Give model_best.pth its score on today's val, which later checkpoints then have to reach."""
        trainer, started = self.trainer, self.trainer.read_clock()
        detector = copy.copy(trainer.detector)
        detector.model = copy.deepcopy(trainer.detector.model).eval()
        load_weights(detector.model, best.model, trainer.folder.best)
        if (scored := trainer.score("val", detector)) is None:
            return
        validation, thresholds = self._outcome(scored)
        self._saved_score, self._duration = validation["score"], trainer.read_clock() - started
        logger.info("On the present val, model_best.pth (step %d) has AP %.1f.", best.iteration, self._saved_score)
        current = trainer.checkpoint(resumable=False)
        renewed = replace(
            current, model=best.model, iteration=best.iteration, validation=validation, class_thresholds=thresholds
        )
        on_main_process(lambda: trainer.checkpointer.write(renewed, trainer.folder.best))

    def _outcome(self, scored: Scored) -> tuple[dict[str, Any], list[float] | None]:
        results = scored.results
        thresholds = [results["thresholds"][name] for name in self.trainer.dataset.class_names if results["thresholds"]]
        validation = {"score": results["AP"] or 0.0, "threshold": results["best_threshold"] or 0.5, "basis": self.basis}
        return validation, thresholds or None

    @property
    def out_of_patience(self) -> bool:
        patience = self.trainer.run.settings.train.patience
        return patience is not None and self.stale >= patience

    def _is_due(self) -> bool:
        trainer, settings = self.trainer, self.trainer.run.settings.train
        period = settings.eval_period or max(trainer.run.steps_per_epoch, _LEAST_PERIOD)
        if trainer.steps % period or trainer.steps == self.last_step or trainer.progress >= 1 or trainer.stop_signal:
            return False
        if settings.max_minutes is None:
            return True
        if (expected := self._duration) is None:  # a first call is slow on a GPU, so each try can lower the estimate
            seconds = trainer.within_memory(lambda: estimated_seconds(trainer.detector, trainer.dataset.splits["val"]))
            expected = self._estimate = min(self._estimate, comm.all_gather(seconds)[0] / comm.get_world_size())
        if trainer.seconds + expected > 60 * settings.max_minutes:
            return False
        return bool(settings.eval_period) or self.seconds + expected <= _TIME_SHARE * trainer.seconds

    def after_step(self) -> None:
        if self._is_due():
            self.validate()

    def validate(self) -> Scored | None:
        """None if a signal came first."""
        trainer = self.trainer
        started = trainer.read_clock()
        if (scored := trainer.score("val")) is None:
            return None
        results, records = scored.results, trainer.dataset.splits["val"]
        count = min(_LOSS_BATCH, trainer.images_per_pass)
        loss = trainer.within_memory(
            lambda: validation_loss(trainer.detector, records, trainer.run.augmentation, count)
        )
        if cause := first_not_finite({"the validation loss": loss}):
            raise trainer.diverged(f"by step {trainer.steps}: {cause}")
        scalars = {f"val/{key}": results[key] for key in ("AP", "AP50") if results[key] is not None}
        summary = [f"{name} {value:.1f}" for name, value in scalars.items()]
        logger.info("Step %d: %s", trainer.steps, ", ".join([*summary, f"val/loss {loss:.3f}"]))
        trainer.storage.put_scalars(**scalars, **{"val/loss": loss}, smoothing_hint=False)
        for group, figures in results.get("evaluator", {}).items():
            named = {f"{group}/{k}": v for k, v in figures.items()} if isinstance(figures, dict) else {group: figures}
            trainer.storage.put_scalars(**{k: v for k, v in named.items() if type(v) is float}, smoothing_hint=False)

        self.latest, self.class_thresholds = self._outcome(scored)
        score = self.latest["score"]
        if trainer.steps != self.last_step:  # a val without objects has no AP, and cannot end a run
            self.stale = 0 if score > self.best_score or results["AP"] is None else self.stale + 1
        self.best_score, self.last_step = max(score, self.best_score), trainer.steps
        if self.keeps_best and score >= self._saved_score:  # where val cannot tell two apart, the later one wins
            on_main_process(lambda: trainer.checkpointer.write(trainer.checkpoint(False), trainer.folder.best))
            self._saved_score = score
        self._duration = trainer.read_clock() - started
        self.seconds += self._duration
        return scored


def estimated_seconds(detector: Detector, records: Records) -> float:
    """How long one process would take to validate, from timing a few images, or a few tiles of a large one."""
    views = detector.views
    shapes = np.column_stack([records.heights, records.widths])
    tiles = np.array([tile_shape(height, width, views.sizes[0], views.tile) for height, width in shapes.tolist()])
    work = (shapes / tiles).prod(1)  # each image's area, in tiles
    index = int(np.argsort(work)[len(work) // 2])
    started = time.perf_counter()
    try:
        image = read_image(records[index])
    except InputError:
        image = np.zeros((*shapes[index], 3), np.uint8)
    reading = time.perf_counter() - started
    sample = image[: 2 * tiles[index, 0], : 2 * tiles[index, 1]]
    count = min(_TIMED_IMAGES, len(records)) if work[index] == 1 else 1
    detector([sample] * count)[-1].scores.cpu()  # waits for a GPU
    a_tile = (time.perf_counter() - started - reading) / (count * np.prod(sample.shape[:2] / tiles[index]))
    return float(a_tile * (work.sum() + min(len(records), _LOSS_IMAGES)) + reading * len(records))


@torch.no_grad()
def validation_loss(detector: Detector, records: Records, augmentation: Augmentation, images_per_pass: int) -> float:
    """The mean training loss on the same few images each time, without augmentation."""
    plain = Augmentation(augmentation.size, augmentation.max_size, augmentation.keep_ratio, tile=augmentation.tile)
    batches = TrainingBatches(records, plain, batch_size=_LOSS_BATCH, seed=0)
    totals = []
    seed_torch(0, detector.device)  # the next step seeds itself, so there is no state to restore
    with hardware.autocast(detector.device, detector.dtype):
        for step in range(min(batches.steps_per_epoch, _LOSS_IMAGES // _LOSS_BATCH)):
            inputs = batches[step, 0.0].inputs
            for start in range(0, len(inputs), images_per_pass):
                totals.append(float(sum(detector.model.batch_losses(inputs[start : start + images_per_pass]).values())))
    return statistics.fmean(totals)
