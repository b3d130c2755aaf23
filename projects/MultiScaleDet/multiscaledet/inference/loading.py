"""Reading a model, with all that detection needs beside it, from a checkpoint, an exported file or the model hub."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..config import overridden
from ..data.intensity import Intensity
from ..errors import InputError, require_choice
from ..modeling.base import BaseDetector
from ..weights import coco_detr
from ..weights.checkpoint import Checkpoint, build_model, load_weights
from ..weights.converted import COCO_IDS
from .exported import ExportedModel
from .views import Views

logger = logging.getLogger(__name__)


@dataclass
class Loaded:
    """A `Detector`'s arguments, and the values of its attributes that differ from the defaults."""

    model: BaseDetector | ExportedModel
    views: Views
    class_names: list[str]
    device: str
    precision: str
    attributes: dict[str, object] = field(default_factory=dict)


def load_checkpoint(path: Path, overrides: Iterable[str], device: str, precision: str) -> Loaded:
    checkpoint = Checkpoint.load(path)
    test, train = asdict(Views(**checkpoint.config["test"])), {"device": device, "precision": precision}
    return load_described(overridden({**checkpoint.config, "test": test, "train": train}, overrides), checkpoint, path)


def load_described(settings: Mapping[str, Any], checkpoint: Checkpoint | None, path: str | os.PathLike[str]) -> Loaded:
    """The model that `settings` describe (their "model", "test" and "train"), with the checkpoint's weights."""
    try:
        model = build_model(settings["model"])
    except InputError as error:
        raise InputError(f"{path}: {error}") if checkpoint else error from None
    views, options = Views(**settings["test"]), (settings["train"]["device"], settings["train"]["precision"])
    if checkpoint is None:
        logger.warning("This detector is untrained: train.init_checkpoint names no checkpoint file.")
        return Loaded(model, views, [str(index) for index in range(model.num_classes)], *options)
    load_weights(model, checkpoint.model, path)
    attributes: dict[str, object] = {
        "source": Path(path).expanduser().absolute(),
        "category_ids": checkpoint.category_ids,
        "class_thresholds": dict(zip(checkpoint.class_names, checkpoint.class_thresholds or (), strict=False)),
        "intensity": Intensity.from_state(checkpoint.intensity),
        "seen_images": checkpoint.trained_images,
    }
    if checkpoint.validation:
        attributes["score_threshold"] = checkpoint.validation["threshold"]
    return Loaded(model, views, checkpoint.class_names, *options, attributes)


def load_exported(path: Path, overrides: Iterable[str], device: str, precision: str) -> Loaded:
    overrides = list(overrides)
    if fixed := [override for override in overrides if not override.startswith("test.tile=")]:
        raise InputError(f"{path}: {fixed[0]} cannot change an exported model; give it to the export command")
    model = ExportedModel.load(path, device, precision)
    stored = model.metadata
    attributes: dict[str, object] = {
        "source": path.absolute(),
        "category_ids": stored.category_ids,
        "score_threshold": stored.score_threshold,
        "class_thresholds": dict(zip(stored.class_names, stored.class_thresholds or (), strict=False)),
        "seen_images": stored.trained_images,
        "intensity": Intensity.from_state(stored.intensity),
    }
    views = Views(**overridden({"test": stored.test}, overrides)["test"])
    return Loaded(model, views, stored.class_names, "cpu", "fp32", attributes)


def load_pretrained(name: str, overrides: Iterable[str], device: str, precision: str) -> Loaded:
    require_choice("the pretrained model", name, ("coco",))
    defaults = {"test": asdict(Views([coco_detr.TEST_SIZE])), "train": {"device": device, "precision": precision}}
    settings = overridden(defaults, overrides)
    views = Views(**settings["test"])
    attributes = {"source": name, "category_ids": list(COCO_IDS.values()), "score_threshold": coco_detr.SCORE_THRESHOLD}
    return Loaded(coco_detr.load_coco_detr(), views, list(COCO_IDS), **settings["train"], attributes=attributes)
