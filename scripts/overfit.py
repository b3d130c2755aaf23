"""Checks that configs can learn: each must fit a few real images to AP50 >= 90. About a minute of one core each.

python scripts/overfit.py --data VOC2007 configs/mfsmnet/table3/fcos.py ... [key=value ...]

The model keeps its head, assigner and losses, but is narrowed and put on ResNet-18. Overrides come after that.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from multiscaledet import load_config, load_dataset
from multiscaledet.config import find_config, shipped_configs
from multiscaledet.engine.trainer import Trainer
from multiscaledet.files import replacing

LEAST_AP50 = 90
RECIPE = [
    "trunk=resnet18.a1_in1k",
    "train.init_checkpoint=pretrained",
    "train.max_iter=150",
    "train.batch_size=4",
    "train.average_weights=false",
    "train.eval_period=100000",
    "data.size=[256,192]",
    "data.keep_ratio=true",
    "data.protocol=",
    "data.score_split=val",
    "augmentation.flip=0",
    "augmentation.plain_ending=1",
    "optimizer.name=adamw",
    "optimizer.lr=0.001",
    "optimizer.momentum=0.9",
    "optimizer.reference_batch_size=4",
    "optimizer.trunk_lr_factor=0.3",
    "optimizer.max_grad_norm=10",
    "schedule.shape=cosine",
    "schedule.warmup_iters=15",
]
NARROWED = {  # in the models that have the setting
    "model.backbone.channels": 64,
    "model.head.depth": 2,
    "model.roi_heads.width": 256,
    "model.roi_heads.regions_per_image": 64,
}


def is_plain(entry: dict[str, Any], record: dict[str, Any]) -> bool:
    """Neither difficult nor a crowd, and still 20 pixels wide and high in the shrunken image."""
    x1, y1, x2, y2 = entry["bbox"]
    large = min(x2 - x1, y2 - y1) >= 20 / 256 * max(record["width"], record["height"])
    return large and not (entry["difficult"] or entry["iscrowd"])


def copy_images(data: Path, count: int, folder: Path) -> list[str]:
    """Write the first training images with several plain objects as both `train` and `val` of a COCO folder."""
    dataset = load_dataset(data)
    chosen = []
    for record in dataset.splits["train"]:
        if len(record["annotations"]) > 1 and all(is_plain(entry, record) for entry in record["annotations"]):
            chosen.append(record)
            if len(chosen) == count:
                break
    names = [Path(record["file_name"]).name for record in chosen]
    annotations = [
        {"image_id": index, "category_id": entry["category_id"], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for index, record in enumerate(chosen)
        for entry in record["annotations"]
        for x1, y1, x2, y2 in [entry["bbox"]]
    ]
    labels = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": annotations,
        "categories": [{"id": index, "name": name} for index, name in enumerate(dataset.class_names)],
    }
    for split in (folder / "train", folder / "val"):
        split.mkdir(parents=True)
        (split / "annotations.json").write_text(json.dumps(labels))
        for record in chosen:
            shutil.copy(record["file_name"], split)
    return names


def overfit(config: Path, overrides: list[str], data: Path) -> dict[str, Any]:
    full_size = load_config(config)
    given = {override.partition("=")[0] for override in overrides}
    narrowed = [
        f"{key}={value}"
        for key, value in NARROWED.items()
        if key not in given and OmegaConf.select(full_size, key) is not None
    ]
    with tempfile.TemporaryDirectory() as run:
        cfg = load_config(config, [*RECIPE, *narrowed, *overrides, f"data.root={data}", f"train.output_dir={run}"])
        started = time.process_time()
        trainer = Trainer(cfg)
        trainer.resume_or_load(resume=False)
        results = trainer.train()
    return {
        **{key: round(results[key], 1) for key in ("AP50", "AP", "objects", "steps")},
        "cpu_seconds": round(time.process_time() - started),
        "overrides": " ".join(narrowed + overrides),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+", metavar="CONFIG | key=value")
    parser.add_argument("--data", type=Path, required=True, help="a labelled folder")
    parser.add_argument("--images", type=int, default=4)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "benchmarks/results/overfit.json")
    args = parser.parse_intermixed_args()
    overrides = [word for word in args.words if "=" in word]

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        images = copy_images(args.data, args.images, Path(folder))
        for config in (find_config(word).resolve() for word in args.words if "=" not in word):
            name = config.as_posix().removeprefix(f"{shipped_configs().as_posix()}/")
            outcome = {**overfit(config, overrides, Path(folder)), "images": " ".join(images)}
            saved = json.loads(args.output.read_text()) if args.output.exists() else {}
            with replacing(args.output) as partial:
                partial.write_text(json.dumps(dict(sorted((saved | {name: outcome}).items())), indent=2) + "\n")
            failed |= outcome["AP50"] < LEAST_AP50
            print(f"{name}: AP50 {outcome['AP50']} (needs {LEAST_AP50}), {outcome['cpu_seconds']} s of CPU", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
