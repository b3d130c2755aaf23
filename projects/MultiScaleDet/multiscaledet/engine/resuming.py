"""Whether a checkpoint belongs with the data and the settings that it is about to be used with."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..settings import changes


def require_same_classes(trained: Sequence[str], in_data: Sequence[str], source: str | os.PathLike[str]) -> None:
    if list(trained) == list(in_data):
        return
    sides = {"the checkpoint": set(trained) - set(in_data), "the data": set(in_data) - set(trained)}
    cause = "; ".join(f"only in {side}: {', '.join(sorted(names)[:5])}" for side, names in sides.items() if names)
    raise InputError(f"{source}: the model's classes differ from the data's ({cause or 'they are in another order'})")


def differences(saved: Any, now: Any) -> Iterator[str]:
    """A line for each setting that differs."""
    return map(str, changes(saved, now))


def data_differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """A line for each split that differs between two `RunData.summaries`."""

    def counts(summary: Mapping[str, Any] | None) -> str:
        return "{images:,} images with {objects:,} objects".format_map(summary) if summary else "no images"

    for split in {**saved, **now}:
        if saved.get(split) != now.get(split):
            before, after = counts(saved.get(split)), counts(now.get(split))
            detail = f"still {after}" if before == after else f"it had {before}, and now has {after}"
            yield f"the labels or images of the {split} data ({detail})"
