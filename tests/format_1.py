"""Checkpoints laid out as format 1 is. format_1.json fixes their settings and tensors: never change one.

The package's own code plays no part in making them, so they stay what users stored.
"""

import json
import math
import zlib
from pathlib import Path

import torch

LAYOUTS = json.loads(Path(__file__).with_suffix(".json").read_text())


def _tensor(name, shape):
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    index = torch.arange(math.prod(shape), dtype=torch.int64) + zlib.crc32(name.encode()) % 10007
    noise = ((index * index * 7919 + index * 104729) % 65521 / 32760 - 1).view(shape)  # -1..1, with no generator
    if name.startswith("pixel_"):
        return 100 + 10 * noise
    if len(shape) > 1:
        return noise * (2 / math.prod(shape[1:])) ** 0.5
    return noise / 10 + (0 if name.endswith(("bias", "running_mean")) else 1)


def write_checkpoint(kind, path):
    layout = LAYOUTS[kind]
    weights = {name: _tensor(name, shape) for name, shape in layout["tensors"].items()}
    optimizer = {}
    for name in layout["trained"]:
        state = {key: torch.full_like(weights[name], 1e-3) for key in layout["optimizer_keys"]}
        optimizer[name] = state | ({"step": torch.tensor(2.0)} if "step" in state else {})
    validation = {"score": 12.5, "threshold": 0.25}
    hook = {"latest": validation, "last_step": 2, "best_score": 12.5, "stale": 0, "seconds": 0.5}
    content = {
        "format_version": 1,
        "model": weights,
        "config": {"model": layout["settings"]["model"], **{k: layout[k] for k in ("test", "plan") if k in layout}},
        "class_names": ["disc", "triangle", "square", "star"],
        "category_ids": [1, 2, 3, 4],
        "iteration": 2,
        "validation": validation,
        "training": {
            "settings": layout["settings"],
            "weights": weights,
            "optimizer": optimizer,
            "scaler": {},
            "hooks": {"Validation": hook},
            "seconds": 3.0,
            "damaged": [],
        },
    }
    torch.save(content, path)


def picture():
    return ((_tensor("picture", (64, 96, 3)) * 900).abs() % 256).byte().numpy()
