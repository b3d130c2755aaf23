"""A run's detectron2.yaml: its detector as a config for Detectron2's own predictor and demo."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from ..files import replacing
from ..modeling.stock.keys import TRAINED_DETECTOR, class_list_name, plain
from .checkpoint import Checkpoint

FILE_NAME = "detectron2.yaml"

_HEADER = "# This run's detector, for Detectron2's own tools. Call multiscaledet.add_config(cfg) before merging it.\n"
_NOTES = """\
# A SCORE_THRESH_TEST of -1 keeps the model's own, low threshold. Set either key to drop the detections below a score.
# An INPUT.MIN_SIZE_TEST of 0 leaves the resizing to the model, as TEST.VIEWS describes it.
"""


def write_detectron2_yaml(checkpoint: Checkpoint, weights: Path) -> Path:
    """Write detectron2.yaml beside `weights`, the file that holds `checkpoint`, and return its path.

    Example:
        weights = Path("output/pets/model_best.pth")
        write_detectron2_yaml(Checkpoint.load(weights), weights)
    """
    parts, views = plain(checkpoint.config["model"]), plain(checkpoint.config["test"])
    # Detectron2's resizing is one size that keeps the aspect ratio.
    size, *other_sizes = views["sizes"]
    by_detectron2 = views.get("keep_ratio", True) and not (other_sizes or views.get("flip") or views.get("tile"))
    config = {
        "VERSION": 2,
        "MODEL": {
            "META_ARCHITECTURE": TRAINED_DETECTOR,
            "DEVICE": "cuda" if torch.cuda.is_available() else "cpu",
            "RETINANET": {"SCORE_THRESH_TEST": -1.0},
            "ROI_HEADS": {"SCORE_THRESH_TEST": -1.0},
            "PARTS": parts,
        },
        "INPUT": {
            "FORMAT": "RGB",
            "MIN_SIZE_TRAIN": [min(size)],
            "MAX_SIZE_TRAIN": max(size),
            "MIN_SIZE_TEST": min(size) if by_detectron2 else 0,
            "MAX_SIZE_TEST": max(map(max, views["sizes"])),
        },
        "TEST": {"DETECTIONS_PER_IMAGE": parts["nms"].get("top_k", 100), "VIEWS": {} if by_detectron2 else views},
    }
    return write_with_weights(config, weights, checkpoint.class_names, _NOTES)


def write_with_weights(config: dict[str, Any], weights: Path, class_names: Sequence[str], notes: str = "") -> Path:
    """Write `config` as the detectron2.yaml beside `weights`, naming those weights and their classes."""
    model = {"WEIGHTS": "", "CLASS_NAMES": [], **config["MODEL"]}
    model.update(WEIGHTS=str(weights.absolute()), CLASS_NAMES=list(class_names))
    config = config | {"MODEL": model, "DATASETS": {"TEST": [class_list_name(class_names)]}}
    path = weights.with_name(FILE_NAME)
    with replacing(path) as partial:
        # Only ASCII, with escapes for the rest: Detectron2 reads configs in the locale's encoding.
        text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=120)
        partial.write_text(_HEADER + notes + text, encoding="utf-8")
    return path
