"""The weights that a run starts from."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.trunk import TimmPart, timm_parts
from . import hub
from .checkpoint import Checkpoint, is_ours, load_weights
from .converted import Converted
from .files import local_file, read_weights
from .loading import convert_published, fit

logger = logging.getLogger(__name__)

PRETRAINED = "pretrained"  # as train.init_checkpoint: the backbone's weights from the model hub


@dataclass(frozen=True)
class InitialWeights:
    """What `train.init_checkpoint` names, read once.

    `source` is "" for random weights, "pretrained" for the backbone's weights from the model hub, or the path or URL
    of a file. A file is a timm state dict, or a checkpoint: ours, MMDetection's or Detectron2's.
    """

    source: str
    path: Path | None = None
    content: object = None

    @classmethod
    def read(cls, source: str | os.PathLike[str]) -> "InitialWeights":
        if (source := os.fspath(source)) in ("", PRETRAINED):
            return cls(source)
        path = local_file(source)
        return cls(source, path, read_weights(path))

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The file's checkpoint, if MultiScaleDet trained it."""
        return Checkpoint.from_content(self.content, self.path) if self.path and is_ours(self.content) else None

    def load_into(self, model: BaseDetector, class_names: Sequence[str], hub_revision: str = "") -> str:
        """Returns the hub's revision that the weights came from, or "" if they did not come from there."""
        content, path = self.content, self.path
        if path is None:
            return _load_from_hub(model, hub_revision) if self.source else ""
        if (start := convert_published(content, model, path)) is None:
            if isinstance(content, dict) and content and all(isinstance(value, Tensor) for value in content.values()):
                for part in timm_parts(model).values():
                    with _explained(part, str(path), "They must be that timm model's"):
                        _fill(part, state_dict=_whole_model_state(part.name, content))
                return ""
            checkpoint = Checkpoint.from_content(content, path)
            start = Converted(checkpoint.model, checkpoint.class_names)
        load_weights(model, fit(model, class_names, start, path).state, path)
        return ""


def load_initial_weights(model: BaseDetector, source: str, class_names: Sequence[str]) -> None:
    """Load what `source` names into the model; see `InitialWeights`."""
    InitialWeights.read(source).load_into(model, class_names)


def _whole_model_state(name: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """`state` with a new classifier. It is loaded strictly here, as timm lets any file into a feature extractor."""
    blank: Any = timm.create_model(name)
    layers = blank.pretrained_cfg["classifier"]
    classifier = tuple(f"{layer}." for layer in ([layers] if isinstance(layers, str) else layers))
    state = state | {key: tensor for key, tensor in blank.state_dict().items() if key.startswith(classifier)}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": state}).state_dict()


def _load_from_hub(model: BaseDetector, revision: str) -> str:
    used = {}
    for part in timm_parts(model).values():
        with _explained(part, "the model hub", "Name a file with train.init_checkpoint=, or another trunk="):
            if not (repository := hub.repository_of(part.name)):  # timm then has a URL for them, or no weights
                _fill(part)
                continue
            wanted = revision or hub.revision_of(repository)
            _fill(part, hf_hub_id=f"{repository}@{wanted}" if wanted else repository)
            used[repository] = wanted or hub.revision_of(repository)
    for repository, commit in used.items():
        logger.info("The pretrained weights are %s at revision %s.", repository, commit or "main")
    return next(iter(used.values()), "")


def _fill(part: TimmPart, **source: object) -> None:
    part.body.load_state_dict(part.cut(pretrained=True, pretrained_cfg_overlay=source).state_dict())


@contextmanager
def _explained(part: TimmPart, origin: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client and timm raise many kinds
        reason = " ".join(str(error).split())[:160]
        raise InputError(f"the weights of {part.name} did not load from {origin}: {reason}\n{advice}") from error
