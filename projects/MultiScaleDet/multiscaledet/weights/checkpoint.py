"""The checkpoint file: tensors and plain data only. docs/checkpoints.md describes the format."""

import os
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor

from ..config import plain
from ..errors import InputError
from ..files import replacing
from ..modeling.base import BaseDetector
from ..modeling.dense.pyramid import adopt_msem_placement
from ..modeling.parts import build, describe
from ..modeling.trunk import adopt_stride_placement

FORMAT_VERSION = 2


class DamagedCheckpoint(InputError):
    """A file that was cut short or changed."""


@dataclass
class Checkpoint:
    model: dict[str, Tensor]  # the weights to detect with, under the key that Detectron2's checkpointer reads
    config: dict[str, Any]  # "model", as `describe` gives it, "test", and any "plan" and "overridden"
    class_names: list[str]
    category_ids: list[int | str]
    iteration: int = 0  # steps done
    validation: dict[str, Any] | None = None  # of the latest one: its "score", best "threshold" and "basis"
    training: dict[str, Any] | None = None  # all that resuming needs
    class_thresholds: list[float] | None = None  # by class index: the score with the best F1 in the latest validation
    trained_images: dict[str, Any] | None = None  # what these weights and their ancestors trained on; None if unknown
    intensity: dict[str, Any] | None = None  # how pixel values became 8 bits in training; None for format 1's way

    def save(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **vars(self)}
        with replacing(path) as partial, partial.open("wb") as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # PyTorch hides a full disk behind an error of its own
                raise error.__context__ or error from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        return cls.from_content(read_archive(Path(path).expanduser()), path)

    @classmethod
    def from_content(cls, content: Any, path: str | os.PathLike[str]) -> "Checkpoint":
        if not is_ours(content):
            raise InputError(f"{path}: not a checkpoint that MultiScaleDet trained; it holds no config or class names")
        if content["format_version"] == 1:
            content = _from_format_1(content)
        if content["format_version"] != FORMAT_VERSION:
            raise InputError(f"{path}: checkpoint format {content['format_version']} needs a newer MultiScaleDet")
        if missing := [field.name for field in fields(cls) if field.name not in content]:
            raise DamagedCheckpoint(f"{path}: the checkpoint has no {', '.join(missing)}")
        return cls(**{field.name: content[field.name] for field in fields(cls)})


def is_ours(content: object) -> bool:
    """Whether a file's content is a MultiScaleDet checkpoint."""
    return isinstance(content, dict) and "format_version" in content


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    return {**content, "format_version": 2, "class_thresholds": None, "trained_images": None, "intensity": None}


def read_archive(path: Path) -> Any:
    """What `torch.save` wrote, without running any code that the file names."""
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint file")
    try:
        with zipfile.ZipFile(path) as archive:
            changed = archive.testzip()  # PyTorch does not look at the checksums
    except PermissionError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:
        raise DamagedCheckpoint(f"{path}: the file is cut short, damaged or not a checkpoint") from error
    if changed:
        raise DamagedCheckpoint(f"{path}: the checkpoint is damaged: a checksum does not match")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{path}: not a checkpoint of tensors and plain data alone, so it was not loaded") from error


def config_to_store(cfg: DictConfig) -> dict[str, Any]:
    """The parts of a config that `Checkpoint.config` holds."""
    return {"model": describe(cfg.model), **{name: plain(cfg[name]) for name in ("test", "plan") if name in cfg}}


def build_model(description: dict[str, Any]) -> BaseDetector:
    model = build(description)
    if not isinstance(model, BaseDetector):
        raise InputError(f"the config's model is a {type(model).__name__}, not a detector")
    return model


def load_weights(model: BaseDetector, weights: dict[str, Tensor], path: str | os.PathLike[str]) -> None:
    """Load all of the model's tensors, or refuse."""
    adopt_stride_placement(model, weights)
    adopt_msem_placement(model, weights)
    own = model.state_dict()
    unfit = sorted(own.keys() ^ weights.keys()) or [name for name in own if own[name].shape != weights[name].shape]
    if unfit:
        raise InputError(
            f"{path}: {len(unfit)} tensors, such as {unfit[0]}, do not fit the model; "
            "give the config and the overrides (trunk=...) that it was trained with"
        )
    if broken := [name for name, tensor in weights.items() if not tensor.sum().isfinite()]:
        raise InputError(f"{path}: the weights hold NaN or infinity, in {broken[0]}")
    model.load_state_dict(weights)
