"""CPU time to load a labelled folder of distinct images and split it, on the first pass and with the cache filled.

python benchmarks/splitting.py [--baseline OTHER_CHECKOUT]
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BOXES, CLASSES, TURNS = 7, 20, 3


def generate(root: Path, count: int) -> None:
    """A YOLO folder with no val split. The images are small, so they decode sooner than photos would."""
    import cv2

    rng = np.random.default_rng(0)
    for name in ("images", "labels"):
        (root / name).mkdir(parents=True)
    (root / "classes.txt").write_text("\n".join(f"class{index}" for index in range(CLASSES)), encoding="utf-8")
    for index in range(count):
        cv2.imwrite(
            str(root / f"images/{index:07d}.jpg"), cv2.resize(rng.integers(0, 256, (9, 12), np.uint8), (64, 48))
        )
        rows = rng.integers([0, 30, 30, 5, 5], [CLASSES, 70, 70, 50, 50], (BOXES, 5)).tolist()
        text = "".join(f"{c} {x / 100} {y / 100} {w / 100} {h / 100}\n" for c, x, y, w, h in rows)
        (root / f"labels/{index:07d}.txt").write_text(text, encoding="utf-8")


def measure(root: Path) -> dict[str, float]:
    from multiscaledet.data.dataset import load_dataset
    from multiscaledet.data.splits import training_splits

    start = time.process_time()
    dataset = load_dataset(root)
    loaded = time.process_time()
    val = training_splits(dataset).splits["val"]
    return {
        "loading_seconds": round(loaded - start, 2),
        "splitting_seconds": round(time.process_time() - loaded, 2),
        "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
        "held_out": len(val),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=120_000)
    parser.add_argument("--baseline", type=Path, help="a checkout of another version, to time on the same folder")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "splitting.json")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return print(json.dumps(measure(args.measure)))

    turn = [("cached", Path(__file__).parents[1]), *([("baseline", args.baseline)] if args.baseline else [])]
    runs: dict[str, list[dict[str, float]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder, "set"), args.images)
        for name, checkout in [("first pass", turn[0][1]), *turn * TURNS]:
            environment = {"PYTHONPATH": str(checkout / "projects/MultiScaleDet"), "OMP_NUM_THREADS": "1"}
            environment = os.environ | environment | {"MULTISCALEDET_CACHE": f"{folder}/cache"}
            command = [sys.executable, __file__, "--measure", f"{folder}/set"]
            runs.setdefault(name, []).append(json.loads(subprocess.check_output(command, env=environment)))
            print(name, runs[name][-1], flush=True)
    cpu = next((line for line in Path("/proc/cpuinfo").read_text("utf-8").splitlines() if "model name" in line), "")
    result = {"cpu": cpu.partition(": ")[2], "python": platform.python_version(), "images": args.images, "runs": runs}
    args.output.write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
