"""Loading a LazyConfig and applying `key=value` overrides, refusing those that are mistyped."""

import copy
import difflib
import importlib
import inspect
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import LazyConfig
from detectron2.utils.file_io import PathManager
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import InputError, require_choice

PathManager.set_logging(False)  # iopath 0.1.9's telemetry prints a traceback at the first file that it opens

LENGTH_KEYS = ("train.epochs", "train.max_iter", "train.max_minutes")
_POSITIVE_NUMBERS = ("train.epochs", "train.max_minutes", "optimizer.lr", "optimizer.max_grad_norm")
_COUNTS_FROM = {
    "train.max_iter": 1,
    "train.batch_size": 1,
    "train.images_per_pass": 1,
    "train.repeats": 1,
    "train.eval_period": 1,
    "train.patience": 1,
    "train.checkpointer.period": 1,
    "train.checkpointer.max_to_keep": 2,
    "train.seed": 0,
    "train.workers": 0,
    "optimizer.reference_batch_size": 1,
    "schedule.warmup_iters": 0,
}
_OPTIONAL = (
    *LENGTH_KEYS,
    "train.eval_period",
    "train.patience",
    "train.workers",
    "optimizer.max_grad_norm",
    "augmentation.max_size",
)


def shipped_configs() -> Path:
    """Inside the package when it is installed from a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parents[2] / "configs"


def find_config(name: str | os.PathLike[str]) -> Path:
    """A file or folder as named, or else among the shipped configs."""
    given = Path(name).expanduser()
    for path in (given, shipped_configs() / given, shipped_configs().parent / given):
        if path.exists():
            return path
    raise InputError(f"{name}: no such config, here or among the shipped ones in {shipped_configs()}")


def load_config(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> DictConfig:
    """Read a LazyConfig file and apply overrides such as "train.epochs=3"."""
    file = find_config(path)
    if file.suffix != ".py":
        raise InputError(f"{file}: a LazyConfig (.py) is needed; YAML configs serve Detectron2's own tools")
    try:
        cfg = LazyConfig.load(str(file.resolve()))
    except Exception as error:  # a config is the user's own code
        raise InputError(f"{file}: {type(error).__name__}: {error}") from error
    if missing := {"model", "data", "augmentation", "test", "optimizer", "schedule", "train"} - set(cfg):
        raise InputError(f"{file}: not a whole config; it has no {', '.join(sorted(missing))}")
    _link_trunk(cfg)
    apply_overrides(cfg, overrides)
    _check_values(cfg)
    return cfg


def _link_trunk(cfg: DictConfig) -> None:
    # LazyConfig keeps only a file's dicts, so the top-level `trunk` is added here.
    for key in ("model.backbone.trunk.name", "model.backbone.name", "model.trunk"):
        if OmegaConf.select(cfg, key) is not None:
            cfg.trunk = dict(_settings(OmegaConf.to_container(cfg)))[key]  # unresolved, so a link to the plan stays
            OmegaConf.update(cfg, key, "${trunk}")
            return


def apply_overrides(cfg: DictConfig, overrides: Iterable[str]) -> None:
    lengths = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"the override {override!r} must be written key=value")
        known = dict(_settings(OmegaConf.to_container(cfg)))
        if key not in known:
            same_ending = [name for name in known if name.endswith(f".{key}")]
            near = same_ending or difflib.get_close_matches(key, known, n=1, cutoff=0.4)
            raise InputError(f"unknown config key {key!r}" + (f"; did you mean {near[0]}?" if near else ""))
        value = _parse(key, text, OmegaConf.select(cfg, key, default=known[key]))
        if key in LENGTH_KEYS and value is not None:
            lengths.append(key)
            for other in set(LENGTH_KEYS).difference(lengths):
                OmegaConf.update(cfg, other, None)
        OmegaConf.update(cfg, key, value)


def _settings(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every key with its value, including the arguments that a call leaves at their defaults."""
    if not isinstance(node, dict):
        return
    if callable(node.get("_target_")):
        for name, parameter in inspect.signature(node["_target_"]).parameters.items():
            if parameter.default is not parameter.empty:
                yield prefix + name, parameter.default
    for name, value in node.items():
        if name not in ("_target_", "part", "plan"):
            yield prefix + name, value
            yield from _settings(value, f"{prefix}{name}.")


def _parse(key: str, text: str, current: Any) -> Any:
    """The setting's present value says what to expect. Text, and so every path, is taken as typed."""
    if isinstance(current, str):
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return (text[1:-1] if quoted else text).replace("${", r"\${")
    try:
        value = None if text == "None" else OmegaConf.from_dotlist([f"value={text}"]).value
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{key}: cannot read the value {text!r}") from error
    if value is None and (key in _OPTIONAL or current is None or isinstance(current, DictConfig)):
        return None
    if current is not None and _kind(value) != _kind(current):
        raise InputError(f"{key} must be {_kind(current)}, not {text!r}")
    return value


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "true or false"
    if isinstance(value, int | float):
        return "a number" if math.isfinite(value) else "not finite"
    if isinstance(value, list | tuple) or OmegaConf.is_list(value):
        return "a list such as [1,2]"
    return "a group of settings" if OmegaConf.is_dict(value) else "text"


def _check_values(cfg: DictConfig) -> None:
    for key in (*_POSITIVE_NUMBERS, *_COUNTS_FROM):
        value = OmegaConf.select(cfg, key)
        if value is None and key in _OPTIONAL:
            continue
        if key in _COUNTS_FROM and not (type(value) is int and value >= _COUNTS_FROM[key]):
            raise InputError(f"{key} must be a whole number, {_COUNTS_FROM[key]} or more, not {value!r}")
        if key in _POSITIVE_NUMBERS and not (_kind(value) == "a number" and value > 0):
            raise InputError(f"{key} must be a number above 0, not {value!r}")
    if all(OmegaConf.select(cfg, key) is None for key in LENGTH_KEYS):
        raise InputError(f"the run needs a length: set one of {', '.join(LENGTH_KEYS)}")
    require_choice("train.precision", cfg.train.precision, ("auto", "fp32", "bf16", "fp16"))
    require_choice("data.score_split", cfg.data.score_split, ("train", "val", "test"))


def overridden(values: Mapping[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """A copy of nested plain settings, with `key=value` overrides checked and applied."""
    cfg = OmegaConf.create(dict(values))
    apply_overrides(cfg, overrides)
    return OmegaConf.to_container(cfg)  # type: ignore[return-value]


def with_values(cfg: DictConfig, values: Mapping[str, Any]) -> DictConfig:
    """A copy of the config with these dotted keys set. Text is taken as it is, and never as a link."""
    cfg = copy.deepcopy(cfg)
    OmegaConf.set_readonly(cfg, False)
    for key, value in values.items():
        OmegaConf.update(cfg, key, value.replace("${", r"\${") if isinstance(value, str) else value)
    return cfg


def import_parts(name: str) -> None:
    """Import a user's module, by its name or its .py file, so that its `register_part` calls run."""
    file = Path(name).expanduser()
    folder, module = (file.resolve().parent, file.stem) if file.suffix == ".py" else (Path.cwd(), name)
    if file.suffix == ".py" and not file.is_file():
        raise InputError(f"{name}: no such file")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # it stays: worker processes import the module again
    try:
        imported = importlib.import_module(module)
    except Exception as error:  # the user's own code
        raise InputError(f"{name} could not be imported: {type(error).__name__}: {error}") from error
    if file.suffix == ".py" and Path(imported.__file__ or "").resolve() != file.resolve():
        raise InputError(f"{name}: another module is already called {module}; rename the file")


def adopt_plan(cfg: DictConfig, stored: dict[str, Any]) -> None:
    """Give the settings that the config leaves to training the values in a checkpoint's `config`."""
    if "plan" in cfg:
        cfg.plan.update(stored.get("plan", {}))


def plain(node: DictConfig) -> dict[str, Any]:
    """A group of settings as a dict of resolved values."""
    return OmegaConf.to_container(node, resolve=True)  # type: ignore[return-value]
