"""The checkpoints of a YAML run. Weights that do not fit are refused, where Detectron2 only warns."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from torch import nn

from ..engine.resuming import require_same_classes
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..files import replacing
from ..modeling.base import BaseDetector
from ..modeling.trunk import timm_parts
from ..weights.checkpoint import DamagedCheckpoint, read_archive
from ..weights.files import local_file, read_weights
from ..weights.initial import PRETRAINED, load_initial_weights

logger = logging.getLogger(__name__)

RUN_STATE = "yaml_run"  # the checkpoint's key for all that resuming needs
_ADDED_TO_BACKBONE = re.compile(r"backbone\.(fpn_|top_block|sems|lateral|smooth|extra)|.*\.conv2_offset\.")
_MSEM = ("backbone.sems.", "neck.")


def save(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # PyTorch hides a full disk behind an error of its own
            raise error.__context__ or error from None


def newest(folder: RunFolder) -> dict[str, Any] | None:
    """The content of the run's latest checkpoint that is whole."""
    found, damage = [], None
    for paths in (folder.periodic()[::-1], [folder.final] if folder.final.exists() else []):
        for path in paths:
            try:
                found.append(read_archive(path))
            except DamagedCheckpoint as error:
                logger.warning("%s; taking an earlier one.", damage := error)
                continue
            if RUN_STATE not in found[-1]:
                raise InputError(f"{path} was not written by this command from a YAML config, so it cannot be resumed")
            break
    if damage and not found:
        raise InputError(f"{folder.path} has no whole checkpoint to resume from. {damage}")
    return max(found, key=lambda content: content["iteration"], default=None)


def _layers(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(".".join(name.split(".")[:-1][:3]) or name for name in names))


def _load(model: nn.Module, content: Any, path: Path) -> tuple[list[str], list[str]]:
    """Load what fits, by Detectron2's rules. Returns the model's tensors that were not loaded, and the unused ones."""
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a checkpoint")
    if "model" not in content and path.suffix == ".pkl":  # the zoo's ImageNet backbones, under Caffe2's names
        blobs = {name: blob for name, blob in content.get("blobs", content).items() if not name.endswith("_momentum")}
        content = {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}
    try:
        report = DetectionCheckpointer(model)._load_model(content | {"model": content.get("model", content).copy()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (AssertionError, AttributeError, RuntimeError, ValueError) as error:
        raise InputError(f"{path}: not laid out as this model's weights are ({error})") from error
    if broken := [name for name, tensor in model.state_dict().items() if not tensor.isfinite().all()]:
        raise InputError(f"{path}: the weights hold NaN or infinity, in {broken[0]}")
    return report.missing_keys, [name for name in report.unexpected_keys if not name.startswith("pixel_")]


def load_start(model: nn.Module, source: str, class_names: list[str]) -> None:
    """Load the weights that training starts from. The backbone must fit; the layers that do not are named."""
    if not source:
        logger.info("MODEL.WEIGHTS is empty, so training starts from random weights.")
        return
    has_timm = isinstance(model, BaseDetector) and bool(timm_parts(model))
    if source == PRETRAINED:
        if not (isinstance(model, BaseDetector) and has_timm):
            raise InputError('the config sets no MODEL.WEIGHTS: name a file, or give "" to start from random weights')
        return load_initial_weights(model, source, class_names)
    path = local_file(source)
    content = read_weights(path)
    if isinstance(model, BaseDetector) and has_timm and not (isinstance(content, dict) and _is_own(content, model)):
        return load_initial_weights(model, source, class_names)
    missing, unused = _load(model, content, path)
    in_backbone = [name for name in missing if name.startswith("backbone.") and not _ADDED_TO_BACKBONE.match(name)]
    if in_backbone or (
        (unused := sorted(unused)) and any(re.match(r"backbone\.(bottom_up\.)?res[234]", n) for n in unused)
    ):
        raise InputError(
            f"{path}: its backbone is not this model's ({(in_backbone or unused)[0]} does not fit); "
            "use weights that were made for this config"
        )
    logger.info("Loaded %s.", path)
    for title, names in (("New layers", missing), ("Not used", unused)):
        if names:
            logger.info("%s: %s", title, _layers(names))


def _is_own(content: dict[str, Any], model: nn.Module) -> bool:
    """Whether Detectron2's checkpointer or this module saved it from such a model."""
    first = next(name for name, _ in model.named_parameters())
    return "format_version" not in content and first in content.get("model", ())


def load_trained(model: nn.Module, path: Path, class_names: list[str]) -> None:
    """Load every tensor that the model detects with, or refuse."""
    content = read_weights(path)
    if isinstance(content, dict) and content.get("class_names"):
        require_same_classes(content["class_names"], class_names, path)
    missing, unused = _load(model, content, path)
    if not any(name.startswith(_MSEM) for name in content.get("model", content)):
        missing = [name for name in missing if not name.startswith(_MSEM)]  # a new MSEM changes nothing
    # A branch that the config turns off, such as the masks, does not change the boxes.
    if unfit := missing + [name for name in unused if not name.startswith(("roi_heads.mask_", "roi_heads.keypoint_"))]:
        raise InputError(
            f"{path}: it does not fit this model in {_layers(unfit[:12])}. "
            "Give the config, the overrides and the classes that it was trained with"
        )
    if isinstance(model, BaseDetector):
        model.unloaded = []
