"""The way in for programs: images in, Detectron2 `Instances` out."""

import copy
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from detectron2.structures import Instances
from omegaconf import DictConfig, OmegaConf

from .. import hardware
from ..config import adopt_plan, apply_overrides, plain
from ..data.images import read_image
from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.parts import describe
from ..weights.checkpoint import Checkpoint, build_model, load_weights
from ..weights.files import local_file
from ..weights.initial import PRETRAINED
from ..weights.loading import checkpoint_for
from .onnx_model import OnnxModel
from .views import Views

logger = logging.getLogger(__name__)

Image = np.ndarray | str | os.PathLike[str]

IMAGES_AT_ONCE = 16


class Detector:
    """Call it on a path or a BGR array, or on a list of them.

    The result has `pred_boxes` in the image's own pixels, `scores` (best first) and `pred_classes`, which index
    `class_names`. It holds weak detections too; `score_threshold` is the cut that did best on the validation images.
    """

    def __init__(
        self,
        model: BaseDetector | OnnxModel,
        views: Views,
        class_names: Sequence[str],
        *,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.model: Any = model
        self.views = views
        self.class_names = list(class_names)
        self.category_ids: list[int | str] = list(range(len(class_names)))
        self.score_threshold = 0.5
        self.device = hardware.choose_device(device)
        self.dtype = hardware.choose_dtype(precision, self.device)
        if isinstance(model, BaseDetector):
            hardware.place(model.eval(), self.device)

    @classmethod
    def from_checkpoint(
        cls,
        path: str | os.PathLike[str],
        overrides: Iterable[str] = (),
        *,
        tile: int | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> "Detector":
        """From a .pth or an exported .onnx file.

        `overrides` change the stored `model` and `test` settings, such as "test.flip=true". `tile` is `test.tile`:
        larger images are searched in tiles of that many pixels, or with 0 never.
        """
        if Path(path).suffix.lower() == ".onnx":
            return cls._from_onnx(Path(path).expanduser(), overrides, device, precision).tiled(tile)
        checkpoint = Checkpoint.load(path)
        test, train = asdict(Views(**checkpoint.config["test"])), {"device": device, "precision": precision}
        cfg = OmegaConf.create({**checkpoint.config, "test": test, "train": train})
        apply_overrides(cfg, overrides)
        return cls._from_settings(OmegaConf.to_container(cfg), checkpoint, path).tiled(tile)

    @classmethod
    def _from_onnx(cls, path: Path, overrides: Iterable[str], device: str, precision: str) -> "Detector":
        model, stored = OnnxModel.load(path, device, precision)
        cfg = OmegaConf.create({"test": {"tile": stored["test"]["tile"]}})
        for override in overrides:
            if not override.startswith("test.tile="):
                raise InputError(f"{path}: {override} cannot change an exported model; give it to the export command")
            apply_overrides(cfg, [override])
        views = Views(**stored["test"] | plain(cfg.test))
        detector = cls(model, views, stored["class_names"], device="cpu", precision="fp32")
        detector.category_ids, detector.score_threshold = stored["category_ids"], stored["score_threshold"]
        return detector

    @classmethod
    def from_config(cls, cfg: DictConfig, *, tile: int | None = None) -> "Detector":
        """The config's model, with the checkpoint that `train.init_checkpoint` names, or else untrained."""
        if cfg.train.init_checkpoint in ("", PRETRAINED):
            return cls.with_weights(cfg, None, "").tiled(tile)
        path = local_file(cfg.train.init_checkpoint)
        return cls.with_weights(cfg, checkpoint_for(cfg, path), path).tiled(tile)

    @classmethod
    def with_weights(cls, cfg: DictConfig, checkpoint: Checkpoint | None, path: str | os.PathLike[str]) -> "Detector":
        """The config's model, with the weights and classes of the checkpoint that was read from `path`."""
        if checkpoint is None:
            logger.warning("This detector is untrained: train.init_checkpoint names no checkpoint file.")
        else:
            cfg = copy.deepcopy(cfg)
            adopt_plan(cfg, checkpoint.config)
            cfg.model.num_classes = len(checkpoint.class_names)
            cfg.model.nms.top_k = max(cfg.model.nms.top_k, checkpoint.config["model"]["nms"]["top_k"])
        settings = {"model": describe(cfg.model), "test": plain(cfg.test), "train": plain(cfg.train)}
        return cls._from_settings(settings, checkpoint, path)

    @classmethod
    def _from_settings(cls, settings: Any, checkpoint: Checkpoint | None, path: str | os.PathLike[str]) -> "Detector":
        try:
            model = build_model(settings["model"])
        except InputError as error:
            raise InputError(f"{path}: {error}") if checkpoint else error from None
        if checkpoint:
            load_weights(model, checkpoint.model, path)
        names = checkpoint.class_names if checkpoint else [str(index) for index in range(model.num_classes)]
        options = {key: settings["train"][key] for key in ("device", "precision")}
        detector = cls(model, Views(**settings["test"]), names, **options)
        if checkpoint:
            detector.category_ids = checkpoint.category_ids
            if checkpoint.validation:
                detector.score_threshold = checkpoint.validation["threshold"]
        return detector

    def tiled(self, tile: int | None) -> "Detector":
        """The same model with another `test.tile`. None keeps the present one."""
        detector = copy.copy(self)
        detector.views = self.views if tile is None else replace(self.views, tile=tile)
        return detector

    @overload
    def __call__(self, images: Image) -> Instances: ...
    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[Instances]: ...
    @torch.no_grad()
    def __call__(self, images: Any) -> Instances | list[Instances]:
        if not isinstance(images, list | tuple):
            return self([images])[0]
        found = []
        for start in range(0, len(images), IMAGES_AT_ONCE):
            pixels = [_as_pixels(image) for image in images[start : start + IMAGES_AT_ONCE]]
            with hardware.autocast(self.device, self.dtype):
                found += self.views.detect(self.model, pixels)
        return found


def _as_pixels(image: Any) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser())
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image must be a path or a BGR array, not a {type(image).__name__}")
    if image.ndim != 3 or image.shape[2] != 3 or image.size == 0 or image.dtype != np.uint8:
        raise InputError(f"an image array must be (height, width, 3) uint8 BGR, not {image.shape} {image.dtype}")
    return np.ascontiguousarray(image)
