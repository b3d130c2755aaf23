"""Which model to build when both a config and a checkpoint describe one.

The architecture is the checkpoint's, so a changed default in a config cannot strand a run. Test-time settings, such as
suppression and the image size, are the config's; one that the run overrode stays until it is overridden again.
"""

import copy
import logging
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from ..config import argument_defaults, described, overridden_keys, with_values
from ..settings import Change, changes, is_test_time
from .checkpoint import Checkpoint, config_to_store

logger = logging.getLogger(__name__)


class Merged(NamedTuple):
    config: dict[str, Any]  # laid out as `Checkpoint.config` is
    conflicts: list[Change]  # overrides of the architecture; `config` does not have them


def following(cfg: DictConfig, checkpoint: Checkpoint) -> DictConfig:
    """A copy of the config with what the checkpoint's run settled: its plan, classes and test-time overrides."""
    stored, given = checkpoint.config, overridden_keys(cfg)
    values = {f"plan.{key}": value for key, value in stored.get("plan", {}).items() if "plan" in cfg}
    values["model.num_classes"] = len(checkpoint.class_names)
    if "model.nms.top_k" not in given:  # training raises it for crowded images
        values["model.nms.top_k"] = max(cfg.model.nms.top_k, stored["model"]["nms"]["top_k"])
    kept = {
        key: value
        for key, value in stored.get("overridden", {}).items()
        if is_test_time(key) and not _is_set_by(key, given) and OmegaConf.select(cfg, key.rpartition(".")[0])
    }
    return with_values(cfg, {**values, **kept, "overridden": [*given, *kept]})


def _is_set_by(key: str, given: list[str]) -> bool:
    source = {"test.sizes": "data.size", "test.keep_ratio": "data.keep_ratio", "test.tile": "data.tile"}.get(key)
    return key in given or source in given


def own_config(cfg: DictConfig) -> dict[str, Any]:
    """`Checkpoint.config` for the config's own model."""
    given = {key: described(OmegaConf.select(cfg, key)) for key in overridden_keys(cfg) if is_test_time(key)}
    return {**config_to_store(cfg), "overridden": given}


def merged_config(cfg: DictConfig, checkpoint: Checkpoint) -> Merged:
    """The checkpoint's model with the test-time settings of `cfg`, which `following` has made."""
    config, given, stored = own_config(cfg), overridden_keys(cfg), checkpoint.config["model"]
    if stored["part"] != config["model"]["part"]:
        return Merged({**config, "model": stored}, [Change("model", stored, config["model"])])
    taken, conflicts = [], []
    for change in changes(stored, config["model"], argument_defaults(cfg), "model"):
        is_given = any(f"{key}.".startswith(f"{change.key}.") for key in given)
        if is_test_time(change.key):
            taken.append(change)
        elif is_given or ("trunk" in given and change.now == cfg.trunk):
            conflicts.append(change)
        else:
            logger.info("The checkpoint's model is used, and the config's differs: %s.", change)
    return Merged({**config, "model": with_changes(stored, taken)}, conflicts)


def with_changes(model: dict[str, Any], applied: Iterable[Change]) -> dict[str, Any]:
    """A copy of a model's description with the changes' new values."""
    tree = {"model": copy.deepcopy(model)}
    for change in applied:
        *parents, name = change.key.split(".")
        reduce(dict.__getitem__, parents, tree)[name] = change.now
    return tree["model"]


def detection_config(cfg: DictConfig, checkpoint: Checkpoint | None) -> dict[str, Any]:
    """The "model" and "test" settings to detect with. Every override applies, even if the weights then do not fit."""
    if checkpoint is None:
        return own_config(cfg)
    config, conflicts = merged_config(following(cfg, checkpoint), checkpoint)
    return {**config, "model": with_changes(config["model"], conflicts)}
