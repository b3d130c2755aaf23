"""Resolving a YAML file, its overrides and its data into the frozen config of a run. Nothing else writes to one."""

import difflib
import logging
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2 import model_zoo
from detectron2.config import CfgNode, get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm

from ..config import find_config
from ..errors import InputError
from ..modeling.stock.keys import changed, check_switches, flatten, refuse_changes
from ..modeling.stock.meta_arch import CLASS_COUNTS
from ..weights.initial import PRETRAINED
from .config import add_config
from .folder_data import FOLDER

logger = logging.getLogger(__name__)

_ALIASES = {"data.root": "DATASETS.ROOT", "train.output_dir": "OUTPUT_DIR"}


def find_yaml(name: str) -> Path:
    """A file as named, or else among the shipped configs, or else in Detectron2's model zoo."""
    in_zoo = Path(model_zoo.__file__).with_name("configs") / name
    return in_zoo if in_zoo.is_file() and not Path(name).exists() else find_config(name)


def parse_overrides(words: Sequence[str]) -> dict[str, str]:
    """Detectron2's `KEY VALUE` pairs, or `KEY=VALUE`."""
    overrides, rest = {}, iter(words)
    for word in rest:
        key, equals, value = word.partition("=")
        if (text := value if equals else next(rest, None)) is None:
            raise InputError(f"the override {key} has no value; write KEY VALUE")
        overrides[_ALIASES.get(key, key)] = text
    return overrides


def load_yaml_config(name: str, overrides: Mapping[str, str]) -> CfgNode:
    file, cfg = find_yaml(name), get_cfg()
    add_config(cfg)
    cfg.MODEL.DEVICE, cfg.MODEL.WEIGHTS = "auto", PRETRAINED  # so that a config which sets neither can be told
    try:
        cfg.merge_from_file(str(file))
    except (AssertionError, AttributeError, KeyError, OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{file}: not a Detectron2 config that can be read: {' '.join(str(error).split())}") from error
    known = dict(flatten(cfg))
    for key, text in overrides.items():
        if key not in known and not key.startswith(("MODEL.PARTS.", "TEST.VIEWS.")):
            near = difflib.get_close_matches(key.upper(), known, n=1)
            raise InputError(f"unknown key {key!r} for a YAML config" + (f"; did you mean {near[0]}?" if near else ""))
        # The value is read as Python, in which a folder called 2024 would be a number and 1 would not be a float.
        if isinstance(known.get(key), str):
            text = repr("" if text in ("''", '""') else text)
        elif isinstance(known.get(key), float) and text.lstrip("-").isdigit():
            text += ".0"
        try:
            cfg.merge_from_list([key, text])
        except (AssertionError, KeyError, ValueError) as error:
            raise InputError(f"{key} cannot be {text}: {error}") from error
    check_switches(cfg)
    refuse_changes(cfg, ["TEST.AUG.ENABLED"], "this command tests at one size; a Python config has test.sizes")
    for key in ("SOLVER.MAX_ITER", "SOLVER.IMS_PER_BATCH", "SOLVER.CHECKPOINT_PERIOD"):
        if (count := dict(flatten(cfg))[key]) < 1:
            raise InputError(f"{key} must be 1 or more, not {count}")
    cfg.freeze()
    return cfg


def resolve(cfg: CfgNode, overrides: Mapping[str, str], device: str, seed: int | None, training: bool) -> CfgNode:
    """`cfg` with its registered data, classes, device and seed filled in. `seed` is that of a resumed run."""
    cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size()).clone()
    cfg.defrost()
    cfg.MODEL.DEVICE = device
    if cfg.SEED < 0:
        cfg.SEED = comm.all_gather(secrets.randbits(31))[0] if seed is None else seed
    if cfg.DATASETS.ROOT:
        _use_folder(cfg, overrides)
    names = [*(cfg.DATASETS.TRAIN if training else ()), *cfg.DATASETS.TEST]
    unknown = [name for name in names if name not in DatasetCatalog]
    if unknown or not (cfg.DATASETS.TRAIN if training else cfg.DATASETS.TEST):
        cause = f"{unknown[0]} is not in DatasetCatalog" if unknown else "the config names no data"
        raise InputError(f"{cause}. Give DATASETS.ROOT my_folder, or --import a module that registers the data set")
    class_names = _class_names(names)
    if not training and cfg.MODEL.CLASS_NAMES and list(cfg.MODEL.CLASS_NAMES) != class_names:
        raise InputError(f"the config's classes are {cfg.MODEL.CLASS_NAMES}, but the data's are {class_names}")
    cfg.MODEL.CLASS_NAMES = class_names
    for key in CLASS_COUNTS if class_names else ():
        if key in overrides and int(overrides[key]) != len(class_names):
            raise InputError(f"{key} is {overrides[key]}, but the data has {len(class_names)} classes")
        cfg.merge_from_list([key, len(class_names)])
    cfg.freeze()
    return cfg


def _use_folder(cfg: CfgNode, overrides: Mapping[str, str]) -> None:
    for key, split in (("TRAIN", "train"), ("TEST", "val")):
        if split == "val" and f"{FOLDER}_val" not in DatasetCatalog:
            split = "test"
        is_chosen = cfg.DATASETS[key] and all(name.startswith(f"{FOLDER}_") for name in cfg.DATASETS[key])
        if not (is_chosen or f"DATASETS.{key}" in overrides):
            cfg.DATASETS[key] = (f"{FOLDER}_{split}",)


def _class_names(dataset_names: Sequence[str]) -> list[str]:
    found = {}
    for name in dataset_names:
        try:
            if MetadataCatalog.get(name).get("thing_classes") is None:
                DatasetCatalog.get(name)  # a COCO file's classes are known once it has been read
        except (AssertionError, OSError, ValueError) as error:
            raise missing_data(name, error) from error
        found[name] = list(MetadataCatalog.get(name).get("thing_classes") or [])
    first, *others = found
    for name in others:
        if found[name] != found[first]:
            raise InputError(f"{first} has the classes {found[first]}, but {name} has {found[name]}")
    return found[first]


def missing_data(name: str, error: Exception) -> InputError:
    return InputError(f"the data set {name} cannot be loaded: {error}. For your own data, give DATASETS.ROOT my_folder")


def nested_changes(cfg: CfgNode) -> dict[str, Any]:
    """What differs from the defaults, nested as in a file. Both Detectron2 versions read it, unlike a whole dump."""
    tree: dict[str, Any] = {"VERSION": cfg.VERSION, "MODEL": {}}
    for key, value in changed(cfg).items():
        *groups, name = key.split(".")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
        node[name] = value
    return tree
