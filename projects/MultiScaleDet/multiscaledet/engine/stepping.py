"""A trainer's step on the host: it takes a batch, has the device work on it, checks the result, and records it."""

import logging
import time
from typing import TYPE_CHECKING

from detectron2.utils import comm
from detectron2.utils.events import get_event_storage

from ..data.loader import Batch
from ..errors import InputError
from .loaders import files_of
from .optimization import Schedule
from .step import (
    Gradients,
    StepReport,
    apply_gradients,
    compute_gradients,
    first_not_finite,
    is_out_of_memory,
    seed_torch,
    step_seed,
)

if TYPE_CHECKING:
    from .trainer import Trainer

logger = logging.getLogger(__name__)


def take_step(trainer: "Trainer") -> None:
    started = time.monotonic()
    if isinstance(trainer.scheduler, Schedule):
        trainer.scheduler.apply(trainer.steps, trainer.progress)
    scale = trainer.loss_scale.value if trainer.loss_scale else 1.0
    batch, gradients, data_seconds = _gradients_within_memory(trainer, scale)
    for hook in trainer._hooks:
        if hasattr(hook, "after_backward"):  # Detectron2 0.6 has no such call
            hook.after_backward()
    *values, norm = gradients.values.tolist()  # the step's one wait for the device
    losses, seconds = dict(zip(gradients.names, values, strict=True)), time.monotonic() - trainer.clock_zero
    report = StepReport(losses, files_of(batch.inputs), batch.damaged, trainer.signals.received, seconds).shared()
    trainer.losses, trainer.stop_signal, trainer.seconds = report.losses, report.signal, report.seconds
    for file in sorted(report.damaged.keys() - trainer.damaged):
        logger.warning("Skipping a damaged image: %s", report.damaged[file])
        trainer.damaged.add(file)

    rate = trainer.optimizer.param_groups[0]["lr"]
    if not (cause := first_not_finite(trainer.losses | {"the gradient": norm})):
        apply_gradients(trainer.optimizer, norm / scale, trainer.run.settings.optimizer.max_grad_norm, scale)
        if trainer.loss_scale:
            trainer.loss_scale.succeeded()
    elif first_not_finite(trainer.losses) or not (trainer.loss_scale and trainer.loss_scale.overflowed()):
        raise trainer.diverged(f"at step {trainer.steps + 1}: {cause}, on {', '.join(report.files)}")
    if trainer.averaged:
        trainer.averaged.update(trainer.steps)
    if not isinstance(trainer.scheduler, Schedule):
        trainer.scheduler.step()
    trainer.steps += 1
    times = {"time": time.monotonic() - started, "data_time": data_seconds}
    get_event_storage().put_scalars(**{**trainer.losses, "total_loss": sum(trainer.losses.values())}, **times)
    get_event_storage().put_scalar("lr", rate, smoothing_hint=False)


def _gradients_within_memory(trainer: "Trainer", scale: float) -> tuple[Batch, Gradients, float]:
    """Also gives the seconds that the batch took to come. If memory runs out, it tries again with less."""
    while True:
        try:
            started = time.monotonic()
            with trainer.autocast():  # a feed may run frozen layers
                batch = trainer.feed.batch(trainer.steps)
            seconds = time.monotonic() - started
            seed_torch(step_seed(trainer.run.settings.train.seed, trainer.steps), trainer.device)
            work = (trainer.network, trainer.optimizer, batch.inputs, trainer.images_per_pass, trainer.autocast, scale)
            return batch, compute_gradients(*work), seconds
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        _use_less_memory(trainer)  # outside the handler, whose traceback holds the pass's tensors


def _use_less_memory(trainer: "Trainer") -> None:
    trainer.optimizer.zero_grad()
    count, is_alone = trainer.images_per_pass, comm.get_world_size() == 1  # other processes wait in mid-step
    if is_alone and trainer.feed.free_memory():
        return
    if count == 1 or not is_alone:
        advice = (
            "lower data.size or choose a smaller trunk=" if count == 1 else f"set train.images_per_pass={count // 2}"
        )
        raise InputError(
            f"the device ran out of memory at step {trainer.steps + 1}, with train.images_per_pass={count}: {advice}"
        )
    trainer.images_per_pass = count // 2
    logger.warning("The device ran out of memory, so the run goes on with train.images_per_pass=%d.", count // 2)
