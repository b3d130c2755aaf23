"""The training loop."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, EventWriter, JSONWriter, TensorboardXWriter
from omegaconf import DictConfig
from torch.nn.parallel import DistributedDataParallel

from .. import hardware
from ..config import adopt_plan, plain
from ..data.augmentation import Augmentation
from ..data.loader import TrainingBatches, load_batches
from ..data.records import Dataset
from ..errors import InputError
from ..evaluation.evaluator import DetectionEvaluator
from ..inference.detector import Detector
from ..inference.views import Views
from ..modeling.base import BaseDetector
from ..modeling.parts import describe
from ..weights.checkpoint import Checkpoint, build_model, config_to_store, load_weights
from ..weights.initial import load_initial_weights
from .hooks import Checkpoints, Progress, ReleaseMemory, Signals, Validation
from .launch import on_main_process
from .optimization import AveragedWeights, Schedule, build_optimizer, restore_optimizer
from .planning import make_plan
from .replay import Replay
from .resuming import require_same_classes, require_same_run
from .run_data import prepare_dataset, scored_split
from .run_folder import RunFolder
from .step import StepReport, accumulate_gradients, first_not_finite
from .validation import evaluate, evaluation_batches, write_results

logger = logging.getLogger(__name__)


class Trainer(DefaultTrainer):
    """`DefaultTrainer` for a LazyConfig: call `resume_or_load`, then `train`.

    It owns its constructor and its step, which is where Detectron2's versions differ.
    """

    def __init__(self, cfg: DictConfig) -> None:
        TrainerBase.__init__(self)
        self.cfg = cfg
        settings = cfg.train
        self.folder = RunFolder(settings.output_dir)
        self.device = hardware.choose_device(settings.device)
        self.dataset = prepare_dataset(cfg)
        if "plan" in cfg:  # a resumed run keeps its own
            records = self.dataset.splits["train"]
            adopt_plan(cfg, on_main_process(lambda: self.folder.stored_config() or {"plan": make_plan(cfg, records)}))
        if settings.batch_size % comm.get_world_size():
            raise InputError(
                f"train.batch_size={settings.batch_size} must divide among {comm.get_world_size()} processes"
            )
        self.batches = self.build_train_loader(cfg, self.dataset)
        torch.manual_seed(settings.seed)
        self._model = self.build_model(cfg)
        self.detector = Detector(
            self.model,
            Views(**plain(cfg.test)),
            self.dataset.class_names,
            device=str(self.device),
            precision=settings.precision,
        )
        self.autocast = partial(hardware.autocast, self.device, self.detector.dtype)
        self.replay = Replay(self.batches, self.model, settings.repeats, self._progress_at)
        self._optimizer = self.build_optimizer(cfg, self.model)
        self.scheduler = self.build_lr_scheduler(cfg, self.optimizer)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.detector.dtype == torch.float16)
        self.averaged: AveragedWeights | None = None
        by_epochs = settings.epochs and math.ceil(settings.epochs * self.batches.steps_per_epoch)
        self.max_iter = settings.max_iter or by_epochs or math.inf
        self.steps = 0  # done so far
        self.seconds = 0.0  # of training so far, the same on every process
        self.damaged: set[str] = set()
        self.stop_signal = 0
        self.signals, self.validation = Signals(), Validation()
        self.register_hooks(self.build_hooks())

    # DefaultTrainer forwards these two to an inner trainer, which this class does without.
    @property
    def model(self) -> BaseDetector:
        return self._model

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self._optimizer

    @classmethod
    def build_model(cls, cfg: DictConfig) -> BaseDetector:
        return build_model(describe(cfg.model))

    @classmethod
    def build_optimizer(cls, cfg: DictConfig, model: BaseDetector) -> torch.optim.Optimizer:
        return build_optimizer(cfg.optimizer, model, cfg.train.batch_size)

    @classmethod
    def build_lr_scheduler(cls, cfg: DictConfig, optimizer: torch.optim.Optimizer) -> Schedule:
        return Schedule(optimizer, **plain(cfg.schedule))

    @classmethod
    def build_train_loader(cls, cfg: DictConfig, dataset: Dataset) -> TrainingBatches:
        augmentation, settings = Augmentation(**plain(cfg.augmentation)), cfg.train
        share = comm.get_rank(), comm.get_world_size()
        return TrainingBatches(dataset.splits["train"], augmentation, settings.batch_size, settings.seed, *share)

    @classmethod
    def build_test_loader(cls, dataset: Dataset, split: str) -> Iterator[list[dict[str, Any]]]:
        return evaluation_batches(dataset.splits[split])

    @classmethod
    def build_evaluator(cls, dataset: Dataset, split: str) -> DetectionEvaluator:
        return DetectionEvaluator(dataset, split)

    def build_hooks(self) -> list[HookBase | None]:
        # Validation comes before the checkpoint, which stores its outcome.
        progress = Progress() if comm.is_main_process() else None
        return [self.signals, self.validation, progress, Checkpoints(), ReleaseMemory()]

    def build_writers(self) -> list[EventWriter]:
        return [JSONWriter(str(self.folder.metrics)), TensorboardXWriter(str(self.folder.path), purge_step=self.steps)]

    def after_train(self) -> None:
        for hook in self._hooks:  # the base class would first move the event storage to another step
            hook.after_train()

    @property
    def progress(self) -> float:
        return self._progress_at(self.steps)

    def _progress_at(self, step: int) -> float:
        minutes = self.cfg.train.max_minutes
        return min(max(step / self.max_iter, self.seconds / (60 * minutes) if minutes else 0), 1.0)

    def read_clock(self) -> float:
        return comm.all_gather(time.monotonic() - self._clock_zero)[0]

    def settings(self) -> dict[str, Any]:
        groups = {name: plain(self.cfg[name]) for name in ("data", "augmentation", "optimizer", "schedule", "train")}
        return {"model": describe(self.cfg.model), **groups}

    def checkpoint(self, resumable: bool = True) -> Checkpoint:
        training = {
            "settings": self.settings(),
            "weights": self.model.state_dict(),  # stored once where they are also the weights to detect with
            "optimizer": {
                name: self.optimizer.state[p] for name, p in self.model.named_parameters() if p in self.optimizer.state
            },
            "scaler": self.scaler.state_dict(),
            "hooks": TrainerBase.state_dict(self)["hooks"],
            "seconds": self.seconds,
            "damaged": sorted(self.damaged),
        }
        return Checkpoint(
            model=self.detector.model.state_dict(),
            config=config_to_store(self.cfg),
            class_names=self.dataset.class_names,
            category_ids=self.dataset.category_ids,
            iteration=self.steps,
            validation=self.validation.latest,
            training=training if resumable else None,
        )

    def save_periodic(self) -> Path:
        return on_main_process(
            lambda: self.folder.save_periodic(self.checkpoint(), self.cfg.train.checkpointer.max_to_keep)
        )

    def resume_or_load(self, resume: bool = True) -> None:
        try:
            on_main_process(lambda: self.folder.claim(resume))
            self._load(resume)
        except BaseException:
            self.folder.release()
            raise

    def _load(self, resume: bool) -> None:
        path = on_main_process(self.folder.newest) if resume else None
        if path is None:
            load_initial_weights(self.model, self.cfg.train.init_checkpoint, self.dataset.class_names)
        if self.cfg.train.average_weights:
            self.averaged = AveragedWeights(self.model)
            self.detector.model = self.averaged.model
        if path is not None:
            self._restore(on_main_process(lambda: Checkpoint.load(path)), path)  # other machines may not see the file
        on_main_process(lambda: self.folder.rewind_metrics(self.steps))

    def _restore(self, checkpoint: Checkpoint, path: Path) -> None:
        if (state := checkpoint.training) is None:
            raise InputError(f"{path}: it holds no training state; start from it with train.init_checkpoint instead")
        require_same_classes(checkpoint.class_names, self.dataset.class_names, path)
        require_same_run(state["settings"], self.settings(), path)
        load_weights(self.detector.model, checkpoint.model, path)
        load_weights(self.model, state["weights"], path)
        restore_optimizer(self.optimizer, self.model, state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        TrainerBase.load_state_dict(self, {"iteration": checkpoint.iteration - 1, "hooks": state["hooks"]})
        self.steps, self.seconds, self.damaged = checkpoint.iteration, state["seconds"], set(state["damaged"])
        logger.info("Resuming from %s, after step %d.", path, self.steps)

    def score(self, split: str) -> tuple[dict[str, Any], DetectionEvaluator] | None:
        """Evaluate the present weights; None if a signal came first."""
        if comm.get_world_size() > 1:  # norms that train have statistics of their own in each process
            for buffer in self.detector.model.buffers():
                torch.distributed.broadcast(buffer, 0)
        self.detector.model.eval()
        evaluator = self.build_evaluator(self.dataset, split)
        batches = self.build_test_loader(self.dataset, split)
        if (results := evaluate(self.detector, batches, evaluator, lambda: bool(self.signals.received))) is None:
            self.stop_signal = max(comm.all_gather(self.signals.received))
            return None
        return results, evaluator

    def train(self) -> dict[str, Any]:
        """Train to the end, and return the content of results.json. After a signal it saves and exits."""
        settings = self.cfg.train
        self.network: Any = self.model.train()
        if settings.compile:
            self.model.backbone.compile()
        if comm.get_world_size() > 1:
            self.network = DistributedDataParallel(self.model, broadcast_buffers=False)
        workers = settings.workers
        if workers is None:  # a CPU that trains has no cores to spare until it has many
            cores = (os.cpu_count() or 1) // max(torch.cuda.device_count(), 1)
            workers = min(8, cores // (8 if self.device.type == "cpu" else 2))
        keys = self.replay.new_keys(self.steps)
        self._loader: Any = load_batches(self.batches, keys, workers, pin=self.device.type == "cuda")
        self.start_iter, self._clock_zero = self.steps, time.monotonic() - self.seconds
        try:
            with EventStorage(max(self.steps - 1, 0)) as self.storage, closing(self._loader):
                try:
                    self.before_train()
                    while not (self.progress >= 1 or self.validation.out_of_patience or self.stop_signal):
                        self.iter = self.steps
                        self.before_step()
                        self.run_step()
                        self.after_step()
                    outcome = None if self.stop_signal else self._finish()
                    saved = self.save_periodic() if outcome is None and self.steps else None
                finally:
                    self.after_train()
            if outcome is None:
                logger.warning("Stopped and saved %s; continue with --resume.", saved or "nothing yet")
                raise SystemExit(128 + self.stop_signal)
            results = {**outcome[0], "steps": self.steps, "skipped_training_images": sorted(self.damaged)}
            on_main_process(lambda: write_results(results, outcome[1], self.folder.path, self.folder.metrics))
            return results
        finally:
            self.folder.release()

    def _finish(self) -> tuple[dict[str, Any], DetectionEvaluator] | None:
        if self.validation.out_of_patience:
            logger.info("Stopping early: no gain in the last %d validations.", self.validation.stale)
        if self.damaged:
            logger.warning("Damaged images skipped in training: %d. results.json lists them.", len(self.damaged))
        on_main_process(lambda: self.checkpoint().save(self.folder.final))  # before anything can go wrong in scoring
        logger.info("Training is done. Scoring the %d val images.", len(self.dataset.splits["val"]))
        if (outcome := self.validation.validate()) is None:
            return None
        on_main_process(lambda: self.checkpoint().save(self.folder.final))  # now with its score and threshold
        split = scored_split(self.cfg, self.dataset)
        return outcome if split == "val" else self.score(split)

    def run_step(self) -> None:
        started = time.monotonic()
        with self.autocast():
            batch = self.replay.batch(self.steps, self._loader)
        # Seeding each step leaves no random state to save.
        torch.manual_seed(
            np.random.SeedSequence([self.cfg.train.seed, self.steps, comm.get_rank()]).generate_state(1)[0]
        )
        self.scheduler.apply(self.steps, self.progress)
        self.optimizer.zero_grad()
        losses = accumulate_gradients(
            self.network, batch.inputs, self.cfg.train.images_per_pass, self.autocast, self.scaler
        )
        self.scaler.unscale_(self.optimizer)
        parameters = [p for p in self.model.parameters() if p.grad is not None]
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters])  # type: ignore[misc]
        *values, norm_value = torch.stack([*losses.values(), norm]).tolist()  # the step's one wait for the device
        files = [file for item in batch.inputs for file in item["files"]]
        seconds = time.monotonic() - self._clock_zero
        report = StepReport(
            dict(zip(losses, values, strict=True)), files, batch.damaged, self.signals.received, seconds
        ).shared()
        self.losses, self.stop_signal, self.seconds = report.losses, report.signal, report.seconds
        for file in sorted(report.damaged.keys() - self.damaged):
            logger.warning("Skipping a damaged image: %s", report.damaged[file])
            self.damaged.add(file)
        # In fp16 the gradient overflows now and then, and the scaler skips that step.
        if cause := first_not_finite(self.losses | ({} if self.scaler.is_enabled() else {"the gradient": norm_value})):
            raise self.diverged(f"at step {self.steps + 1}: {cause}, on {', '.join(report.files)}")
        if (limit := self.cfg.optimizer.max_grad_norm) and norm_value > limit:
            torch.nn.utils.clip_grads_with_norm_(parameters, limit, norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.averaged:
            self.averaged.update(self.steps)
        self.steps += 1
        self.step_seconds = time.monotonic() - started

    def diverged(self, cause: str) -> InputError:
        """The error to raise. A checkpoint of these very weights is set aside, so that resuming skips it."""
        good = on_main_process(lambda: self.folder.set_aside_from(self.steps))
        advice = f"{good} is kept; --resume with" if good else "Start again with"
        return InputError(f"training diverged {cause}\n{advice} a lower optimizer.lr")
