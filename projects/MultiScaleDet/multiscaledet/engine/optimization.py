"""The optimizer, the learning-rate schedule and averaged weights."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig

from ..errors import require_choice
from ..modeling.base import BaseDetector
from ..modeling.layers import Predictor
from ..modeling.trunk import TimmPart
from .muon import Muon

_MOST_WARMUP = 0.1  # of a run, however short it is


def build_optimizer(settings: DictConfig, model: BaseDetector, batch_size: int) -> torch.optim.Optimizer:
    """Biases and norms get no weight decay. The rate follows the batch size for SGD, and its root otherwise."""
    require_choice("optimizer.name", settings.name, ("sgd", "adamw", "muon"))
    rate = settings.lr * (batch_size / settings.reference_batch_size) ** (1 if settings.name == "sgd" else 0.5)
    pretrained, last = (
        {p for part in model.modules() if isinstance(part, kind) for p in part.parameters()}
        for kind in (TimmPart, Predictor)
    )
    kinds = defaultdict(list)
    for p in model.parameters():
        if p.requires_grad:
            kinds[p in pretrained, p.dim() > 1, p in last].append(p)
    groups = [
        {
            "params": parameters,
            "orthogonal": decays and not in_trunk and not is_last,
            "initial_lr": rate * (settings.trunk_lr_factor if in_trunk else 1),
            "weight_decay": settings.weight_decay if decays else 0.0,
        }
        for (in_trunk, decays, is_last), parameters in sorted(kinds.items())
    ]
    if settings.name == "sgd":
        return torch.optim.SGD(groups, lr=rate, momentum=settings.momentum, fused=True)
    optimizer = Muon if settings.name == "muon" else torch.optim.AdamW
    return optimizer(groups, lr=rate, betas=(settings.momentum, 0.999), fused=True)


def restore_optimizer(optimizer: torch.optim.Optimizer, model: BaseDetector, by_name: dict[str, Any]) -> None:
    """Load each parameter's state. The rates and decays stay the config's."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    order = [names[parameter] for group in optimizer.param_groups for parameter in group["params"]]
    state = {index: by_name[name] for index, name in enumerate(order) if name in by_name}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


@dataclass
class Schedule:
    """Sets the rate from the run's progress, 0 to 1, so one schedule fits any number of steps or minutes."""

    optimizer: torch.optim.Optimizer
    shape: str  # "cosine", or "steps": a tenth at each of `milestones`
    milestones: Sequence[float]
    warmup_iters: int

    def __post_init__(self) -> None:
        require_choice("schedule.shape", self.shape, ("steps", "cosine"))

    def factor(self, step: int, progress: float) -> float:
        warmup = min(max((step + 1) / max(self.warmup_iters, 1), progress / _MOST_WARMUP), 1)
        if self.shape == "steps":
            return warmup * 0.1 ** sum(progress >= milestone for milestone in self.milestones)
        return warmup * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)

    def apply(self, step: int, progress: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * self.factor(step, progress)


def _changing_tensors(owner: BaseDetector, training: BaseDetector) -> list[torch.Tensor]:
    """`owner`'s trained parameters, and the statistics of the batch norms that `training` updates."""
    norms = [
        name for name, layer in training.named_modules() if isinstance(layer, torch.nn.BatchNorm2d) and layer.training
    ]
    statistics = [owner.get_buffer(f"{name}.running_{kind}") for name in norms for kind in ("mean", "var")]
    return [parameter for parameter in owner.parameters() if parameter.requires_grad] + statistics


class AveragedWeights:
    """A copy of the model whose weights are a moving average, over about the last twentieth of the steps so far."""

    def __init__(self, model: BaseDetector) -> None:
        frozen = {id(parameter): parameter for parameter in model.parameters() if not parameter.requires_grad}
        self.model = copy.deepcopy(model, memo=frozen).eval()  # shared, and so stored once in a checkpoint
        self._averages, self._current = (_changing_tensors(each, model.train()) for each in (self.model, model))

    @torch.no_grad()
    def update(self, step: int) -> None:
        torch._foreach_lerp_(self._averages, self._current, max(20 / (step + 20), 1e-4))
