"""Images a second and core of the training loader, beside Detectron2's DatasetMapper with the same sizes and flips.

python benchmarks/loader.py PHOTOS

PHOTOS is a labelled folder. Its first images are used as they are, and enlarged to the sizes of a video frame and of a
camera's photo. Times are CPU seconds of one thread, and the two sides take turns.
"""

import argparse
import json
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.data import DatasetMapper
from detectron2.data import transforms as T
from tabulate import tabulate

from multiscaledet import load_dataset, read_image
from multiscaledet.data.augmentation import Augmentation
from multiscaledet.data.loader import TrainingBatches
from multiscaledet.data.records import Records

BATCH, TURNS = 16, 5
SOURCES = {"as they are": (0, 64), "1920 px": (1920, 32), "4000 px": (4000, 16)}  # the longer side, and how many
SIZES = [(1333, 800), (640, 480)]


def enlarged(records: Records, longer_side: int, folder: Path) -> Records:
    """With sensor-like noise, without which an enlarged photo is a much smaller file, and quicker to decode."""
    factors = longer_side / np.maximum(records.widths, records.heights)
    widths, heights = ((sides * factors).round().astype(int) for sides in (records.widths, records.heights))
    paths = [folder / f"{longer_side}_{index}.jpg" for index in range(len(records))]
    for record, path, width, height in zip(records, paths, widths, heights, strict=True):
        image = cv2.resize(read_image(record), (width, height), interpolation=cv2.INTER_CUBIC)
        noise = cv2.randn(np.empty(image.shape[:2], np.int16), 0, 3)
        cv2.imwrite(str(path), cv2.add(image, cv2.merge([noise] * 3), dtype=cv2.CV_8U), [cv2.IMWRITE_JPEG_QUALITY, 90])
    boxes = records.boxes * factors[records.box_images, None]
    encoded = np.array([os.fsencode(path) for path in paths])
    return replace(records, encoded_paths=encoded, widths=widths, heights=heights, boxes=boxes)


def cpu_seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(records: Records, size: tuple[int, int]) -> dict[str, float]:
    resize = T.ResizeShortestEdge(min(size), max(size))
    mapper = DatasetMapper(is_train=True, augmentations=[resize, T.RandomFlip()], image_format="BGR")
    dicts = list(records)

    def stock() -> None:
        for start in range(0, len(dicts), BATCH):
            [mapper(record) for record in dicts[start : start + BATCH]]

    def epoch(augmentation: Augmentation) -> Callable[[], None]:
        batches = TrainingBatches(records, augmentation, BATCH, seed=0)

        def run() -> None:
            for step in range(batches.steps_per_epoch):
                batches[step, 0.0]

        return run

    sides = {
        "detectron2": stock,
        "ours": epoch(Augmentation(size, flip=0.5)),
        "ours_with_zoom_and_color": epoch(Augmentation(size, flip=0.5, zoom=(0.75, 1.33), color=0.3)),
    }
    turns = [{name: cpu_seconds(work) for name, work in sides.items()} for _ in range(TURNS + 1)][1:]
    rates = {name: len(records) / statistics.median(turn[name] for turn in turns) for name in sides}
    return {name: round(rate, 1) for name, rate in rates.items()} | {
        "ratio": round(rates["ours"] / rates["detectron2"], 2)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "loader.json")
    args = parser.parse_args()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    photos, runs = load_dataset(args.photos).splits["train"], []
    with tempfile.TemporaryDirectory() as folder:
        for source, (longer_side, count) in SOURCES.items():
            records = enlarged(photos[:count], longer_side, Path(folder)) if longer_side else photos[:count]
            runs += [{"source": source, "size": list(size), **compare(records, size)} for size in SIZES]
    print(tabulate(runs, "keys"))
    cpu = next((line for line in Path("/proc/cpuinfo").read_text("utf-8").splitlines() if "model name" in line), "")
    machine = {"cpu": cpu.partition(": ")[2], "python": platform.python_version(), "opencv": cv2.__version__}
    result = {**machine, "photos": args.photos.name, "unit": "images a CPU second", "runs": runs}
    args.output.write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
