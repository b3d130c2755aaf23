"""One training step. Its work on the device is `compute_gradients` and then `apply_gradients`. Neither waits for the
device: between them the trainer reads the losses and the gradient's norm, which is the step's one wait."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..errors import InputError

_LEAST_SCALE, _STEPS_TO_GROW = 2.0**-14, 2000


class Gradients(NamedTuple):
    names: list[str]  # of the losses
    values: Tensor  # on the device: each loss, and last the norm of the scaled gradient


def compute_gradients(
    network: nn.Module,
    optimizer: Optimizer,
    inputs: list[dict[str, Any]],
    images_per_pass: int,
    autocast: Callable[[], AbstractContextManager[object]] = nullcontext,
    loss_scale: float = 1.0,
) -> Gradients:
    """Leave the batch's gradient, times `loss_scale`, in the parameters. A pass counts by its share of the images."""
    optimizer.zero_grad()
    passes = []
    for start in range(0, len(inputs), images_per_pass):
        part = inputs[start : start + images_per_pass]
        more_follow = start + images_per_pass < len(inputs)
        with network.no_sync() if more_follow and isinstance(network, DistributedDataParallel) else nullcontext():
            with autocast():
                losses = network(part)
            weighted = torch.stack(list(losses.values())) * (len(part) / len(inputs))
            (weighted.sum() * loss_scale).backward()
        passes.append(weighted.detach())
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(_gradients(optimizer))), keepdim=True)
    return Gradients(list(losses), torch.cat([sum(passes[1:], passes[0]), norm]))


def apply_gradients(optimizer: Optimizer, norm: float, max_norm: float | None, loss_scale: float = 1.0) -> None:
    """Unscale and clip the gradient in one multiplication, and update the weights. `norm` is the unscaled one."""
    clipping = max_norm / (norm + 1e-6) if max_norm and norm > max_norm else 1.0
    if clipping != loss_scale:
        torch._foreach_mul_(_gradients(optimizer), clipping / loss_scale)
    optimizer.step()


def _gradients(optimizer: Optimizer) -> list[Tensor]:
    return [each.grad for group in optimizer.param_groups for each in group["params"] if each.grad is not None]


@dataclass
class LossScale:
    """What fp16 losses are multiplied by, so that small gradients do not round to zero.

    It follows `torch.amp.GradScaler`'s rule, but lives on the host, which has already read the gradient's norm.
    GradScaler would wait for the device again, or leave the skipping of a step to a fused optimizer.
    """

    value: float = 2.0**16
    good_steps: int = 0

    def overflowed(self) -> bool:
        """Halve the scale. False if it is too small to be the cause."""
        self.value, self.good_steps = self.value / 2, 0
        return self.value >= _LEAST_SCALE

    def succeeded(self) -> None:
        self.good_steps += 1
        if self.good_steps >= _STEPS_TO_GROW:
            self.value, self.good_steps = self.value * 2, 0

    def state_dict(self) -> dict[str, float]:
        return {"scale": self.value, "_growth_tracker": self.good_steps}  # GradScaler's names

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.value, self.good_steps = state["scale"], int(state["_growth_tracker"])


def step_seed(seed: int, step: int) -> int:
    """Each step of each process has its own seed, which leaves no random state to save."""
    return int(np.random.SeedSequence([seed, step, comm.get_rank()]).generate_state(1)[0])


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the CPU and that device, which must be the current one. `torch.manual_seed` would touch every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        torch.get_device_module(device).manual_seed(seed)


def is_out_of_memory(error: BaseException) -> bool:
    # Apple's backend raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or str(error).startswith("MPS backend out of memory")


@contextmanager
def advising_on_memory(work: str, advice: str) -> Iterator[None]:
    """Turn the device's running out of memory into an error that says which setting to change."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, InputError) or not is_out_of_memory(error):  # the first has its own advice
            raise
        raise InputError(f"the device ran out of memory in {work}: {advice}") from error


class StepReport(NamedTuple):
    """What the processes must agree on before a step is applied."""

    losses: dict[str, float]
    files: list[str]
    damaged: dict[str, str]  # unreadable file -> why
    signal: int  # one that asks to stop, or 0
    seconds: float  # of training so far

    def shared(self) -> "StepReport":
        """The report of all processes together, so that each makes the same next move."""
        reports = comm.all_gather(self)
        return StepReport(
            {name: sum(report.losses[name] for report in reports) / len(reports) for name in self.losses},
            list(dict.fromkeys(chain.from_iterable(report.files for report in reports))),
            {file: reason for report in reports for file, reason in report.damaged.items()},
            max(report.signal for report in reports),
            reports[0].seconds,
        )


def first_not_finite(terms: dict[str, float]) -> str | None:
    return next((f"{name} is {value}" for name, value in terms.items() if not math.isfinite(value)), None)
