"""Detectron2's R-CNNs, from its model zoo (.pkl) or its trainer (.pth)."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.rcnn.detector import FasterRCNN
from .converted import Convention, Converted, class_names, place_resnet

logger = logging.getLogger(__name__)

_RESNET = Convention((103.53, 116.28, 123.675), (1.0, 1.0, 1.0), rgb=False, stride_first=True)
_RESNEXT = _RESNET._replace(std=(57.375, 57.12, 58.395), stride_first=False)
_IN_RESNET = re.compile(r"(?:backbone\.(?:bottom_up\.)?|roi_heads\.)((?:stem|res\d)\..*)")
_NOT_LEARNED = re.compile(r"pixel_(mean|std)|.*\.cell_anchors\..*")


def is_detectron2(content: dict[str, Any]) -> bool:
    return any(key.endswith("stem.conv1.weight") and _IN_RESNET.match(key) for key in content.get("model", content))


def _torchvision_key(key: str) -> str:
    key = re.sub(r"^res(\d)", lambda stage: f"layer{int(stage[1]) - 1}", key.removeprefix("stem."))
    key = re.sub(r"conv(\d)\.norm", r"bn\1", key)
    return key.replace("shortcut.norm", "downsample.1").replace("shortcut", "downsample.0")


def _leaves(node: Any) -> Iterator[tuple[str, Any]]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield from _leaves(value) if isinstance(value, dict) else [(key.lower(), value)]


def _convention(usual: Convention, path: Path) -> Convention:
    """The files hold no config, but Detectron2's trainer leaves one beside its checkpoints."""
    config = path.with_name("config.yaml")
    if path.suffix == ".pkl" or not config.is_file():
        logger.info("A Detectron2 checkpoint; as in its model zoo: %s.", usual)
        return usual
    try:
        stated = dict(_leaves(yaml.load(config.read_bytes(), yaml.BaseLoader)))  # builds only text, lists and dicts
        convention = Convention(
            [float(value) for value in stated.get("pixel_mean", usual.mean)],
            [float(value) for value in stated.get("pixel_std", usual.std)],
            stated.get("input_format", stated.get("format")) == "RGB",
            stated.get("stride_in_1x1", str(usual.stride_first)).lower() == "true",
        )
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"the settings in {config} cannot be read: {' '.join(str(error).split())}") from error
    logger.info("A Detectron2 checkpoint; %s says: %s.", config, convention)
    return convention


def convert(content: dict[str, Any], model: BaseDetector, path: Path) -> Converted:
    resnet, state = {}, {}
    for key, array in content.get("model", content).items():
        tensor = torch.tensor(array) if isinstance(array, np.ndarray) else array
        if match := _IN_RESNET.fullmatch(key):
            resnet[_torchvision_key(match[1])] = tensor
        elif not _NOT_LEARNED.fullmatch(key):
            state[key.replace("box_predictor.", "") if isinstance(model, FasterRCNN) else key] = tensor
    outputs, inputs = resnet["layer1.0.conv2.weight"].shape[:2]
    convention = _convention(_RESNET if inputs == outputs else _RESNEXT, path)
    counts = [len(state[key]) - 1 for key in state if re.fullmatch(r"roi_heads\..*cls_score\.bias", key)]
    return Converted(state | place_resnet(resnet, convention, model), class_names(counts[0] if counts else 0))
