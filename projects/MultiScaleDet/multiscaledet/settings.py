"""A config's values as frozen, typed objects. Each setting declares what it accepts and whether a resumed run may
change it. The `augmentation` and `test` groups become `Augmentation` and `Views`, which check themselves."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple, Self

from .errors import InputError, require_choice

Check = Callable[[str, Any], None]

LENGTH_KEYS = ("train.epochs", "train.max_iter", "train.max_minutes")
# These settings change what a trained model detects, and none of its tensors.
_TEST_TIME = (
    "data.size",
    "data.keep_ratio",
    "data.tile",
    "test.*",
    "model.nms.*",
    "model.score_threshold",
    "model.candidates_per_level",
    "model.*.nms.*",
    "model.*.test_nms.*",
    "model.*.score_threshold",
)


def is_test_time(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in _TEST_TIME)


def _whole(least: int) -> Check:
    def check(key: str, value: Any) -> None:
        if not (type(value) is int and value >= least):
            raise InputError(f"{key} must be a whole number, {least} or more, not {value!r}")

    return check


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _positive(key: str, value: Any) -> None:
    if not (_is_number(value) and value > 0):
        raise InputError(f"{key} must be a number above 0, not {value!r}")


def _not_negative(key: str, value: Any) -> None:
    if not (_is_number(value) and value >= 0):
        raise InputError(f"{key} must be a number, 0 or more, not {value!r}")


def _one_of(*choices: str) -> Check:
    return lambda key, value: require_choice(key, value, choices)


def _setting(check: Check | None = None, *, default: Any = MISSING, optional: bool = False, fixed: bool = False) -> Any:
    """A field. An `optional` one may be None, and a `fixed` one cannot change when a run resumes."""
    return field(default=default, metadata={"check": check, "optional": optional, "fixed": fixed})


@dataclass(frozen=True, kw_only=True)
class _Group:
    key: ClassVar[str]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From a config's group. Keys that a user's config adds for its own use are passed over."""
        if missing := [each.name for each in fields(cls) if each.name not in values and each.default is MISSING]:
            raise InputError(f"the config has no {cls.key}.{missing[0]}")
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})

    def __post_init__(self) -> None:
        for each in fields(self):
            value, check = getattr(self, each.name), each.metadata.get("check")
            if check and not (value is None and each.metadata["optional"]):
                check(f"{self.key}.{each.name}", value)


@dataclass(frozen=True, kw_only=True)
class DataSettings(_Group):
    key = "data"

    root: str
    train_dataset: str | Sequence[str] = ""
    val_dataset: str = ""
    protocol: str
    score_split: str = _setting(_one_of("train", "val", "test"))
    generated_scenes: int = _setting(_whole(0))
    masks: bool = False


@dataclass(frozen=True, kw_only=True)
class CheckpointerSettings(_Group):
    key = "train.checkpointer"

    period: int = _setting(_whole(1))
    max_to_keep: int = _setting(_whole(2))


@dataclass(frozen=True, kw_only=True)
class TrainSettings(_Group):
    key = "train"

    output_dir: str
    init_checkpoint: str
    hub_revision: str = ""
    epochs: float | None = _setting(_positive, optional=True)
    max_iter: int | None = _setting(_whole(1), optional=True)
    max_minutes: float | None = _setting(_positive, optional=True)
    batch_size: int = _setting(_whole(1), fixed=True)
    images_per_pass: int = _setting(_whole(1))
    repeats: int = _setting(_whole(1), fixed=True)
    seed: int = _setting(_whole(0), fixed=True)
    device: str
    precision: str = _setting(_one_of("auto", "fp32", "bf16", "fp16"))
    workers: int | None = _setting(_whole(0), optional=True)
    compile: bool
    average_weights: bool = _setting(fixed=True)
    eval_period: int | None = _setting(_whole(1), optional=True)
    patience: int | None = _setting(_whole(1), optional=True)
    checkpointer: CheckpointerSettings

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return super().of({**values, "checkpointer": CheckpointerSettings.of(values.get("checkpointer", {}))})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.epochs or self.max_iter or self.max_minutes):
            raise InputError(f"the run needs a length: set one of {', '.join(LENGTH_KEYS)}")


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings(_Group):
    key = "optimizer"

    name: str = _setting(_one_of("sgd", "adamw", "muon"), fixed=True)
    lr: float = _setting(_positive)
    reference_batch_size: int = _setting(_whole(1))
    momentum: float = _setting(_not_negative)
    weight_decay: float = _setting(_not_negative)
    trunk_lr_factor: float = _setting(_not_negative)
    max_grad_norm: float | None = _setting(_positive, optional=True)


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings(_Group):
    key = "schedule"

    shape: str = _setting(_one_of("steps", "cosine"))
    milestones: Sequence[float]
    warmup_iters: int = _setting(_whole(0))


@dataclass(frozen=True)
class Settings:
    """The groups that the trainer reads.

    settings = read_settings(load_config("custom.py"))
    settings.train.max_minutes  # 20
    """

    data: DataSettings
    train: TrainSettings
    optimizer: OptimizerSettings
    schedule: ScheduleSettings


def _keys_that_are(quality: str) -> tuple[str, ...]:
    groups = (DataSettings, TrainSettings, CheckpointerSettings, OptimizerSettings, ScheduleSettings)
    return tuple(f"{group.key}.{each.name}" for group in groups for each in fields(group) if each.metadata.get(quality))


OPTIONAL_KEYS = _keys_that_are("optional")
FIXED_KEYS = _keys_that_are("fixed")  # so is every `model.*` setting that is not a test-time one


class Change(NamedTuple):
    key: str
    was: Any
    now: Any

    def __str__(self) -> str:
        was, now = (side.get("part", side) if isinstance(side, dict) else side for side in (self.was, self.now))
        return f"{self.key} was {was}, now {now}"


def changes(saved: Any, now: Any, defaults: Mapping[str, Any] | None = None, key: str = "") -> Iterator[Change]:
    """How two trees of plain settings differ. A key that one side lacks has its value in `defaults`, or is unset."""
    if isinstance(saved, dict) and isinstance(now, dict) and saved.get("part") == now.get("part"):
        for name in saved | now:
            inner = f"{key}.{name}" if key else name
            default = (defaults or {}).get(inner)
            yield from changes(saved.get(name, default), now.get(name, default), defaults, inner)
    elif _comparable(saved) != _comparable(now):
        yield Change(key, saved, now)


def _comparable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    return None if value == "" else value
