"""Exports trained detectors, and measures each file's accuracy and speed beside the PyTorch model's.

    python benchmarks/export.py FOLDER --model NAME CHECKPOINT DATA [--model ...]
    python benchmarks/export.py FOLDER --clock

The first form writes the files into FOLDER, and times them by CPU time on one thread. The second only times what
FOLDER holds, by the clock and on all cores, so it needs a quiet machine. Both update results/export.json.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from multiscaledet import Detector, load_dataset, read_image
from multiscaledet.export.checking import count_alike
from multiscaledet.export.exporting import export_model
from multiscaledet.export.int8_data import score_on_val
from multiscaledet.inference.exported import ExportedModel
from multiscaledet.inference.runtimes import INPUT, OUTPUTS, OnnxRuntime, require_packages

RESULTS = Path(__file__).parent / "results/export.json"
IMAGES = 9


class OtherRuntime:
    """Runs an ONNX file in OpenVINO or in OpenCV's DNN."""

    def __init__(self, name: str, path: Path, metadata: dict[str, str]) -> None:
        require_packages("openvino")
        import openvino

        self.metadata, options = metadata, {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        self.network = cv2.dnn.readNetFromONNX(str(path)) if name == "OpenCV" else None
        self.compiled = None if self.network else openvino.compile_model(path, "CPU", options)

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        if self.compiled:
            return self.compiled(pixels).to_tuple()
        self.network.setInput(pixels, INPUT)
        return self.network.forward(OUTPUTS)


def val_images(data: Path) -> list[np.ndarray]:
    return [read_image(record) for record in load_dataset(data).splits["val"][:IMAGES]]


def static_agreement(detector: Detector, path: Path, images: list[np.ndarray]) -> dict[str, float]:
    """The percentage of PyTorch's detections that a static graph gives in each runtime."""
    onnx_runtime = OnnxRuntime(path)
    runtimes = {name: OtherRuntime(name, path, onnx_runtime.metadata) for name in ("OpenVINO", "OpenCV")}
    images = [cv2.resize(image, detector.views.sizes[0]) for image in images]
    expected = detector.tiled(0)(images)
    return {
        name: round(100 * sum(map(count_alike, expected, ExportedModel(runtime)(images))) / sum(map(len, expected)), 1)
        for name, runtime in {"ONNX Runtime": onnx_runtime, **runtimes}.items()
    }


def measure_accuracy(checkpoint: Path, data: Path, folder: Path) -> dict[str, Any]:
    int8 = export_model(checkpoint, folder / "int8.xml", int8=data)
    static = export_model(checkpoint, folder / "static.onnx", batch=1)
    detector = Detector.from_checkpoint(checkpoint, device="cpu", precision="fp32")
    scores = {
        "PyTorch": int8.before,
        "static": score_on_val(detector, data, folder / "static.onnx"),
        "INT8": int8.after,
    }
    return {
        "size": detector.views.sizes[0],
        "val": {form: {key: round(value, 2) for key, value in own.items()} for form, own in scores.items()},
        "half_weights": static.half_weights,
        "megabytes": {
            "float32": round(4e-6 * sum(parameter.numel() for parameter in detector.model.parameters()), 1),
            "static": round(1e-6 * sum(file.stat().st_size for file in static.files), 1),
            "INT8": round(1e-6 * sum(file.stat().st_size for file in int8.files), 1),
        },
        "static_percent_alike": static_agreement(detector, folder / "static.onnx", val_images(data)),
    }


def measure_speed(checkpoint: Path, data: Path, folder: Path, clock: Callable[[], float]) -> dict[str, float]:
    """Median milliseconds from a decoded image to its boxes. Each form has one pass to warm up."""
    files = {"PyTorch": checkpoint, "static": folder / "static.onnx", "INT8": folder / "int8.xml"}
    detectors = {form: Detector.from_checkpoint(file, device="cpu") for form, file in files.items()}
    images = val_images(data)
    times: dict[str, list[float]] = {form: [] for form in detectors}
    for form, detector in detectors.items():
        detector(images)
        for image in images:
            start = clock()
            detector(image)
            times[form].append(1000 * (clock() - start))
    medians = {form: round(statistics.median(own), 1) for form, own in times.items()}
    return medians | {"INT8_speedup": round(medians["PyTorch"] / medians["INT8"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", nargs=3, action="append", default=[], metavar=("NAME", "CHECKPOINT", "DATA"))
    parser.add_argument("--clock", action="store_true")
    args = parser.parse_args()
    threads = (os.cpu_count() or 1) if args.clock else 1
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)

    def record(name: str, measured: dict[str, Any]) -> None:
        report = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
        report[name] = report.get(name, {}) | measured | {"cpu": torch.backends.cpu.get_cpu_capability()}
        print(name, json.dumps(measured), flush=True)
        RESULTS.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

    for name, *sources in args.model:
        checkpoint, data = (Path(source).absolute() for source in sources)
        folder = args.folder / name
        record(name, measure_accuracy(checkpoint, data, folder))
        (folder / "sources.json").write_text(json.dumps([str(checkpoint), str(data)]), encoding="utf-8")
        record(name, {"cpu_ms": measure_speed(checkpoint, data, folder, time.process_time)})
    for file in sorted(args.folder.glob("*/sources.json")) if args.clock else ():
        checkpoint, data = map(Path, json.loads(file.read_text(encoding="utf-8")))
        times = measure_speed(checkpoint, data, file.parent, time.perf_counter)
        record(file.parent.name, {"clock_ms": times | {"threads": threads}})


if __name__ == "__main__":
    main()
