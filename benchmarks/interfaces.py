"""Wall time through each command and through `Detector`, on small and large inputs.

python benchmarks/interfaces.py RUN_FOLDER DATA    # a run of quickstart.py, and the data that it was trained on
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from multiscaledet import Detector, load_dataset, read_image


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 4)


def command(*words: object) -> float:
    line = [sys.executable, "-m", "multiscaledet", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def time_commands(checkpoint: Path, data: Path, images: list[np.ndarray], scratch: Path) -> dict[str, float]:
    for name, pictures in {"one": images[:1], "many": images, "large": [cv2.resize(images[0], (6000, 4000))]}.items():
        (scratch / name).mkdir()
        for index, picture in enumerate(pictures):
            cv2.imwrite(str(scratch / name / f"{index}.jpg"), picture)
    video = cv2.VideoWriter(str(scratch / "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 25, (1280, 720))
    for image in images:
        video.write(cv2.resize(image, (1280, 720)))
    video.release()
    detect = ("detect", "--checkpoint", checkpoint, "--output", scratch / "found")
    train = ("train", "--config-file", "quickstart.py", f"data.root={data}", f"train.init_checkpoint={checkpoint}")
    return {
        "--help": command("--help"),
        "detect, one image": command(*detect, "--input", scratch / "one"),
        f"detect, {len(images)} images": command(*detect, "--input", scratch / "many"),
        "detect, one image of 6000 x 4000": command(*detect, "--input", scratch / "large"),
        f"detect, {len(images)} frames of 1280 x 720": command(*detect, "--video-input", scratch / "video.mp4"),
        "train --eval-only": command(*train, "--eval-only", f"train.output_dir={scratch}/eval"),
        "train, one step and its scoring": command(*train, "train.max_iter=1", f"train.output_dir={scratch}/train"),
    }


def time_detector(checkpoint: Path, images: list[np.ndarray]) -> dict[str, float]:
    detector = Detector.from_checkpoint(checkpoint)
    detector(images[:16])
    results = {
        "Detector, an image alone": seconds(lambda: [detector(image) for image in images]) / len(images),
        "Detector, an image of a list": seconds(lambda: detector(images)) / len(images),
    }
    sides = np.random.default_rng(0).integers(100, 1500, (3, 100, 2)).tolist()
    for number, sizes in enumerate(sides, 1):
        times = [seconds(partial(detector, cv2.resize(images[0], size))) for size in sizes]
        results[f"Detector, random sizes, hundred {number}: slowest"] = max(times)
        results[f"Detector, random sizes, hundred {number}: peak MB"] = resource.getrusage(0).ru_maxrss >> 10
    return results


if __name__ == "__main__":
    checkpoint, data = Path(sys.argv[1], "model_final.pth"), Path(sys.argv[2])
    images = [read_image(record) for record in load_dataset(data).splits["train"][:100]]
    with tempfile.TemporaryDirectory() as scratch:
        results = time_commands(checkpoint, data, images, Path(scratch)) | time_detector(checkpoint, images)
    report = json.dumps({name: round(value, 4) for name, value in results.items()}, indent=1)
    (Path(__file__).parent / "results/interfaces.json").write_text(report + "\n")
    print(report)
