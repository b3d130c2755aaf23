"""Exports detectors, and scores each file against its float32 model on a test split stretched to several sizes.

python benchmarks/export.py DATA NAME=CHECKPOINT... [--int8]

--int8 also quantizes each file with ONNX Runtime, calibrated on training images, and times all forms on one thread.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from multiscaledet import Detector, load_dataset, read_image
from multiscaledet.data.records import Dataset
from multiscaledet.evaluation.evaluator import DetectionEvaluator
from multiscaledet.export.onnx_file import export_onnx

RESULTS = Path(__file__).parent / "results/export.json"
SIZES = {"original": None, "1001 x 563": (1001, 563), "333 x 417": (333, 417)}


def score(detector: Detector, dataset: Dataset, size: tuple[int, int] | None = None) -> dict[str, float]:
    evaluator = DetectionEvaluator(dataset, "test")
    for index, record in enumerate(dataset.splits["test"]):
        image = read_image(record)
        found = detector(cv2.resize(image, size) if size else image)
        found.pred_boxes.scale(record["width"] / found.image_size[1], record["height"] / found.image_size[0])
        evaluator.process([{"index": index}], [{"instances": found}])
    results = evaluator.evaluate()
    return {key: round(results[key], 2) for key in ("AP", "AP50")}


def on_blank(detector: Detector) -> dict[str, float]:
    scores = detector(np.zeros((300, 500, 3), np.uint8)).scores.tolist()
    return {"detections": len(scores), "best_score": round(max(scores, default=0), 4)}


class Calibration(CalibrationDataReader):
    def __init__(self, dataset: Dataset) -> None:
        self.inputs = ({"image": read_image(record)} for record in dataset.splits["train"][:16])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.inputs, None)


def cpu_milliseconds(detectors: dict[str, Detector], dataset: Dataset) -> dict[str, float]:
    """The median for an image, with the detectors taking turns."""
    times: dict[str, list[float]] = {name: [] for name in detectors}
    for image in map(read_image, dataset.splits["test"][:9]):
        for name, detector in detectors.items():
            start = time.process_time()
            detector(image)
            times[name].append(1000 * (time.process_time() - start))
    return {name: round(statistics.median(own), 1) for name, own in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", metavar="NAME=CHECKPOINT")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--opts", nargs="*", default=[], metavar="key=value")
    args = parser.parse_args()
    torch.set_num_threads(1)
    dataset = load_dataset(args.data)
    report = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name, checkpoint in (model.split("=", 1) for model in args.models):
        with tempfile.TemporaryDirectory() as scratch:
            exported, quantized = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
            export_onnx(Path(checkpoint), exported, args.opts)
            onnx = Detector.from_checkpoint(exported)
            one_size = [*args.opts, f"test.sizes={onnx.views.sizes}", "test.flip=false"]
            sides = {
                "float32": Detector.from_checkpoint(checkpoint, one_size, device="cpu", precision="fp32"),
                "onnx": onnx,
            }
            report[name] = {
                "settings": one_size,
                **{label: {side: score(sides[side], dataset, size) for side in sides} for label, size in SIZES.items()},
                "blank": {side: on_blank(detector) for side, detector in sides.items()},
            }
            if args.int8:
                options = dict(op_types_to_quantize=["Conv"], per_channel=True, activation_type=QuantType.QUInt8)
                quantize_static(exported, quantized, Calibration(dataset), **options)
                sides["int8"] = Detector.from_checkpoint(quantized)
                sides["default"] = Detector.from_checkpoint(checkpoint, one_size, device="cpu")
                report[name]["original"]["int8"] = score(sides["int8"], dataset)
                report[name] |= {"default": str(sides["default"].dtype), "cpu_ms": cpu_milliseconds(sides, dataset)}
        print(name, json.dumps(report[name], indent=2))
        RESULTS.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
