"""`multiscaledet detect` on a folder and on a video, beside another checkout of the project.

python benchmarks/detect_speed.py CHECKPOINT DATA OTHER_CHECKOUT    # a checkpoint that both can read

Each checkout runs in a process of its own. After a warm-up, the time for one image or frame is taken from the time
for many, which leaves out the imports and the loading of the model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results/detect_speed.json"
INPUTS = {"folder": ("--input", "one", "many"), "video": ("--video-input", "one.mp4", "many.mp4")}


def write_images(folder: Path, images: Sequence[np.ndarray]) -> None:
    folder.mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(folder / f"{index}.jpg"), image)


def write_video(path: Path, images: Sequence[np.ndarray]) -> None:
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (1280, 720))
    for image in images:
        video.write(cv2.resize(image, (1280, 720)))
    video.release()


def clocks(work: Callable[[], object]) -> np.ndarray:
    """Wall and CPU seconds."""
    before = time.perf_counter(), time.process_time()
    work()
    return np.subtract((time.perf_counter(), time.process_time()), before)


def measure(checkpoint: Path, scratch: Path, count: int) -> dict[str, dict[str, float]]:
    """Milliseconds an image, for the checkout that this process imports."""
    from multiscaledet import Detector, cli, read_image

    def detect(flag: str, source: str) -> None:
        with tempfile.TemporaryDirectory() as output:
            if cli.main(["detect", "--checkpoint", str(checkpoint), flag, str(scratch / source), "--output", output]):
                sys.exit("detect failed")

    seconds = {}
    for name, (flag, one, many) in INPUTS.items():
        detect(flag, one)
        seconds[name] = (clocks(partial(detect, flag, many)) - clocks(partial(detect, flag, one))) / (count - 1)
    detector, images = Detector.from_checkpoint(checkpoint), list(map(read_image, (scratch / "many").iterdir()))[:24]
    detector(images[:6])
    seconds["the model alone, on a list"] = clocks(partial(detector, images)) / len(images)
    return {
        name: {"wall_ms": round(1000 * wall, 1), "cpu_ms": round(1000 * cpu, 1)}
        for name, (wall, cpu) in seconds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "data", "other"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=100, help="of images, and of frames")
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.checkpoint, arguments.measure, arguments.count)))
        return
    from multiscaledet import load_dataset, read_image

    images = [read_image(record) for record in load_dataset(arguments.data).splits["train"][: arguments.count]]
    report = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, pictures in {"one": images[:1], "many": images}.items():
            write_images(Path(scratch, name), pictures)
            write_video(Path(scratch, f"{name}.mp4"), pictures)
        for name, checkout in {"other": arguments.other, "this": ROOT}.items():
            line = [sys.executable, __file__, *sys.argv[1:], "--count", str(len(images)), "--measure", scratch]
            environment = {**os.environ, "PYTHONPATH": str(checkout / "projects/MultiScaleDet")}
            report[name] = json.loads(subprocess.check_output(line, env=environment))
    report["times as fast"] = {
        name: {clock[:-3]: round(other[clock] / report["this"][name][clock], 2) for clock in other}
        for name, other in report["other"].items()
    }
    arguments.output.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
