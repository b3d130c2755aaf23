"""Wall time through each command and each call of `Detector`, on small and large inputs.

python benchmarks/interfaces.py RUN_FOLDER DATA    # a run of quickstart.py, and the data that it was trained on

Only `--help` and the first `detect` run in a new process. The other times leave out the start-up, which is the same
for every command.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from detect_speed import write_images, write_video
from PIL import Image

from multiscaledet import Detector, cli, load_dataset, read_image, train

COUNT = 100  # images, and frames
LARGE = (6000, 4000)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def process(*words: object) -> float:
    line = [sys.executable, "-m", "multiscaledet", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def command(*words: object) -> float:
    def run() -> None:
        if cli.main(list(map(str, words))):
            sys.exit(f"{words[0]} failed")

    return seconds(run)


def time_detect(checkpoint: Path, scratch: Path) -> dict[str, float]:
    def detect(*words: object) -> float:
        shutil.rmtree(scratch / "found", ignore_errors=True)
        return command("detect", "--checkpoint", checkpoint, "--output", scratch / "found", *words)

    one = ("detect", "--checkpoint", checkpoint, "--output", scratch / "first", "--input", scratch / "one")
    results = {"--help, with start-up": process("--help"), "detect, one image, with start-up": process(*one)}
    detect("--input", scratch / "one")  # the imports, and the compiled NMS
    return results | {
        "detect, one image": detect("--input", scratch / "one"),
        f"detect, {COUNT} images": detect("--input", scratch / "many"),
        "detect, one image of 6000 x 4000": detect("--input", scratch / "large"),
        "detect --labels coco, one image": detect("--input", scratch / "one", "--labels", "coco"),
        f"detect --labels coco, {COUNT} images": detect("--input", scratch / "many", "--labels", "coco"),
        "detect, one frame of 1280 x 720": detect("--video-input", scratch / "short.mp4"),
        f"detect, {COUNT} frames of 1280 x 720": detect("--video-input", scratch / "long.mp4"),
    }


def time_detector(checkpoint: Path, data: Path, images: list[np.ndarray], scratch: Path) -> dict[str, float]:
    detector = Detector.from_checkpoint(checkpoint)
    detector(images[:16])
    results = {
        "Detector, an image alone": seconds(lambda: [detector(image) for image in images[:30]]) / 30,
        "Detector, an image of a list": seconds(lambda: detector(images[:30])) / 30,
    }
    for size, image in {"640 x 480": images[0], "6000 x 4000": cv2.resize(images[0], LARGE)}.items():
        rgb = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        calls = {
            "Detector, an array": partial(detector, image),
            "Detector, a Pillow image": partial(detector, Image.fromarray(rgb)),
            "Detector, a tensor": partial(detector, torch.from_numpy(rgb).permute(2, 0, 1).contiguous()),
            "Detector.draw, an array": partial(detector.draw, image, detector(image)),
        }
        results |= {f"{name} of {size}": min(seconds(call) for _ in range(3)) for name, call in calls.items()}
    for name, video in {"one frame": "short.mp4", f"{COUNT} frames": "long.mp4"}.items():
        frames = detector.stream(scratch / video)
        results[f"Detector.stream, {name} of 1280 x 720"] = seconds(partial(sum, (1 for _ in frames)))
    detector.evaluate(scratch / "few")  # the imports
    results["Detector.evaluate, 2 images"] = seconds(lambda: detector.evaluate(scratch / "few"))
    results["Detector.evaluate, the val split"] = seconds(lambda: detector.evaluate(data))
    return results


def time_random_sizes(checkpoint: Path, image: np.ndarray) -> dict[str, float]:
    """Run it first, or the peak memory is that of the large inputs."""
    detector, results = Detector.from_checkpoint(checkpoint), {}
    detector(image)
    for number, sizes in enumerate(np.random.default_rng(0).integers(100, 1500, (3, 50, 2)).tolist(), 1):
        times = [seconds(partial(detector, cv2.resize(image, size))) for size in sizes]
        results[f"Detector, random sizes, fifty {number}: slowest"] = max(times)
        results[f"Detector, random sizes, fifty {number}: peak MB"] = resource.getrusage(0).ru_maxrss >> 10
    return results


def time_pretrained(scratch: Path) -> dict[str, float]:
    detector = Detector.from_pretrained("coco")  # the download, if there is one
    return {
        "Detector.from_pretrained, loading": seconds(Detector.from_pretrained),
        "Detector.from_pretrained, an image of 640 x 480": seconds(lambda: detector(scratch / "one/0.jpg")),
        "Detector.from_pretrained, an image of 6000 x 4000": seconds(lambda: detector(scratch / "large/0.jpg")),
    }


def time_training(checkpoint: Path, data: Path, scratch: Path) -> dict[str, float]:
    start = f"train.init_checkpoint={checkpoint}"
    one_step = partial(train, config="quickstart.py", overrides=[start, "train.max_iter=1"])
    evaluate = ("train", "--config-file", "quickstart.py", "--eval-only", f"data.root={data}", start)
    return {
        "train --eval-only": command(*evaluate, f"train.output_dir={scratch}/eval"),
        "train(), one step and scoring 2 images": seconds(lambda: one_step(scratch / "few", output=scratch / "small")),
        "train(), one step and scoring the val split": seconds(lambda: one_step(data, output=scratch / "train")),
    }


def write_small_dataset(data: Path, folder: Path) -> None:
    """Four training and two validation images of `data`, with YOLO labels."""
    dataset = load_dataset(data)
    for index, record in enumerate(dataset.splits["train"][:6]):
        split, size = "train" if index < 4 else "val", np.array([record["width"], record["height"]])
        rows = []
        for one in record["annotations"]:
            corners = np.reshape(one["bbox"], (2, 2)) / size
            rows.append(" ".join(map(str, [one["category_id"], *corners.mean(0), *corners[1] - corners[0]])))
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"images/{split}/{index}.jpg"), read_image(record))
        (folder / f"labels/{split}/{index}.txt").write_text("\n".join(rows), encoding="utf-8")
    (folder / "classes.txt").write_text("\n".join(dataset.class_names), encoding="utf-8")


def main() -> None:
    checkpoint, data = Path(sys.argv[1], "model_final.pth"), Path(sys.argv[2])
    images = [read_image(record) for record in load_dataset(data).splits["train"][:COUNT]]
    results = time_random_sizes(checkpoint, images[0])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, pictures in {"one": images[:1], "many": images, "large": [cv2.resize(images[0], LARGE)]}.items():
            write_images(scratch / name, pictures)
        write_video(scratch / "short.mp4", images[:1])
        write_video(scratch / "long.mp4", images)
        write_small_dataset(data, scratch / "few")
        results |= time_detect(checkpoint, scratch) | time_detector(checkpoint, data, images, scratch)
        results |= time_pretrained(scratch) | time_training(checkpoint, data, scratch)
    report = json.dumps({name: round(value, 4) for name, value in results.items()}, indent=1)
    (Path(__file__).parent / "results/interfaces.json").write_text(report + "\n", encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
