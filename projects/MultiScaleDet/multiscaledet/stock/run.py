"""One training run of a YAML config: Detectron2's loop, with checkpoints from which it continues exactly."""

import logging
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import AMPTrainer, HookBase, SimpleTrainer, default_writers, hooks
from detectron2.evaluation import verify_results
from detectron2.modeling import build_model
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .. import hardware
from ..engine.launch import on_main_process
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..files import Outputs
from ..modeling.base import BaseDetector
from ..modeling.stock.keys import changed, defaults
from ..weights.detectron2_yaml import write_with_weights
from . import checkpoints
from .batches import TrainingBatches, seed_everything
from .checkpoints import RUN_STATE
from .run_config import nested_changes
from .scoring import RESULTS, score

logger = logging.getLogger(__name__)

# These fix neither the model's tensors nor what a step trains on.
_FREE_ON_RESUME = (
    *("SOLVER.MAX_ITER", "SOLVER.STEPS", "SOLVER.CHECKPOINT_PERIOD", "DATALOADER.NUM_WORKERS", "OUTPUT_DIR"),
    *("MODEL.DEVICE", "MODEL.WEIGHTS", "MODEL.NMS.", "TEST.", "DATASETS.ROOT", "VIS_PERIOD", "CUDNN_BENCHMARK"),
)


def build_seeded_model(cfg: CfgNode) -> nn.Module:
    seed_everything(cfg.SEED)
    try:
        model = build_model(cfg)
    except (AssertionError, KeyError) as error:  # Detectron2's ways of refusing a config
        raise InputError(f"the config's model cannot be built: {type(error).__name__}: {error}") from error
    if isinstance(model, BaseDetector):
        if model.num_classes != len(cfg.MODEL.CLASS_NAMES):
            raise InputError(f"the model has {model.num_classes} classes, and the data {len(cfg.MODEL.CLASS_NAMES)}")
        hardware.place(model, model.device)
    return model


class YamlRun(HookBase):
    """Sets up Detectron2's loop, and is the hook that saves its checkpoints. `saved` is the one to resume from."""

    def __init__(
        self, cfg: CfgNode, folder: RunFolder, saved: dict[str, Any] | None, about_data: dict[str, Any]
    ) -> None:
        self.about_data = about_data
        self.cfg, self.folder = cfg, folder
        self.outputs = Outputs("train", [], [folder.path / "config.yaml", folder.path / RESULTS])
        self.batches = TrainingBatches(cfg)
        self.settings = _fixed_settings(cfg, self.batches)
        self.model = build_seeded_model(cfg)
        self.start = saved["iteration"] + 1 if saved else 0
        self.started_from = saved[RUN_STATE]["started_from"] if saved else cfg.MODEL.WEIGHTS
        if saved:
            _require_same_settings(saved[RUN_STATE]["settings"], self.settings)
            self.model.load_state_dict(saved["model"])
            vars(self.model).update(saved[RUN_STATE]["statistics"])
        else:
            checkpoints.load_start(self.model, cfg.MODEL.WEIGHTS, cfg.MODEL.CLASS_NAMES)
        self.optimizer = build_optimizer(cfg, self.model)
        try:
            self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        except ValueError as error:
            raise InputError(f"the SOLVER keys make no schedule: {error}") from error
        wrapped = self.model
        if comm.get_world_size() > 1:
            wrapped = DistributedDataParallel(self.model, broadcast_buffers=False)
        loop = AMPTrainer if cfg.SOLVER.AMP.ENABLED else SimpleTrainer
        self.loop = loop(wrapped, self.batches.from_step(self.start), self.optimizer)
        if saved:
            self.loop.load_state_dict(saved[RUN_STATE]["loop"])
            self.scheduler.last_epoch = self.start  # by today's schedule, which may be longer
            if self.start < cfg.SOLVER.MAX_ITER:
                for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
                    group["lr"] = rate

    def train(self) -> None:
        cfg = self.cfg
        if self.start >= cfg.SOLVER.MAX_ITER:
            logger.info("The run has finished its %d steps.", self.start)
            self.score()
            return
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
        steps = [hooks.IterationTimer(), hooks.LRScheduler(self.optimizer, self.scheduler)]
        if cfg.TEST.PRECISE_BN.ENABLED:
            batches = self.batches.from_step(0)
            steps.append(hooks.PreciseBN(cfg.TEST.EVAL_PERIOD, self.model, batches, cfg.TEST.PRECISE_BN.NUM_ITER))
        steps += [self, hooks.EvalHook(cfg.TEST.EVAL_PERIOD, self.score)]
        if comm.is_main_process():
            steps.append(hooks.PeriodicWriter(default_writers(str(self.folder.path), cfg.SOLVER.MAX_ITER)))
        self.loop.register_hooks(steps)
        try:
            self.loop.train(self.start, cfg.SOLVER.MAX_ITER)
        except FloatingPointError as error:
            raise InputError(f"training diverged at step {self.loop.iter}; lower SOLVER.BASE_LR") from error
        finally:
            self.loop.data_loader.close()  # this ends its workers

    def score(self) -> dict[str, Any]:
        if not self.cfg.DATASETS.TEST:
            return {}
        results = score(self.cfg, self.model, self.folder.path, self.outputs)
        if comm.is_main_process() and self.loop.iter + 1 >= self.cfg.SOLVER.MAX_ITER:
            verify_results(self.cfg, results)
        return results

    def after_step(self) -> None:
        step, solver = self.loop.iter, self.cfg.SOLVER
        is_last = step + 1 == solver.MAX_ITER
        if is_last or (step + 1) % solver.CHECKPOINT_PERIOD == 0:
            path = self.folder.final if is_last else self.folder.path / f"model_{step:07d}.pth"
            on_main_process(lambda: self._save(path))

    def _save(self, path: Path) -> None:
        names, loop = self.cfg.MODEL.CLASS_NAMES, self.loop.state_dict()
        loop.pop("hooks", None)  # the schedule follows from the config and the step
        # RetinaNet keeps a running mean of its positives outside its state dict.
        statistics = {key: value for key, value in vars(self.model).items() if key == "loss_normalizer"}
        state = {"settings": self.settings, "loop": loop, "statistics": statistics, "started_from": self.started_from}
        content = {
            "model": self.model.state_dict(),
            "iteration": self.loop.iter,
            "class_names": names,
            RUN_STATE: state,
        }
        checkpoints.save(path, content | self.about_data)
        write_with_weights(nested_changes(self.cfg), path, names)


def _fixed_settings(cfg: CfgNode, batches: TrainingBatches) -> dict[str, Any]:
    fixed = {
        key: value
        for key, value in changed(cfg).items()
        if not (key.startswith(_FREE_ON_RESUME) or key.endswith(("_TEST", ".TEST")))
    }
    checksum = 0
    for record in batches.records:
        objects = [(one["category_id"], list(one["bbox"])) for one in record.get("annotations", [])]
        checksum = zlib.crc32(ascii((Path(record["file_name"]).name, objects)).encode(), checksum)
    data = f"{len(batches.records)} images with checksum {checksum:08x}"
    return fixed | {"the training data": data, "the number of processes": comm.get_world_size()}


def _require_same_settings(saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    pairs = {key: [side.get(key, defaults().get(key)) for side in (saved, now)] for key in {**saved, **now}}
    if changes := [f"{key} was {old}, now {new}" for key, (old, new) in pairs.items() if old != new]:
        raise InputError(f"cannot resume with other settings: {'; '.join(changes)}. Repeat the first command")
