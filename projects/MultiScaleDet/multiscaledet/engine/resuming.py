"""Whether a checkpoint belongs with the data and the config that it is about to be used with."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError

logger = logging.getLogger(__name__)


def require_same_classes(trained: Sequence[str], in_data: Sequence[str], path: Path) -> None:
    if list(trained) == list(in_data):
        return
    sides = {"the checkpoint": set(trained) - set(in_data), "the data": set(in_data) - set(trained)}
    cause = "; ".join(f"only in {side}: {', '.join(sorted(names)[:5])}" for side, names in sides.items() if names)
    raise InputError(f"{path}: its classes differ from the data's ({cause or 'they are in another order'})")


def differences(saved: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(now, dict):
        for name in saved | now:
            yield from differences(saved.get(name), now.get(name), f"{key}.{name}" if key else name)
    elif saved != now:
        yield f"{key} was {saved}, now {now}"


def require_same_run(saved: dict[str, Any], now: dict[str, Any], path: Path) -> None:
    """Settings that fix the model or the order of the data must stay. Others may change, and are named."""
    fixed = ("model.", "train.batch_size", "train.repeats", "train.seed", "train.average_weights", "optimizer.name")
    changes = list(differences(saved, now))
    free = (".nms.", " was None,")  # the second is a setting that the checkpoint left at its default
    if refused := [
        change for change in changes if change.startswith(fixed) and not any(word in change for word in free)
    ]:
        raise InputError(
            f"{path}: cannot resume with other settings: {refused[0]}. Repeat the first command, adding --resume"
        )
    for change in changes:
        logger.warning("Changed since the checkpoint: %s", change)
