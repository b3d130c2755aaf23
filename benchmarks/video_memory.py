"""The peak memory of `detect` on a minute and on an hour of video at 30 frames a second.

python benchmarks/video_memory.py

The frames are 64 x 48 and the model is a stand-in that always finds ten boxes, so that an hour passes in minutes. All
else is the real command's: decoding, drawing, encoding and detections.json.
"""

import json
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from multiscaledet import Detector
from multiscaledet.inference.demo import Thresholds, detect_video
from multiscaledet.inference.views import Views

RATE, WIDTH, HEIGHT = 30, 64, 48


class TenBoxes(Views):
    def batch_size(self, model: object) -> int:
        return 16

    def detect(self, model: object, images: list[np.ndarray]) -> list[Instances]:
        boxes, scores = torch.arange(10.0)[:, None] + torch.tensor([0, 0, 20, 20]), torch.linspace(0.52, 0.1, 10)
        fields = {"pred_boxes": Boxes(boxes), "scores": scores, "pred_classes": torch.zeros(10, dtype=torch.long)}
        return [Instances((HEIGHT, WIDTH), **fields) for _ in images]


def write_video(path: Path, minutes: int) -> None:
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), RATE, (WIDTH, HEIGHT))
    for index in range(minutes * 60 * RATE):
        video.write(np.full((HEIGHT, WIDTH, 3), index % 256, np.uint8))
    video.release()


def peak_megabytes(video: Path) -> int:
    detector = Detector(None, TenBoxes([[WIDTH, HEIGHT]]), ["thing"], device="cpu")
    detect_video(detector, video, video.with_suffix(""), Thresholds())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


if __name__ == "__main__":
    report = {}
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        for minutes in (1, 60):
            write_video(video := Path(scratch, f"{minutes}.mp4"), minutes)
            report[f"peak MB, {minutes} min"] = processes.submit(peak_megabytes, video).result()
    (Path(__file__).parent / "results/video_memory.json").write_text(json.dumps(report, indent=1) + "\n", "utf-8")
    print(report)
