"""Stitches a VOC-format test split into one 6000 x 4000 picture, and scores `detect --tile` on it against the images.

python benchmarks/tiling.py VOC_FOLDER NAME=CHECKPOINT...
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from multiscaledet import load_dataset, read_image, score_detections

WIDTH, HEIGHT = 6000, 4000
RESULTS = Path(__file__).parent / "results/tiling.json"


def stitch(data: Path, folder: Path) -> list[str]:
    """Writes the picture and its labels, and gives the files that went into it. All have the first one's size."""
    dataset = load_dataset(data)
    records = dataset.splits["test"]
    height, width = records[0]["height"], records[0]["width"]
    corners = [(x, y) for y in range(0, HEIGHT - height + 1, height) for x in range(0, WIDTH - width + 1, width)]
    records = records[: len(corners)]
    picture, objects = np.full((HEIGHT, WIDTH, 3), 114, np.uint8), []
    for (x, y), record in zip(corners, records, strict=False):
        picture[y : y + height, x : x + width] = read_image(record)
        for one in record["annotations"]:
            box = zip(("xmin", "ymin", "xmax", "ymax"), np.add(one["bbox"], [x + 1, y + 1, x, y]), strict=True)
            objects.append(
                f"<object><name>{dataset.class_names[one['category_id']]}</name><difficult>{one['difficult']}"
                f"</difficult><bndbox>{''.join(f'<{tag}>{value}</{tag}>' for tag, value in box)}</bndbox></object>"
            )
    folder.mkdir()
    cv2.imwrite(str(folder / "stitched.png"), picture)
    (folder / "stitched.xml").write_text(f"<annotation>{''.join(objects)}</annotation>", encoding="utf-8")
    return records.file_names


def measure(model: list[str], images: list[str], data: Path, output: Path, tile: int) -> dict[str, float]:
    """The whole command, drawing included, in a process of its own."""
    command = ["detect", *model, "--output", str(output), "--tile", str(tile), "--input", *images]
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "multiscaledet", *command]).pid, 0)
    if status:
        sys.exit("detect failed")
    results = score_detections(data, output / "detections.json", "test")
    return {
        "AP50": round(results["AP50"], 2),
        "AP": round(results["AP"], 2),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", metavar="NAME=CHECKPOINT")
    parser.add_argument("--tile", type=int, default=640)
    parser.add_argument("--opts", nargs="*", default=[], metavar="key=value")
    args = parser.parse_args()
    report = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        stitched, output = Path(scratch, "stitched"), Path(scratch, "found")
        stitched.mkdir()
        files = stitch(args.data, stitched / "test")
        for name, checkpoint in (pair.split("=", 1) for pair in args.models):
            model = ["--checkpoint", checkpoint, "--opts", *args.opts]
            report[name] = {
                "settings": args.opts,
                "images": len(files),
                "tile": args.tile,
                "separate": measure(model, files, args.data, output, 0),
                "whole": measure(model, [str(stitched)], stitched, output, 0),
                "tiled": measure(model, [str(stitched)], stitched, output, args.tile),
            }
            print(name, json.dumps(report[name], indent=2))
    RESULTS.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
