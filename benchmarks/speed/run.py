"""Time MultiScaleDet and its peers in turn, each in a process of its own, and save the results."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from multiscaledet import load_dataset
from multiscaledet.data.scenes import write_scenes

HERE = Path(__file__).resolve().parent
MMDET_PYTHON = HERE.parents[1] / ".cache/mmdet/bin/python"
OUR_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
_PLAIN_RPN = {"anchor_sizes": [128, 256, 512], "rpn_channels": 512}
_IMPROVED_RPN = {"anchor_sizes": [64, 128, 256, 512], "rpn_channels": 256}
_MFSMNET, _TABLE5 = "mfsmnet/table3/ours.py", "improved_faster_rcnn/table5"
CASES: dict[str, dict[str, Any]] = {
    "detect_mfsmnet": {"work": "detect", "peer": "mmdetection", "config": _MFSMNET, "size": [1280, 800]},
    "detect_rcnn": {"work": "detect", "peer": "detectron2", "config": f"{_TABLE5}/improve5.py", **_IMPROVED_RPN},
    "train_mfsmnet": {"work": "train", "peer": "mmdetection", "config": _MFSMNET},
    "train_mfsmnet_large": {"work": "train", "peer": "mmdetection", "config": _MFSMNET, "size": [1280, 800]},
    "train_rcnn": {"work": "train", "peer": "detectron2", "config": f"{_TABLE5}/resnet101.py", **_PLAIN_RPN},
    "train_improve5": {"work": "train", "peer": "detectron2", "config": f"{_TABLE5}/improve5.py", **_IMPROVED_RPN},
    "soft_nms": {"work": "soft_nms", "peer": "mmdetection", "calls": 20},
    "msem": {"work": "detect", "peer": "ours", "config": _MFSMNET, "size": [1280, 800], "more_rounds": 4},
}


def write_labels(data: Path, path: Path) -> int:
    """The training split as one COCO file for the peers. Returns the number of classes."""
    dataset = load_dataset(data)
    images, annotations = [], []
    for index, record in enumerate(dataset.splits["train"]):
        images.append({"id": index, **{key: record[key] for key in ("file_name", "height", "width")}})
        for label in record["annotations"]:
            x1, y1, x2, y2 = label["bbox"]
            entry = {**label, "id": len(annotations) + 1, "image_id": index, "category_id": label["category_id"] + 1}
            annotations.append(entry | {"bbox": [x1, y1, x2 - x1, y2 - y1]})
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(dataset.class_names)]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return len(categories)


def sides_of(task: dict[str, Any]) -> dict[str, tuple[str, dict[str, Any], dict[str, str]]]:
    """Each side's script, changes to the task, and environment."""
    ours = {"ours": ("ours", {"precision": "auto"}, {})}
    if task["peer"] == "ours":
        return ours | {"peer": ("ours", {"precision": "auto", "config": "mfsmnet/table1/baseline.py"}, {})}
    sides = ours | {"peer": (task["peer"], {"precision": "fp32"}, {})}
    if task["work"] != "soft_nms":
        sides["ours_fp32"] = ("ours", {"precision": "fp32"}, {})
        sides["peer_tuned"] = (task["peer"], {"precision": "bf16"}, OUR_ALLOCATOR)
    return sides


def measure(task: dict[str, Any], rounds: int, only_defaults: bool) -> dict[str, Any]:
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        processes = {}

        def turn(name: str) -> dict[str, Any]:
            process = processes[name]
            print(file=process.stdin, flush=True)
            if not (reply := process.stdout.readline()):
                log.seek(0)
                sys.exit(f"{log.read()[-3000:]}\nThe side {name!r} failed.")
            time.sleep(0.25)  # its threads spin for a moment before they sleep
            return json.loads(reply)

        for name, (script, changes, environment) in list(sides_of(task).items())[: 2 if only_defaults else None]:
            python = MMDET_PYTHON if script == "mmdetection" else sys.executable
            command = [python, HERE / f"side_{script}.py", json.dumps(task | changes)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            processes[name] = stack.enter_context(
                subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)
            )
            for _ in range(2):  # warm-up
                turn(name)
        turns = [{name: turn(name) for name in processes} for _ in range(rounds * task.get("more_rounds", 1))]

    results = {}
    for name, last in turns[-1].items():
        seconds = [round(each[name]["seconds"] / task.get("calls", 1), 6) for each in turns]
        results[name] = {"median_seconds": statistics.median(seconds), "seconds": seconds, "peak_mb": last["peak_mb"]}
        if task["work"] == "detect":
            results[name]["detections"] = last["found"]
    if task["work"] == "soft_nms":
        np.testing.assert_allclose(turns[-1]["ours"]["found"], turns[-1]["peer"]["found"], atol=1e-6)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a labelled folder; default: generated scenes")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--cases", nargs="+", choices=CASES, help="default: all; on a GPU, those against Detectron2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only-defaults", action="store_true", help="leave out the float32 and tuned-peer sides")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/speed-DEVICE.json")
    arguments = parser.parse_args()
    on_gpu = arguments.device == "cuda"
    names = arguments.cases or [name for name, case in CASES.items() if not on_gpu or case["peer"] != "mmdetection"]
    output = arguments.output or HERE.parent / "results" / f"speed-{arguments.device}.json"
    machine = torch.cuda.get_device_name() if on_gpu else torch.backends.cpu.get_cpu_capability()
    report = {"hardware": machine, "threads": torch.get_num_threads(), "torch": torch.__version__, "cases": {}}
    if arguments.cases and output.exists():  # the other cases' results stay
        report["cases"] = json.loads(output.read_text())["cases"]
    with tempfile.TemporaryDirectory() as folder:
        data = (arguments.data or Path(folder, "scenes")).resolve()
        if arguments.data is None:
            write_scenes(data, 64, 8)
        classes = write_labels(data, Path(folder, "labels.json"))
        common = {"folder": folder, "data": str(data), "classes": classes, "device": arguments.device}
        common |= {"size": [400, 400], "batch": 8 if on_gpu else 2}
        for name in names:
            results = report["cases"][name] = measure(common | CASES[name], arguments.rounds, arguments.only_defaults)
            ours = results["ours"]["median_seconds"]
            rows = [
                (side, r["median_seconds"], r["median_seconds"] / ours, r["peak_mb"]) for side, r in results.items()
            ]
            print(tabulate(rows, (name, "seconds", "over ours", "peak MB"), floatfmt=".4g"), end="\n\n", flush=True)
            output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
