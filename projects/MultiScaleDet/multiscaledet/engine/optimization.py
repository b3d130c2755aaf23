"""The optimizer, the learning-rate schedule and averaged weights."""

import copy
import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..modeling.base import BaseDetector
from ..settings import OptimizerSettings, ScheduleSettings
from .muon import Muon

_MOST_WARMUP = 0.1  # of a run, however short it is
_HAVE_FUSED_OPTIMIZERS = ("cpu", "cuda", "mps")


def build_optimizer(settings: OptimizerSettings, model: BaseDetector, batch_size: int) -> Optimizer:
    """Biases and norms get no weight decay. The rate is scaled by the batch size for SGD, and by its root otherwise."""
    rate = settings.lr * (batch_size / settings.reference_batch_size) ** (1 if settings.name == "sgd" else 0.5)
    pretrained, outputs = model.pretrained_parameters(), model.output_parameters()
    kinds = defaultdict(list)
    for parameter in model.parameters():
        if parameter.requires_grad:
            kinds[parameter in pretrained, parameter.dim() > 1, parameter in outputs].append(parameter)
    groups = [
        {
            "params": parameters,
            "orthogonal": decays and not is_pretrained and not is_output,
            "initial_lr": rate * (settings.trunk_lr_factor if is_pretrained else 1),
            "weight_decay": settings.weight_decay if decays else 0.0,
        }
        for (is_pretrained, decays, is_output), parameters in sorted(kinds.items())
    ]
    for group in groups:
        group["lr"] = group["initial_lr"]
    fused = model.device.type in _HAVE_FUSED_OPTIMIZERS
    if settings.name != "sgd":
        kind = Muon if settings.name == "muon" else torch.optim.AdamW
        return kind(groups, lr=rate, betas=(settings.momentum, 0.999), fused=fused, foreach=not fused)
    optimizer = torch.optim.SGD(groups, lr=rate, momentum=settings.momentum, fused=fused, foreach=not fused)
    # Fused SGD would allocate these uninitialised, and count on its first step to fill every one of them.
    for parameters in kinds.values():
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def optimizer_state(optimizer: Optimizer, model: BaseDetector) -> dict[str, dict[str, Tensor]]:
    """Each parameter's state by its name, which outlasts a change in how parameters are grouped."""
    return {name: optimizer.state[each] for name, each in model.named_parameters() if optimizer.state.get(each)}


def restore_optimizer(optimizer: Optimizer, model: BaseDetector, by_name: dict[str, dict[str, Tensor]]) -> None:
    """Load what `optimizer_state` gave. The learning rates and decays stay the config's."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    order = [names[parameter] for group in optimizer.param_groups for parameter in group["params"]]
    state = optimizer.state_dict()
    state["state"] |= {index: by_name[name] for index, name in enumerate(order) if name in by_name}
    optimizer.load_state_dict(state)


@dataclass
class Schedule:
    """Sets the learning rate from the run's progress, 0 to 1, so one schedule fits any number of steps or minutes."""

    optimizer: Optimizer
    settings: ScheduleSettings

    def __post_init__(self) -> None:
        for group in self.optimizer.param_groups:  # a subclass of the trainer may bring any optimizer
            group.setdefault("initial_lr", group["lr"])

    def factor(self, step: int, progress: float) -> float:
        warmup = min(max((step + 1) / max(self.settings.warmup_iters, 1), progress / _MOST_WARMUP), 1)
        if self.settings.shape == "steps":
            return warmup * 0.1 ** sum(progress >= milestone for milestone in self.settings.milestones)
        return warmup * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)

    def apply(self, step: int, progress: float) -> None:
        factor = self.factor(step, progress)
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor


def _changing_tensors(owner: BaseDetector, training: BaseDetector) -> list[Tensor]:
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
