"""Time MultiScaleDet and its peers in turn, each in a process of its own, and save the results."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tabulate import tabulate

from multiscaledet import load_dataset
from multiscaledet.data.scenes import write_scenes
from multiscaledet.hardware import choose_dtype

HERE = Path(__file__).resolve().parent
MMDET_PYTHON = HERE.parents[1] / ".cache/mmdet/bin/python"
OUR_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
_PLAIN_RPN = {"anchor_sizes": [128, 256, 512], "rpn_channels": 512}
_IMPROVED_RPN = {"anchor_sizes": [64, 128, 256, 512], "rpn_channels": 256}
_MFSMNET, _TABLE5 = "mfsmnet/table3/ours.py", "improved_faster_rcnn/table5"
_LARGE = {"size": [1280, 800]}
CASES: dict[str, dict[str, Any]] = {
    "detect_mfsmnet": {"work": "detect", "peer": "mmdetection", "config": _MFSMNET, **_LARGE},
    "detect_rcnn": {"work": "detect", "peer": "detectron2", "config": f"{_TABLE5}/improve5.py", **_IMPROVED_RPN},
    "train_mfsmnet": {"work": "train", "peer": "mmdetection", "config": _MFSMNET},
    "train_mfsmnet_large": {"work": "train", "peer": "mmdetection", "config": _MFSMNET, **_LARGE},
    "train_rcnn": {"work": "train", "peer": "detectron2", "config": f"{_TABLE5}/resnet101.py", **_PLAIN_RPN},
    "train_improve5": {"work": "train", "peer": "detectron2", "config": f"{_TABLE5}/improve5.py", **_IMPROVED_RPN},
    "soft_nms": {"work": "soft_nms", "peer": "mmdetection", "calls": 20},
    "msem": {"work": "detect", "peer": "ours", "config": _MFSMNET, **_LARGE, "more_rounds": 2},
}
# MMDetection's environment has no CUDA. The nearest model in Detectron2 is RetinaNet, on the same ResNet-50.
GPU_CASES = {name: case for name, case in CASES.items() if case["peer"] == "detectron2"} | {
    f"{work}_{name}_beside_retinanet": {
        "work": work,
        "peer": "detectron2",
        "config": config,
        "retinanet": True,
        **_LARGE,
    }
    for name, config in (("mfsmnet", _MFSMNET), ("custom", "custom.py"))
    for work in ("detect", "train")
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


class Contender(NamedTuple):
    script: Path
    changes: dict[str, Any]  # to the task
    python: Path = Path(sys.executable)
    environment: Mapping[str, str] = {}


def sides_of(task: dict[str, Any], only_defaults: bool, before: Path | None) -> dict[str, Contender]:
    ours = Contender(HERE / "side_ours.py", {"precision": "auto"})
    if task["peer"] == "ours":
        return {"ours": ours, "peer": ours._replace(changes=ours.changes | {"config": "mfsmnet/table1/baseline.py"})}
    python = MMDET_PYTHON if task["peer"] == "mmdetection" else ours.python
    peer = Contender(HERE / f"side_{task['peer']}.py", {"precision": "fp32"}, python)
    sides = {"ours": ours, "peer": peer}
    if before:
        sides["before"] = Contender(before / "benchmarks/speed/side_ours.py", ours.changes, before / ".venv/bin/python")
    if task["work"] != "soft_nms" and not only_defaults:
        has_bf16 = choose_dtype("auto", torch.device(task["device"])) == torch.bfloat16
        if has_bf16:
            sides["ours_fp32"] = ours._replace(changes={"precision": "fp32"})
        tuned = {"precision": "bf16" if has_bf16 else "fp32"}
        sides["peer_tuned"] = peer._replace(changes=tuned, environment=OUR_ALLOCATOR)
    return sides


def measure(task: dict[str, Any], sides: dict[str, Contender], rounds: int) -> dict[str, Any]:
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

        for name, (script, changes, python, environment) in sides.items():
            command = [python, script, json.dumps(task | changes)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            processes[name] = stack.enter_context(
                subprocess.Popen(command, env={**os.environ, **environment}, text=True, **pipes)
            )
        for name in 2 * list(processes):  # warm-up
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
    parser.add_argument("--cases", nargs="+", choices=CASES | GPU_CASES, help="default: all for the device")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only-defaults", action="store_true", help="leave out the float32 and tuned-peer sides")
    parser.add_argument("--before", type=Path, help="also time this earlier checkout, in its own .venv")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/speed-HARDWARE.json")
    arguments = parser.parse_args()
    on_gpu = arguments.device == "cuda"
    names = arguments.cases or list(GPU_CASES if on_gpu else CASES)
    machine = torch.cuda.get_device_name() if on_gpu else torch.backends.cpu.get_cpu_capability()
    output = arguments.output or HERE.parent / "results" / f"speed-{machine.lower().replace(' ', '-')}.json"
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
            task = common | (CASES | GPU_CASES)[name]
            sides = sides_of(task, arguments.only_defaults, arguments.before)
            results = report["cases"][name] = measure(task, sides, arguments.rounds)
            ours = results["ours"]["median_seconds"]
            rows = [
                (side, r["median_seconds"], r["median_seconds"] / ours, r["peak_mb"]) for side, r in results.items()
            ]
            print(tabulate(rows, (name, "seconds", "over ours", "peak MB"), floatfmt=".4g"), end="\n\n", flush=True)
            output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
