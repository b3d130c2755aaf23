"""The CPU time to read and score VOC detections at ten IoU thresholds: ours, and Detectron2's voc_eval.

python benchmarks/scoring.py VOC_FOLDER DEVKIT_FOLDER
"""

import argparse
import json
import os
import platform
import statistics
import time
from pathlib import Path

import detectron2
import numpy as np
from detectron2.evaluation.pascal_voc_evaluation import parse_rec, voc_eval

from multiscaledet import score_detections

KEYS = ("AP", "AP50", "AP75")


def ours(labels: Path, detections: Path) -> list[float]:
    results = score_detections(labels, detections, "test")
    return [results[key] for key in KEYS]


def peer(labels: Path, detections: Path) -> list[float]:
    """The loop of PascalVOCDetectionEvaluator, which parses each XML file once."""
    parse_rec.cache_clear()
    files = detections / "comp4_det_test_{}.txt", labels / "Annotations/{}.xml", labels / "ImageSets/Main/test.txt"
    names = [path.stem.removeprefix("comp4_det_test_") for path in detections.glob("comp4_det_test_*.txt")]
    ap = [
        100 * statistics.fmean(voc_eval(*map(str, files), name, threshold / 100, True)[2] for name in names)
        for threshold in range(50, 100, 5)
    ]
    return [statistics.fmean(ap), ap[0], ap[5]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="with Annotations/ and ImageSets/Main/test.txt")
    parser.add_argument("detections", type=Path, help="with comp4_det_test_CLASS.txt")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results/scoring.json")
    args = parser.parse_args()

    sides = {"multiscaledet": ours, "detectron2": peer}
    cpu_seconds: dict[str, list[float]] = {name: [] for name in sides}
    scores = {}
    for _ in range(args.rounds):
        for name, side in sides.items():
            cpu_start = time.process_time()
            scores[name] = dict(zip(KEYS, side(args.labels, args.detections), strict=True))
            cpu_seconds[name].append(round(time.process_time() - cpu_start, 3))

    report = {
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "versions": {
            "python": platform.python_version(),
            "numpy": np.__version__,
            "detectron2": detectron2.__version__,
        },
        "cpu_seconds": cpu_seconds,
        "speedup": round(
            statistics.median(cpu_seconds["detectron2"]) / statistics.median(cpu_seconds["multiscaledet"]), 1
        ),
        "scores": scores,
    }
    text = json.dumps(report, indent=2)
    args.output.parent.mkdir(exist_ok=True)
    args.output.write_text(text + "\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
