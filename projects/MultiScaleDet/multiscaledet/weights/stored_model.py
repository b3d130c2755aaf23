"""Which model to build when both a config and a checkpoint describe one."""

from typing import Any

from omegaconf import DictConfig

from ..config import with_values
from .checkpoint import Checkpoint, config_to_store


def detection_config(cfg: DictConfig, checkpoint: Checkpoint | None) -> dict[str, Any]:
    """The "model" and "test" settings to detect with, laid out as `Checkpoint.config` is."""
    if checkpoint is None:
        return config_to_store(cfg)
    values = {f"plan.{key}": value for key, value in checkpoint.config.get("plan", {}).items() if "plan" in cfg}
    values["model.num_classes"] = len(checkpoint.class_names)
    values["model.nms.top_k"] = max(cfg.model.nms.top_k, checkpoint.config["model"]["nms"]["top_k"])
    return config_to_store(with_values(cfg, values))
