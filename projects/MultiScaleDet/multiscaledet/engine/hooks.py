"""What happens between steps: checkpoints, logs and stopping on a signal."""

import logging
import signal
import sys
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from detectron2.engine import HookBase
from detectron2.utils.events import EventWriter
from tqdm.contrib.logging import logging_redirect_tqdm

from ..hardware import release_freed_memory
from ..progress import progress_bar

if TYPE_CHECKING:
    from .trainer import Trainer

_MOST_SECONDS_UNSAVED = 15 * 60
_LOG_PERIOD = 20
_RELEASE_PERIOD = 50  # not every step, as the next one has to fault its memory in again


class Checkpoints(HookBase):
    """Saves every `train.checkpointer.period` steps, and at least every quarter of an hour."""

    trainer: "Trainer"

    def before_train(self) -> None:
        self._saved_at = self.trainer.seconds

    def after_step(self) -> None:
        trainer = self.trainer
        overdue = trainer.seconds - self._saved_at > _MOST_SECONDS_UNSAVED
        if overdue or trainer.steps % trainer.run.settings.train.checkpointer.period == 0:
            trainer.save_periodic()
            self._saved_at = trainer.seconds


class ReleaseMemory(HookBase):
    """Returns freed host memory to the system now and then."""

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
    """The progress bar, metrics.json and TensorBoard.

    A step's values are written when the next step begins, so they include those of every hook, in any order.
    """

    trainer: "Trainer"

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._writers: list[EventWriter] = []

    def before_train(self) -> None:
        self._writers = self.trainer.build_writers()
        bar = progress_bar(
            None,
            "Training",
            total=1.0,
            initial=self.trainer.progress,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
            smoothing=0,
            miniters=0,
            mininterval=0.5 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30,
            disable=False,
            leave=True,
        )
        self._bar = self._cleanup.enter_context(bar)
        logger = logging.getLogger("multiscaledet")
        if any(type(handler) is logging.StreamHandler for handler in logger.handlers):  # messages go above the bar
            self._cleanup.enter_context(logging_redirect_tqdm([logger]))

    def before_step(self) -> None:
        steps, latest = self.trainer.steps, self.trainer.storage.latest()
        was_scored = any(name.endswith(("/AP", "val/loss")) and at == steps - 1 for name, (_, at) in latest.items())
        if was_scored or (steps % _LOG_PERIOD == 0 and steps > self.trainer.start_iter):
            self.write()

    def after_step(self) -> None:
        trainer = self.trainer
        self._bar.set_postfix_str(f"step {trainer.steps}, loss {sum(trainer.losses.values()):.3f}", refresh=False)
        self._bar.update(trainer.progress - self._bar.n)

    def write(self) -> None:
        for writer in self._writers if self.trainer.storage.latest() else ():
            writer.write()

    def finish(self) -> None:
        """Come before the results: the report draws metrics.json, and the scores are printed below the bar."""
        self.write()
        self._bar.close()

    def after_train(self) -> None:
        with self._cleanup:
            self.write()
            for writer in self._writers:
                writer.close()
