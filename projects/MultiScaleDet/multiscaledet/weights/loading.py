"""Putting a checkpoint, ours or another library's, into a model that may differ from the one that made it."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from omegaconf import DictConfig
from torch import Tensor

from ..config import with_values
from ..data.intensity import Intensity
from ..data.memory import SeenImages
from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.dense.pyramid import adopt_msem_placement
from ..modeling.trunk import adopt_stride_placement, timm_parts
from . import detectron2_zoo, mmdetection
from .checkpoint import Checkpoint, build_model, config_to_store, is_ours
from .converted import COCO_IDS, Converted
from .files import read_weights

logger = logging.getLogger(__name__)

_MASK_HEAD = "roi_heads.mask_head."  # masks play no part in detection
_HARMLESS_IF_NEW = ("neck.", "backbone.sems.", _MASK_HEAD)  # an untrained MSEM is the identity


def convert_published(content: Any, model: BaseDetector, path: Path) -> Converted | None:
    """None if the content is neither MMDetection's nor Detectron2's."""
    if not isinstance(content, dict) or is_ours(content):
        return None
    try:
        if mmdetection.is_mmdetection(content):
            converted = mmdetection.convert(content, model)
        elif detectron2_zoo.is_detectron2(content):
            converted = detectron2_zoo.convert(content, model, path)
        else:
            return None
        return converted._replace(weights={key: tensor.detach() for key, tensor in converted.weights.items()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (AttributeError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not laid out as this model's published weights are ({error!r})") from error


class Fitted(NamedTuple):
    state: dict[str, Tensor]  # all of the model's
    reset: list[str]  # keys that keep the model's own values
    unused: list[str]  # of the checkpoint


def fit(model: BaseDetector, class_names: Sequence[str], source: Converted, path: Path) -> Fitted:
    """Take every tensor that fits, and the rows of the classes that keep their name. The backbone must fit whole."""
    weights, old_names = source
    adopt_stride_placement(model, weights)
    adopt_msem_placement(model, weights)
    own = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    old_rows = {index: old_names.index(name) for index, name in enumerate(class_names) if name in old_names}
    old_rows[len(class_names)] = len(old_names)  # the background's row comes last on both sides
    new_classes, old_classes = model.class_parameters(len(class_names)), model.class_parameters(len(old_names))
    reset = []
    for name, tensor in own.items():
        old = weights.get(name)
        if name in new_classes and old is not None and old.shape == (len(old_classes[name]), *tensor.shape[1:]):
            for new_class, old_class in old_rows.items():
                tensor[new_classes[name] == new_class] = old[old_classes[name] == old_class].to(tensor)
        elif old is not None and old.shape == tensor.shape:
            tensor.copy_(old)
        else:
            reset.append(name)
    unused = sorted(weights.keys() - own.keys())
    trunks = tuple(prefix for prefix in timm_parts(model) if prefix.startswith(("backbone.", "queries.")))
    if unfit := [name for name in reset + unused if name.startswith(trunks)]:
        raise InputError(
            f"{path}: its trunk is not this model's ({unfit[0]} does not fit); use its own trunk= and config"
        )
    logger.info("Loaded %d of %d tensors from %s.", len(own) - len(reset), len(own), path)
    unknown = [name for name in class_names if name not in old_names]
    for title, names in {"Reset classes": unknown, "Reset": _layers(reset), "Not used": _layers(unused)}.items():
        if names:
            logger.info("%s: %s", title, ", ".join(names))
    return Fitted(own, reset, unused)


def _layers(tensor_names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(".".join(name.split(".")[:-1][:3]) or name for name in tensor_names))


def checkpoint_for(cfg: DictConfig, path: Path) -> Checkpoint:
    """A checkpoint to detect with: ours as it is, or a published one converted for the config's model."""
    content = read_weights(path)
    if is_ours(content):
        return Checkpoint.from_content(content, path)
    with torch.device("meta"):
        outline = build_model(config_to_store(cfg)["model"])
    if (converted := convert_published(content, outline, path)) is None:
        return Checkpoint.from_content(content, path)
    names = converted.class_names
    cfg = with_values(cfg, {"model.num_classes": len(names) or cfg.model.num_classes})
    config = config_to_store(cfg)
    state, reset, unused = fit(build_model(config["model"]), names or [""] * cfg.model.num_classes, converted, path)
    missing = [name for name in reset if not name.startswith(_HARMLESS_IF_NEW)]
    if unfit := _layers(missing + [name for name in unused if not name.startswith(_MASK_HEAD)]):
        raise InputError(
            f"{path}: this model can be trained from it, but cannot detect with it as it is: "
            f"it differs in {', '.join(unfit[:4])}. Use the config of the detector that it came from"
        )
    ids: list[Any] = list(COCO_IDS.values() if names == list(COCO_IDS) else range(len(names)))
    return Checkpoint(state, config, names, ids, trained_images=SeenImages().state(), intensity=Intensity().state())
