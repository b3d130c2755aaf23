"""A config resolved, once, into everything that a run needs. The config that was given is left as it is."""

import logging
import math
import weakref
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from omegaconf import DictConfig

from ..config import built, described, overridden_keys, read_settings, with_values
from ..data.augmentation import Augmentation
from ..data.records import Dataset
from ..inference.views import Views
from ..settings import FIXED_KEYS, Change, Settings, changes
from ..weights.checkpoint import Checkpoint
from ..weights.initial import InitialWeights
from ..weights.stored_model import following, merged_config, own_config
from .launch import on_main_process
from .recipe import build_recipe
from .run_data import Ancestor, RunData, prepare_data
from .run_folder import RunFolder

logger = logging.getLogger(__name__)

_GROUPS = ("data", "augmentation", "optimizer", "schedule", "train")


@dataclass(frozen=True, eq=False)
class Run:
    cfg: DictConfig  # a copy, with the plan and the number of classes filled in
    settings: Settings
    data: RunData
    config: dict[str, Any]  # as `Checkpoint.config`
    conflicts: list[Change] = field(default_factory=list)  # overrides that the folder's run cannot resume with

    @property
    def views(self) -> Views:
        return Views(**self.config["test"])

    @cached_property
    def augmentation(self) -> Augmentation:
        return Augmentation(**built(self.cfg.augmentation))

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data.dataset.splits["train"]) / self.settings.train.batch_size)

    @property
    def steps(self) -> int | None:
        """None if only minutes limit the run."""
        train = self.settings.train
        return train.max_iter or (math.ceil(train.epochs * self.steps_per_epoch) if train.epochs else None)

    def record(self) -> dict[str, Any]:
        """The settings as plain data, as settings.yaml and checkpoints hold them."""
        groups = {name: described(self.cfg[name]) for name in _GROUPS}
        return {"model": self.config["model"], "test": self.config["test"], **groups}


def new_run(cfg: DictConfig, initial: InitialWeights, *, training: bool = True) -> Run:
    """A run that starts from the initial weights."""
    start = initial.checkpoint
    ancestor = Ancestor(start, initial.path, same_run=False) if start and initial.path else None
    data = prepare_data(read_settings(cfg), ancestor, training=training)
    if "plan" in cfg and "train" in data.dataset.splits:
        plan = on_main_process(lambda: build_recipe(cfg).plan(cfg, data.dataset.splits["train"], initial))
        cfg = with_values(cfg, {f"plan.{key}": value for key, value in plan.items()})
    cfg = with_values(cfg, {"model.num_classes": len(data.dataset.class_names), **room_for_objects(cfg, data.dataset)})
    return Run(cfg, read_settings(cfg), data, own_config(cfg))


def stored_run(cfg: DictConfig, stored: Ancestor, *, training: bool = True) -> Run:
    """The checkpoint's run. Its model and its fixed settings are the checkpoint's, whatever the config's file says."""
    checkpoint = stored.checkpoint
    cfg = following(cfg, checkpoint)
    data = prepare_data(read_settings(cfg), stored, training=training)
    fixed = list(_fixed_changes(cfg, checkpoint)) if training else []
    conflicts = [change for change in fixed if change.key in overridden_keys(cfg)]
    for change in fixed:
        if change not in conflicts:
            logger.info("The checkpoint's setting is used, and the config's differs: %s.", change)
    cfg = with_values(cfg, {change.key: change.was for change in fixed} | room_for_objects(cfg, data.dataset))
    merged = merged_config(cfg, checkpoint)
    return Run(cfg, read_settings(cfg), data, merged.config, merged.conflicts + conflicts)


def _fixed_changes(cfg: DictConfig, checkpoint: Checkpoint) -> list[Change]:
    if checkpoint.training is None:
        return []
    now = {name: described(cfg[name]) for name in _GROUPS}
    found = changes({name: checkpoint.training["settings"][name] for name in _GROUPS}, now)
    return [change for change in found if change.key in FIXED_KEYS and change.was is not None]


def room_for_objects(cfg: DictConfig, dataset: Dataset) -> dict[str, int]:
    """The number of detections that the most crowded image needs, if the config has fewer and no override set it."""
    most = max(int(records.box_counts.max()) for records in dataset.splits.values())
    if dataset.is_official_coco or 2 * most <= cfg.model.nms.top_k or "model.nms.top_k" in overridden_keys(cfg):
        return {}
    logger.info("Keeping up to %d detections an image, since one image has %d objects.", 2 * most, most)
    return {"model.nms.top_k": 2 * most}


def folder_checkpoint(folder: RunFolder) -> Ancestor | None:
    found = on_main_process(folder.peek)  # other machines may not see the file
    return found and Ancestor(found[1], found[0], same_run=True)


# Detectron2's `build_*` methods and `test` belong to the class and get only a config, so they look its run up here.
_live: weakref.WeakKeyDictionary[Run, list[Any]] = weakref.WeakKeyDictionary()


def publish(run: Run, *configs: DictConfig) -> None:
    """Let `run_of` find the run by its own config or by these, for as long as something holds it."""
    _live[run] = [described(cfg) for cfg in (run.cfg, *configs)]


def withdraw(run: Run) -> None:
    _live.pop(run, None)


def run_of(cfg: DictConfig, *, training: bool = True) -> Run:
    """The run of the trainer that has this config. Without one it is resolved anew: as the run in the config's output
    folder, or that of its initial checkpoint when scoring, or else as a new run."""
    wanted = described(cfg)
    for run, configs in reversed(list(_live.items())):
        if wanted in configs:
            return run
    train = read_settings(cfg).train
    if stored := folder_checkpoint(RunFolder(train.output_dir)):
        run = stored_run(cfg, stored, training=training)
    else:
        initial = InitialWeights.read(train.init_checkpoint)
        if not training and initial.path and (checkpoint := initial.checkpoint):
            run = stored_run(cfg, Ancestor(checkpoint, initial.path, same_run=True), training=False)
        else:
            run = new_run(cfg, initial, training=training)
    publish(run)
    return run
