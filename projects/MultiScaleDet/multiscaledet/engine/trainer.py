"""The training loop."""

import logging
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import torch
import yaml
from detectron2.engine import HookBase, TrainerBase
from detectron2.evaluation import DatasetEvaluators
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, EventWriter, JSONWriter, TensorboardXWriter
from omegaconf import DictConfig
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .. import hardware
from ..config import read_settings
from ..errors import InputError
from ..evaluation.evaluator import DetectionEvaluator
from ..inference.detector import Detector
from ..inference.evaluate import Input, Scored, collect_results
from ..logs import RunLog
from ..modeling.base import BaseDetector
from ..weights.checkpoint import Checkpoint
from ..weights.initial import InitialWeights
from .builders import Builders
from .checkpointer import RunCheckpointer
from .hooks import Checkpoints, Progress, ReleaseMemory, Signals
from .launch import on_main_process
from .loaders import Feed, IteratedFeed, StepFeed, TrainLoader, seeded_globally
from .optimization import AveragedWeights
from .recipe import build_recipe
from .run import folder_checkpoint, new_run, publish, stored_run, withdraw
from .run_folder import RunFolder
from .scoring import advising_on_scoring_memory, evaluating, numbers_in, process_loader, write_results
from .step import (
    LossScale,
    advising_on_memory,
    is_out_of_memory,
    seed_torch,
)
from .stepping import take_step
from .validation import Validation

logger = logging.getLogger(__name__)

_OPEN_ENDED = 10**9  # `max_iter` while only minutes limit the run; Detectron2's hooks need a whole number


class Trainer(Builders):
    """Detectron2's `DefaultTrainer` for a LazyConfig. It takes that class's hooks, evaluators and `build_*` methods.

    Example:
        trainer = Trainer(load_config("quickstart.py", ["data.root=my_folder"]))
        trainer.register_hooks([hooks.EvalHook(500, lambda: trainer.test(trainer.cfg, trainer.model))])
        trainer.resume_or_load(resume=False)
        print(trainer.train()["AP"])

    `trainer.cfg` is a resolved copy of the config, `trainer.steps` counts the steps done, and `trainer.losses` holds
    the latest step's losses. `trainer.detector` has the weights that are validated and saved.
    """

    def __init__(self, cfg: DictConfig) -> None:
        TrainerBase.__init__(self)  # DefaultTrainer's own reads a YAML config
        settings = read_settings(cfg).train
        self.folder = RunFolder(settings.output_dir)
        self.device = hardware.choose_device(settings.device)
        self.steps = 0  # done so far
        self.seconds = 0.0  # of training so far, the same on every process
        self.losses: dict[str, float] = {}
        self.damaged: set[str] = set()  # training images that could not be read
        self.stop_signal = 0
        self.averaged: AveragedWeights | None = None
        self.hub_revision = settings.hub_revision
        self._log, self._is_claimed, self._has_begun = RunLog(), False, False
        with self._working():
            self._initial: InitialWeights | None = None
            if stored := folder_checkpoint(self.folder):
                self.run = stored_run(cfg, stored)
            else:
                self._initial = InitialWeights.read(settings.init_checkpoint)
                self.run = new_run(cfg, self._initial)
            self.cfg, self.dataset = self.run.cfg, self.run.data.dataset
            publish(self.run, cfg)
            self._build()

    @contextmanager
    def _working(self) -> Iterator[None]:
        advice = "choose a smaller trunk=, another train.device, or stop other programs that use the device"
        with self._log.recording(), hardware.using(self.device), advising_on_memory("holding the model", advice):
            yield

    def _build(self) -> None:
        cfg, settings, processes = self.cfg, self.run.settings.train, comm.get_world_size()
        if settings.batch_size % processes:
            raise InputError(f"train.batch_size={settings.batch_size} must divide among {processes} processes")
        self.images_per_pass = min(settings.images_per_pass, settings.batch_size // processes)
        self.max_iter = self.run.steps or _OPEN_ENDED
        seed_torch(settings.seed, self.device)
        self._model = self.build_model(cfg)
        self.detector = Detector(
            self.model, self.run.views, self.dataset.class_names, device=str(self.device), precision=settings.precision
        )
        self.detector.intensity = self.dataset.intensity
        self.network: nn.Module = self.model.train()  # the model, or its wrapper for several processes
        self._optimizer = self.build_optimizer(cfg, self.model)
        self.scheduler = self.build_lr_scheduler(cfg, self.optimizer)
        self.loss_scale = LossScale() if self.detector.dtype == torch.float16 else None
        with seeded_globally(settings.seed):
            self._loader = self.build_train_loader(cfg)
        self.feed = self._build_feed()
        self.checkpointer = RunCheckpointer(self)
        self.signals, self.validation = Signals(), Validation()
        # It scores the final model even if a subclass leaves it out of the hooks.
        self.validation.trainer = cast(Trainer, weakref.proxy(self))
        self.register_hooks(self.build_hooks())

    def _build_feed(self) -> Feed:
        settings = self.run.settings.train
        if isinstance(self._loader, TrainLoader):
            return build_recipe(self.cfg).feed(StepFeed(self._loader, self._progress_at), self.model, settings.repeats)
        if settings.repeats > 1:
            logger.warning("train.repeats needs the trainer's own loader, so every step takes a new batch.")
        return IteratedFeed(self._loader, settings.seed, self.dataset)

    # DefaultTrainer forwards these to an inner trainer, which this class does without.
    @property
    def model(self) -> BaseDetector:
        return self._model

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def data_loader(self) -> Iterable[list[Input]]:
        return self._loader

    state_dict = TrainerBase.state_dict
    load_state_dict = TrainerBase.load_state_dict

    def build_hooks(self) -> list[HookBase | None]:
        # Validation comes before the checkpoint, which stores its outcome.
        progress = Progress() if comm.is_main_process() else None
        return [self.signals, self.validation, Checkpoints(), ReleaseMemory(), progress]

    def build_writers(self) -> list[EventWriter]:
        return [JSONWriter(str(self.folder.metrics)), TensorboardXWriter(str(self.folder.path), purge_step=self.steps)]

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by minutes, whichever is further on."""
        return self._progress_at(self.steps)

    def _progress_at(self, step: int) -> float:
        steps, minutes = self.run.steps, self.run.settings.train.max_minutes
        return min(max(step / steps if steps else 0, self.seconds / (60 * minutes) if minutes else 0), 1.0)

    def read_clock(self) -> float:
        """The seconds of training so far, by the main process's clock."""
        return comm.all_gather(time.monotonic() - self.clock_zero)[0]

    def settings(self) -> dict[str, Any]:
        """The content of settings.yaml."""
        record = self.run.record()
        record["train"]["hub_revision"] = self.hub_revision
        return record

    def checkpoint(self, resumable: bool = True) -> Checkpoint:
        return self.checkpointer.snapshot(resumable)

    def save_periodic(self) -> Path:
        most = self.run.settings.train.checkpointer.max_to_keep
        return on_main_process(lambda: self.folder.save_periodic(self.checkpoint(), most, self.checkpointer.requested))

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue the run in `train.output_dir` if asked to and there is one. Otherwise load the initial weights."""
        self._claim(resume, load=True)

    def _claim(self, resume: bool, load: bool) -> None:
        try:
            with self._working():
                on_main_process(lambda: self.folder.claim(resume))
                on_main_process(self.folder.refuse_foreign_files)
                self._load(on_main_process(self.folder.newest) if resume else None, load)
                on_main_process(self._begin_files)
            self._is_claimed = True
        except BaseException:
            self.folder.release()
            raise

    def _load(self, path: Path | None, load_initial: bool) -> None:
        settings = self.run.settings.train
        if path is None and load_initial:
            initial = self._initial or InitialWeights.read(settings.init_checkpoint)
            self.hub_revision = initial.load_into(self.model, self.dataset.class_names, settings.hub_revision)
        if settings.average_weights:
            self.averaged = AveragedWeights(self.model)
            self.detector.model = self.averaged.model
        if path is not None:
            self.checkpointer.restore(on_main_process(lambda: self.folder.load(path)), path)
            logger.info("Resuming from %s, after step %d.", path, self.steps)
        self.start_iter, self._initial = self.steps, None
        self.folder.forget()

    def _begin_files(self) -> None:
        self.folder.rewind_metrics(self.steps)
        self._log.start(self.folder.log)
        with self.folder.writing(self.folder.settings) as file:
            text = yaml.safe_dump(self.settings(), sort_keys=False, default_flow_style=None, allow_unicode=True)
            file.write_text(text, encoding="utf-8")

    def train(self) -> dict[str, Any]:
        """Train to the end, and return the content of results.json. After a signal it saves and exits."""
        try:
            with self._working():
                if not self._is_claimed:
                    logger.warning("resume_or_load was not called, so train.init_checkpoint is not loaded.")
                    self._claim(resume=False, load=False)
                return self._train()
        finally:
            self.folder.release()
            self._is_claimed = self._has_begun = False
            self.model.eval()
            withdraw(self.run)

    def _train(self) -> dict[str, Any]:
        trained = sum(parameter.numel() for parameter in self.model.parameters() if parameter.requires_grad)
        logger.info("Training %.2f M parameters on %s in %s.", trained / 1e6, self.device, self.detector.dtype)
        self.model.train()
        if self.run.settings.train.compile:
            self.model.backbone.compile()
        if comm.get_world_size() > 1:
            self.network = DistributedDataParallel(self.model, broadcast_buffers=False)
        self._begin_steps()
        with EventStorage(max(self.steps - 1, 0)) as self.storage, closing(self.feed):
            try:
                self.before_train()
                while not (self.progress >= 1 or self.validation.out_of_patience or self.stop_signal):
                    self.iter = self.steps
                    self.before_step()
                    self.run_step()
                    self.steps = self.iter + 1  # a subclass's step may not count itself
                    if self.progress >= 1:
                        self.max_iter = self.steps  # by which Detectron2's hooks know the last step
                    self.after_step()
                if self.stop_signal or (scored := self._finish()) is None:
                    saved = self.save_periodic() if self.steps else "nothing yet"
                    logger.warning("Stopped and saved %s; continue with --resume.", saved)
                    raise SystemExit(128 + self.stop_signal)
                scored.results.update(steps=self.steps, skipped_training_images=sorted(self.damaged))
                for hook in self._hooks:
                    if isinstance(hook, Progress):
                        hook.finish()
                on_main_process(
                    lambda: write_results(scored, self.folder.path, self.folder.metrics, self.folder.writing)
                )
                self.iter = self.max_iter = self.storage.iter = self.steps  # as DefaultTrainer leaves them
                return scored.results
            finally:
                self.after_train()

    def _begin_steps(self) -> None:
        self.feed.open(self.steps)
        self.iter, self.clock_zero, self._has_begun = self.steps, time.monotonic() - self.seconds, True

    def after_train(self) -> None:
        # The writers close last, so that they get what an EvalHook adds.
        for hook in sorted(self._hooks, key=lambda hook: isinstance(hook, Progress)):
            hook.after_train()

    def _finish(self) -> Scored | None:
        if self.validation.out_of_patience:
            logger.info("Stopping early: no gain in the last %d validations.", self.validation.stale)
        if self.damaged:
            logger.warning("Damaged images skipped in training: %d. results.json lists them.", len(self.damaged))

        def save() -> None:
            self.checkpointer.write(self.checkpoint(), self.folder.final)

        on_main_process(save)  # before anything can go wrong in scoring
        logger.info("Training is done. Scoring the %d val images.", len(self.dataset.splits["val"]))
        if (scored := self.validation.validate()) is None:
            return None
        on_main_process(save)  # now with its score and thresholds
        split = self.run.data.scored_split(self.run.settings.data.score_split)
        return scored if split == "val" else self.score(split)

    def score(self, split: str, detector: Detector | None = None) -> Scored | None:
        """Score the present weights. A subclass's evaluator sees the same detections. None if a signal came first."""
        detector = detector or self.detector
        if comm.get_world_size() > 1:  # batch norms that train have their own statistics in each process
            for buffer in detector.model.buffers():
                torch.distributed.broadcast(buffer, 0)
        name = self.run.data.name_of(split)
        given = self.build_evaluator(self.cfg, name)
        is_ours = type(given) is DetectionEvaluator and given.dataset is self.dataset
        ours = given if is_ours else DetectionEvaluator(self.dataset, split)
        others = DatasetEvaluators([] if is_ours or given is None else given if isinstance(given, list) else [given])
        loader, both = self.build_test_loader(self.cfg, name), DatasetEvaluators([ours, others])
        errors = self.within_memory(lambda: process_loader(detector, loader, both, lambda: bool(self.signals.received)))
        if errors is None:
            self.stop_signal = max(comm.all_gather(self.signals.received))
            return None
        scored = collect_results(ours, errors)
        if figures := comm.all_gather(numbers_in(others.evaluate() or {}))[0]:
            scored.results["evaluator"] = figures
        return scored

    def within_memory[T](self, detect: Callable[[], T]) -> T:
        """Run an evaluation between steps. If the device's memory runs out, free the feed's and try once more."""
        self.optimizer.zero_grad()
        with advising_on_scoring_memory(), evaluating(self.model):
            try:
                return detect()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.feed.free_memory()):
                    raise
            return detect()

    def autocast(self) -> torch.autocast:
        return hardware.autocast(self.device, self.detector.dtype)

    def run_step(self) -> None:
        if not self._has_begun:  # a program may take the steps itself, within an EventStorage
            self._begin_steps()
        take_step(self)

    def diverged(self, cause: str) -> InputError:
        """The error to raise. A checkpoint of these very weights is set aside, so that resuming skips it."""
        good = on_main_process(lambda: self.folder.set_aside_from(self.steps))
        advice = f"{good} is kept; --resume with" if good else "Start again with"
        return InputError(f"training diverged {cause}\n{advice} a lower optimizer.lr")
