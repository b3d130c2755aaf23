"""Loading a LazyConfig, applying `key=value` overrides, and reading it into typed settings.

This is the only module that writes to a config, and it writes only to configs that it made itself.
"""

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
from detectron2.config import LazyConfig, instantiate
from detectron2.utils.file_io import PathManager
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import InputError
from .settings import (
    LENGTH_KEYS,
    OPTIONAL_KEYS,
    DataSettings,
    OptimizerSettings,
    ScheduleSettings,
    Settings,
    TrainSettings,
)

PathManager.set_logging(False)  # iopath 0.1.9's telemetry prints a traceback at the first file that it opens

_OPTIONAL = (*OPTIONAL_KEYS, "augmentation.max_size")
# A config that lacks one of these keys gets it, so that an override can set it.
_IMPLIED = {"data.train_dataset": "", "data.val_dataset": "", "train.hub_revision": ""}
_NOT_SETTINGS = ("_target_", "part", "plan", "recipe", "overridden")
_CUSTOM_RECIPE = {"_target_": "multiscaledet.recipes.custom.CustomRecipe"}


def shipped_configs() -> Path:
    """Inside the package when it is installed from a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parents[2] / "configs"


def find_config(name: str | os.PathLike[str]) -> Path:
    """The path of a config file or folder: as it is named, or else among the shipped configs.

    Example:
        find_config("quickstart.py").read_text(encoding="utf-8")
    """
    given = Path(name).expanduser()
    for path in (given, shipped_configs() / given, shipped_configs().parent / given):
        if path.exists():
            return path
    raise InputError(f"{name}: no such config, here or among the shipped ones in {shipped_configs()}")


def load_config(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> DictConfig:
    """Read a LazyConfig file, or a shipped config by its name, and apply `key=value` overrides.

    An unknown key or a value of the wrong kind raises `InputError`.

    Example:
        cfg = load_config("custom.py", ["data.root=my_folder", "train.max_minutes=10"])
    """
    file = find_config(path)
    if file.suffix != ".py":
        raise InputError(f"{file}: a LazyConfig (.py) is needed here; the train command also takes YAML configs")
    try:
        cfg = LazyConfig.load(str(file.resolve()))
    except Exception as error:  # a config is the user's own code
        raise InputError(f"{file}: {type(error).__name__}: {error}") from error
    if missing := {"model", "data", "augmentation", "test", "optimizer", "schedule", "train"} - set(cfg):
        raise InputError(f"{file}: not a whole config; it has no {', '.join(sorted(missing))}")
    _link_trunk(cfg)
    for key, value in _IMPLIED.items():
        if OmegaConf.select(cfg, key) is None:
            OmegaConf.update(cfg, key, value)
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    apply_overrides(cfg, overrides)
    cfg.overridden = list(dict.fromkeys(override.partition("=")[0] for override in overrides))
    read_settings(cfg)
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


def _settings(node: Any, prefix: str = "", only_defaults: bool = False) -> Iterator[tuple[str, Any]]:
    """Every key with its value, including the arguments that a call leaves at their defaults."""
    if not isinstance(node, dict):
        return
    if isinstance(target := node.get("_target_"), str):  # LazyCall holds a dataclass by its name; this imports nothing
        module, _, attribute = target.rpartition(".")
        target = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    if callable(target):
        for name, parameter in inspect.signature(target).parameters.items():
            if parameter.default is not parameter.empty:
                yield prefix + name, parameter.default
    for name, value in node.items():
        if name not in _NOT_SETTINGS:
            if not only_defaults:
                yield prefix + name, value
            yield from _settings(value, f"{prefix}{name}.", only_defaults)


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


def read_settings(cfg: DictConfig) -> Settings:
    """The config's values, checked and typed."""
    return Settings(
        DataSettings.of(plain(cfg.data)),
        TrainSettings.of(plain(cfg.train)),
        OptimizerSettings.of(plain(cfg.optimizer)),
        ScheduleSettings.of(plain(cfg.schedule)),
    )


def overridden_keys(cfg: DictConfig) -> list[str]:
    """The keys that overrides set, as opposed to the config's file."""
    return list(cfg.get("overridden", ()))


def argument_defaults(cfg: DictConfig) -> dict[str, Any]:
    """The default of each argument of the model's parts, by its dotted key."""
    return dict(_settings(OmegaConf.to_container(cfg.model), "model.", only_defaults=True))


def recipe_of(cfg: DictConfig) -> object | None:
    """The object that the config's `recipe` describes. A `plan` group or `train.repeats` implies custom.py's."""
    if "recipe" in cfg:
        return instantiate(cfg.recipe)  # type: ignore[no-any-return]
    return instantiate(_CUSTOM_RECIPE) if "plan" in cfg or cfg.train.repeats > 1 else None


def built(group: DictConfig) -> dict[str, Any]:
    """A group's values as keyword arguments, with each LazyCall among them called."""

    def build(value: Any) -> Any:
        return [build(item) for item in value] if OmegaConf.is_list(value) else instantiate(value)

    return {str(name): build(group[name]) for name in group}


def described(node: Any) -> Any:
    """Settings as plain data to store and compare. A class, function or other object is given by its name."""
    if OmegaConf.is_config(node):
        node = OmegaConf.to_container(node, resolve=True)
    if isinstance(node, dict):
        return {str(key): described(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [described(item) for item in node]
    if node is None or type(node) in (bool, int, float, str):
        return node
    if isinstance(node, os.PathLike):
        return os.fspath(node)
    named = node if hasattr(node, "__qualname__") else type(node)
    return f"{named.__module__}.{named.__qualname__}"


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
        OmegaConf.update(cfg, key, value.replace("${", r"\${") if isinstance(value, str) else value, merge=False)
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


def plain(node: DictConfig) -> dict[str, Any]:
    """A group of settings as a dict of resolved values."""
    return OmegaConf.to_container(node, resolve=True)  # type: ignore[return-value]
