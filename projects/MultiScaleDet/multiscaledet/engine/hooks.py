"""What happens between steps: validation, checkpoints, logs and stopping on a signal."""

import logging
import signal
import statistics
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from detectron2.engine import HookBase
from detectron2.utils.events import EventWriter
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ..hardware import release_freed_memory
from ..weights.checkpoint import Checkpoint, DamagedCheckpoint
from .launch import on_main_process
from .step import first_not_finite
from .validation import validation_loss

logger = logging.getLogger(__name__)

_LEAST_EVAL_PERIOD = 200
_VALIDATION_SHARE = 0.05  # of a run that is limited by time
_MOST_SECONDS_UNSAVED = 15 * 60
_LOG_PERIOD = 20
_RELEASE_PERIOD = 50  # the next step has to fault its memory in again


class Validation(HookBase):
    """Scores `val`, keeps model_best.pth, and ends the run after `train.patience` validations with no gain."""

    def __init__(self) -> None:
        self.latest: dict[str, float] | None = None
        self.last_step = 0
        self.best_score = -1.0
        self.stale = 0
        self.seconds = 0.0
        self._saved_score = -1.0

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("latest", "last_step", "best_score", "stale", "seconds")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, value in state.items():
            setattr(self, key, value)

    def before_train(self) -> None:
        # model_best.pth can be newer, and better, than the checkpoint that the run resumes from.
        self._saved_score = on_main_process(self._read_saved_score)
        self.after_step()  # in case a signal cut this step's validation short

    def _read_saved_score(self) -> float:
        try:
            saved = Checkpoint.load(self.trainer.folder.best).validation if self.trainer.folder.best.exists() else None
        except DamagedCheckpoint as error:
            logger.warning("%s; the next validation replaces it.", error)
            return -1.0
        return saved["score"] if saved else -1.0

    @property
    def out_of_patience(self) -> bool:
        patience = self.trainer.cfg.train.patience
        return patience is not None and self.stale >= patience

    def _is_due(self) -> bool:
        trainer, settings = self.trainer, self.trainer.cfg.train
        period = settings.eval_period or max(trainer.batches.steps_per_epoch, _LEAST_EVAL_PERIOD)
        if trainer.steps % period or trainer.steps == self.last_step or trainer.progress >= 1:
            return False
        if settings.max_minutes is None or settings.eval_period:
            return True
        # Detecting takes about a third of the time of training on an image, or with repeats, over half of them all.
        share = 1 / 3 if settings.repeats == 1 else 0.7 * settings.repeats
        expected = share * len(trainer.dataset.splits["val"]) * trainer.seconds / (trainer.steps * settings.batch_size)
        return self.seconds + expected <= _VALIDATION_SHARE * trainer.seconds

    def after_step(self) -> None:
        if self._is_due():
            self.validate()

    def validate(self) -> tuple[dict[str, Any], Any] | None:
        """The results with their evaluator, or None if a signal came first."""
        trainer = self.trainer
        started = trainer.read_clock()
        if (outcome := trainer.score("val")) is None:
            return None
        results = outcome[0]
        loss = validation_loss(trainer.detector, trainer.dataset.splits["val"], trainer.batches.augmentation)
        if cause := first_not_finite({"the validation loss": loss}):
            raise trainer.diverged(f"by step {trainer.steps}: {cause}")
        trainer.model.train()
        scalars = {f"val/{key}": results[key] for key in ("AP", "AP50") if results[key] is not None}
        trainer.storage.put_scalars(**scalars, **{"val/loss": loss}, smoothing_hint=False)
        logger.info(
            "Step %d: %s, val/loss %.3f", trainer.steps, ", ".join(f"{k} {v:.1f}" for k, v in scalars.items()), loss
        )

        score = results["AP"] or 0.0
        self.latest = {"score": score, "threshold": results["best_threshold"] or 0.5}
        if trainer.steps != self.last_step:
            self.stale = 0 if score > self.best_score else self.stale + 1
        self.best_score, self.last_step = max(score, self.best_score), trainer.steps
        if score > self._saved_score:
            on_main_process(lambda: trainer.checkpoint(resumable=False).save(trainer.folder.best))
            self._saved_score = score
        self.seconds += trainer.read_clock() - started
        return outcome


class Checkpoints(HookBase):
    """Saves every `train.checkpointer.period` steps, and at least every quarter of an hour."""

    def before_train(self) -> None:
        self._saved_at = self.trainer.seconds

    def after_step(self) -> None:
        trainer = self.trainer
        overdue = trainer.seconds - self._saved_at > _MOST_SECONDS_UNSAVED
        if overdue or trainer.steps % trainer.cfg.train.checkpointer.period == 0:
            trainer.save_periodic()
            self._saved_at = trainer.seconds


class ReleaseMemory(HookBase):
    def before_step(self) -> None:
        if self.trainer.steps % _RELEASE_PERIOD == 0:
            release_freed_memory()


class Signals(HookBase):
    """Turns Ctrl-C and SIGTERM into a request to save and stop after the current step."""

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}

    def _note(self, number: int, _: object) -> None:
        self.received = number

    def after_train(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


class Progress(HookBase):
    """The progress bar, metrics.json and TensorBoard. Losses are logged as means over the steps since the last line."""

    def __init__(self) -> None:
        self._history: dict[str, list[float]] = defaultdict(list)
        self._cleanup = ExitStack()
        self._writers: list[EventWriter] = []

    def before_train(self) -> None:
        self._writers = self.trainer.build_writers()
        self._cleanup.enter_context(logging_redirect_tqdm([logging.getLogger("multiscaledet")]))
        bar = tqdm(
            desc="Training",
            total=1.0,
            initial=self.trainer.progress,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
            smoothing=0,
            miniters=0,
            mininterval=0.5 if sys.stderr.isatty() else 30,
        )
        self._bar = self._cleanup.enter_context(bar)

    def after_step(self) -> None:
        trainer = self.trainer
        total = sum(trainer.losses.values())
        for name, value in {**trainer.losses, "total_loss": total, "time": trainer.step_seconds}.items():
            self._history[name].append(value)
        self._bar.set_postfix_str(f"step {trainer.steps}, loss {total:.3f}", refresh=False)
        self._bar.update(trainer.progress - self._bar.n)
        if trainer.progress < 1 and (trainer.steps % _LOG_PERIOD == 0 or trainer.validation.last_step == trainer.steps):
            self._write()

    def _write(self) -> None:
        if self._history:
            means = {name: statistics.fmean(values) for name, values in self._history.items()}
            self.trainer.storage.put_scalars(
                **means, lr=self.trainer.optimizer.param_groups[0]["lr"], smoothing_hint=False
            )
            self._history.clear()
        for writer in self._writers:
            writer.write()

    def after_train(self) -> None:
        with self._cleanup:
            self._write()
            for writer in self._writers:
                writer.close()
