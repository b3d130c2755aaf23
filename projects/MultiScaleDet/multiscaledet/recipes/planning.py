"""Choosing a run's settings from its data, hardware and length. docs/recipe.md gives the rules and their reasons.

A config hands a setting over by pointing it at its `plan` group, as in `data.size = "${plan.size}"`. An override
replaces that link, so each later choice reads the setting from the config rather than from the plan.
"""

import logging
import math
from functools import cache
from typing import Any

import numpy as np
from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf

from .. import hardware
from ..config import plain, with_values
from ..data.object_sizes import MOST_ENLARGEMENT, VISIBLE, advised_tile, longer_side, sides_at, small_side
from ..data.preprocessing import check_size, check_tile
from ..data.records import Records
from ..modeling.hybrid.detr import DETR
from ..weights.initial import PRETRAINED, InitialWeights
from .probes import detr_recall, trunk_speed

logger = logging.getLogger(__name__)

_USUAL_SIDE, _LEAST_SIDE, _MOST_SIDE = 640, 320, 1024  # of the input's longer side
_IMAGES_TO_FINE_TUNE = 10_000  # at the usual size
_REPEATS = 8
_LIGHT = "resnet18.a1_in1k"
_LEAST_RECALL, _LIGHT_EPOCHS = 0.4, 4
_TRUNK_LR_FACTORS = {DETR: 0.004, _LIGHT: 0.5}  # the light backbone's weights are about ten times the usual size
# By whether the pretrained layers are frozen: what training on a new image costs, in forward passes of the backbone,
# and the best ratio of an image's pixels to the number of new images in the run.
_COST = {True: 2.8, False: 3.5}
_PIXELS_AN_IMAGE = {True: 400, False: 30}


class _Planner:
    def __init__(self, cfg: DictConfig, records: Records, initial: InitialWeights) -> None:
        self.cfg, self.records, self.initial, self.lines = cfg, records, initial, list[str]()
        self.on_cpu = hardware.choose_device(cfg.train.device).type == "cpu"
        # Timing would make a run of a fixed number of steps differ from one time to the next.
        by_time = not (cfg.train.max_iter or cfg.train.epochs)
        self.pixels_through = cache(lambda name: trunk_speed(cfg, name) * 60 * cfg.train.max_minutes if by_time else 0)

    @property
    def pixels(self) -> float:
        """How many the chosen backbone could encode in the run's time; 0 if its length is in steps or epochs."""
        return self.pixels_through(self.cfg.trunk)

    def choose(self, key: str, value: Any, reason: str) -> Any:
        """Returns the setting, which is `value` unless the user has set it."""
        name = key.rpartition(".")[2]
        self.cfg = with_values(self.cfg, {f"plan.{name}": value})
        setting = OmegaConf.select(self.cfg, key, default=value)
        setting = list(setting) if OmegaConf.is_list(setting) else setting
        text = setting if isinstance(setting, str) else str(setting).replace(" ", "").lower()
        self.lines.append(f"  {key}={text}: {reason if setting == value else 'as given'}")
        return setting

    def fixed_images(self) -> float:
        """How many images a run draws if its length is in steps or epochs."""
        train = self.cfg.train
        return train.max_iter * train.batch_size if train.max_iter else train.epochs * len(self.records)

    def images_to_train(self, trunk: str, side: int) -> float:
        """How many images with that longer side the run has time for, if the whole backbone trains."""
        return self.pixels_through(trunk) / _COST[False] / (0.75 * side**2) or self.fixed_images()

    def freezes_detr(self) -> tuple[bool, str]:
        if self.on_cpu and not self.pixels_through(DETR):
            return True, "on a CPU it is several times as quick"
        images = self.images_to_train(DETR, _USUAL_SIDE)
        reason = f"training {DETR} needs {_IMAGES_TO_FINE_TUNE:,} images, and the run allows about {images:,.0f}"
        return images < _IMAGES_TO_FINE_TUNE, reason

    def best_trunk(self) -> tuple[str, str]:
        source, usual = self.cfg.train.init_checkpoint, (DETR, "trained on COCO, it is the best start")
        if not (source and OmegaConf.is_interpolation(self.cfg, "trunk")):
            return usual
        if source != PRETRAINED:
            checkpoint = self.initial.checkpoint
            name = checkpoint and checkpoint.config["model"].get("trunk")
            return (name, "that of the initial checkpoint") if name else usual
        enough = min(_LIGHT_EPOCHS * len(self.records), _IMAGES_TO_FINE_TUNE)
        if not self.freezes_detr()[0] or self.images_to_train(_LIGHT, _LEAST_SIDE) < enough:
            return usual
        recall = detr_recall(self.cfg, self.records)
        reason = f"untrained on this data, {DETR} finds {recall:.0%} of its objects"
        return (DETR, reason) if recall >= _LEAST_RECALL else (_LIGHT, f"{reason}; a light backbone will do better")

    def choose_frozen(self) -> bool:
        if self.cfg.trunk != DETR or not self.cfg.train.init_checkpoint:
            return self.choose("model.frozen", False, f"{self.cfg.trunk} has not learnt to detect")
        return self.choose("model.frozen", *self.freezes_detr())

    def choose_size(self, frozen: bool) -> list[int]:
        sides = np.sort([self.records.heights, self.records.widths], axis=0)
        ratio, native = float(np.median(sides[0] / sides[1])), longer_side(self.records)
        ratio = max(ratio, 0.25)

        def shaped(side: float) -> list[int]:
            return [32 * round(length / 32) for length in (side, side * ratio)]

        side: float = _USUAL_SIDE if self.on_cpu else _MOST_SIDE
        reason = "the usual size on this kind of device"
        if self.pixels:  # four times the time buys twice the pixels and twice the images
            side = math.sqrt(math.sqrt(_PIXELS_AN_IMAGE[frozen] * self.pixels / _COST[frozen]) / ratio)
            reason = "it balances detail against the number of images in the time"
        needed = _MOST_SIDE * VISIBLE / small_side(self.records, sides_at(self.records, shaped(_MOST_SIDE)))
        needed = min(needed, MOST_ENLARGEMENT * native)
        if side < needed <= 1.5 * side:  # beyond that, tiles are quicker to train on
            side, reason = needed, "the small objects need it"
        if side > (most := min(_MOST_SIDE, MOST_ENLARGEMENT * native)):
            side, reason = most, "more would add little detail"
        size = self.choose("data.size", shaped(max(side, _LEAST_SIDE)), reason)
        check_size("data.size", size)
        return size

    def plan(self) -> None:
        records = self.records
        trunk = self.choose("trunk", *self.best_trunk())
        frozen = self.choose_frozen()
        batch = (4 if self.on_cpu or frozen else 8) * comm.get_world_size()
        self.choose("train.batch_size", batch, "small batches give a short run more steps")
        size = self.choose_size(frozen)
        if tile := advised_tile(records, size):  # enlarged tiles would multiply the time of detection
            tile = max(tile, *size) if max(size) < longer_side(records) else 0
        tile = self.choose(
            "data.tile", tile, "whole images would lose the small objects" if tile else "none are needed"
        )
        check_tile("data.tile", tile)
        small = small_side(records, sides_at(records, size, tile))
        stride = 4 if small < 20 else 8 if small < 64 else 16
        self.choose("model.finest_stride", stride, f"a tenth of the objects are under {small:.0f} px at that size")

        repeats = _REPEATS if frozen else 1
        if not self.pixels:  # an epoch must still see every image
            repeats = min(repeats, max(int(self.fixed_images() / len(records)), 1))
        reason = "the frozen layers' maps are used again" if repeats > 1 else "every batch is new"
        repeats = self.choose("train.repeats", repeats, reason)
        images = self.pixels / _COST[frozen] / math.prod(size) or self.fixed_images() / repeats
        is_strong = images > 2 * len(records)
        reason = f"about {images:,.0f} images will be drawn from {len(records):,}"
        self.choose("augmentation.zoom", [0.75, 1.33] if is_strong else [1.0, 1.0], reason)
        self.choose("augmentation.mosaic", 0.3 if images > 20 * len(records) else 0.0, reason)
        self.choose("augmentation.color", 0.3 if is_strong else 0.0, reason)
        if not frozen:
            factor = _TRUNK_LR_FACTORS.get(trunk, 0.05)
            self.choose("optimizer.trunk_lr_factor", factor, f"the share of the learning rate that suits {trunk}")


def make_plan(cfg: DictConfig, records: Records, initial: InitialWeights) -> dict[str, Any]:
    """The config's `plan` group for training on these records. It logs each choice with its reason."""
    planner = _Planner(cfg, records, initial)
    planner.plan()
    logger.info("Chosen for this data, hardware and length; any of them is an override:\n%s", "\n".join(planner.lines))
    return plain(planner.cfg.plan)
