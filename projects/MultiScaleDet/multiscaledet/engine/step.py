"""One training step's gradients, and what the processes must agree on before it is applied."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import torch
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def accumulate_gradients(
    network: nn.Module,
    inputs: list[dict[str, Any]],
    images_per_pass: int,
    autocast: Callable[[], AbstractContextManager[Any]],
    scaler: torch.amp.GradScaler,
) -> dict[str, Tensor]:
    """Returns the losses. Each pass counts by its share of the images."""
    totals: dict[str, Any] = {}
    for start in range(0, len(inputs), images_per_pass):
        part = inputs[start : start + images_per_pass]
        more_follow = start + images_per_pass < len(inputs)
        with network.no_sync() if more_follow and isinstance(network, DistributedDataParallel) else nullcontext():
            with autocast():
                losses = {name: loss * (len(part) / len(inputs)) for name, loss in network(part).items()}
            scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
    return totals


class StepReport(NamedTuple):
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
