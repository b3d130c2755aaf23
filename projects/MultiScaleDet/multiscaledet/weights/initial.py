"""The weights that a run starts from."""

from collections.abc import Sequence
from typing import Any

import timm
from torch import Tensor

from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.trunk import TimmPart
from .checkpoint import Checkpoint, load_weights
from .converted import Converted
from .files import local_file, read_weights
from .loading import convert_published, fit

PRETRAINED = "pretrained"  # as train.init_checkpoint: the trunk's weights from the model hub


def load_initial_weights(model: BaseDetector, source: str, class_names: Sequence[str]) -> None:
    """`source` is "" for none, "pretrained" for the hub's trunk, or the path or URL of a file.

    That is a timm state dict, or a checkpoint: ours, MMDetection's or Detectron2's.
    """
    if source == PRETRAINED:
        _load_trunk(model, "the model hub", "Name a file with train.init_checkpoint=, or another trunk=")
    elif source:
        path = local_file(source)
        content = read_weights(path)
        if (start := convert_published(content, model, path)) is None:
            if isinstance(content, dict) and content and all(isinstance(value, Tensor) for value in content.values()):
                return _load_trunk(model, str(path), "They must be that timm model's", content)
            checkpoint = Checkpoint.from_content(content, path)
            start = Converted(checkpoint.model, checkpoint.class_names)
        load_weights(model, fit(model, class_names, start, path).state, path)


def _whole_model_state(name: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """`state` with a new classifier, once it has loaded strictly: timm lets any file into a feature extractor."""
    blank: Any = timm.create_model(name)
    layers = blank.pretrained_cfg["classifier"]
    classifier = tuple(f"{layer}." for layer in ([layers] if isinstance(layers, str) else layers))
    state = state | {key: tensor for key, tensor in blank.state_dict().items() if key.startswith(classifier)}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": state}).state_dict()


def _load_trunk(model: BaseDetector, origin: str, advice: str, state: dict[str, Tensor] | None = None) -> None:
    for part in model.modules():
        if isinstance(part, TimmPart):
            try:
                overlay = {} if state is None else {"state_dict": _whole_model_state(part.name, state)}
                loaded = part.cut(pretrained=True, pretrained_cfg_overlay=overlay)
            except Exception as error:  # the hub's client and timm raise many kinds
                reason = " ".join(str(error).split())[:160]
                raise InputError(
                    f"the weights of {part.name} did not load from {origin}: {reason}\n{advice}"
                ) from error
            part.body.load_state_dict(loaded.state_dict())
