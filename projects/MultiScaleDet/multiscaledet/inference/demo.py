"""`multiscaledet detect`: drawn images or video, and detections.json."""

import glob
import itertools
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm

from ..data.images import IMAGE_SUFFIXES, read_image
from ..errors import InputError
from ..files import make_folder, replacing
from .detector import Detector
from .drawing import draw, has_screen, show

logger = logging.getLogger(__name__)

DEFAULT_OUTPUT = Path("output/detect")
_DRAWN_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_VIDEO_CODECS = {".mp4": "mp4v", ".mkv": "mp4v", ".mov": "mp4v", ".avi": "MJPG"}


class Recorder:
    """Runs the detector, and keeps what it finds as COCO results."""

    def __init__(self, detector: Detector, threshold: float | None) -> None:
        self.detector, self.threshold = detector, threshold
        self.entries: list[dict[str, Any]] = []

    def detect(self, image: np.ndarray, **source: Any) -> Instances:
        """The detections to draw. `source` says which image it is."""
        found = self.detector(image).to("cpu")
        found = found[found.scores >= (self.threshold or 0)]
        columns = (found.pred_boxes.tensor.tolist(), found.scores.tolist(), found.pred_classes.tolist())
        for (x1, y1, x2, y2), score, index in zip(*columns, strict=True):
            category = {
                "category_id": self.detector.category_ids[index],
                "category_name": self.detector.class_names[index],
            }
            self.entries.append({**source, **category, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        return found[found.scores >= self.detector.score_threshold] if self.threshold is None else found

    def save(self, folder: Path) -> None:
        with replacing(folder / "detections.json") as partial:
            partial.write_text(json.dumps(self.entries))
        logger.info("Wrote the drawings and detections.json to %s", folder)


def find_images(patterns: Sequence[str], output: Path) -> list[Path]:
    """Files, whole folders and glob patterns, less hidden files and earlier output."""

    def is_image(path: Path, searched: Path) -> bool:
        earlier_output = output.resolve() in path.resolve().parents and not searched.resolve().is_relative_to(
            output.resolve()
        )
        return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and not earlier_output

    found = []
    for pattern in patterns:
        given = Path(pattern).expanduser()
        matches = [given] if given.exists() else [Path(name) for name in glob.glob(str(given), recursive=True)]  # noqa: PTH207
        images = [given] if given.is_file() else []
        for match in sorted(matches) if not images else ():
            images += [
                path for path in (sorted(match.rglob("*")) if match.is_dir() else [match]) if is_image(path, match)
            ]
        if not images:
            raise InputError(f"{pattern}: no such image, and no images match it")
        found += images
    return list(dict.fromkeys(Path(os.path.normpath(path.absolute())) for path in found))


def _drawing_paths(images: list[Path], output: Path) -> list[Path]:
    """The inputs' own folders and names, so that two images with one name stay apart."""
    common = os.path.commonpath([image.parent for image in images])
    paths = [output / image.relative_to(common) for image in images]
    return [path if path.suffix.lower() in _DRAWN_SUFFIXES else path.with_name(f"{path.name}.jpg") for path in paths]


def _refuse_overwriting(inputs: list[Path], outputs: list[Path]) -> None:
    if both := {path.resolve() for path in inputs} & {path.resolve() for path in outputs}:
        raise InputError(f"{min(both)}: the drawing would overwrite this input; choose another --output")


def detect_images(detector: Detector, patterns: Sequence[str], output: Path | None, threshold: float | None) -> None:
    showing = output is None and has_screen()
    folder = output or DEFAULT_OUTPUT
    images = find_images(patterns, folder)
    if len(images) == 1 and folder.suffix.lower() in _DRAWN_SUFFIXES and not folder.is_dir():
        targets, folder = [folder], folder.parent
    else:
        targets = _drawing_paths(images, folder)
    _refuse_overwriting(images, targets)
    make_folder(folder)
    recorder, unreadable = Recorder(detector, threshold), []
    try:
        for path, target in zip(tqdm(images, "Detecting", disable=None), targets, strict=True):
            try:
                image = read_image(path)
            except InputError as error:
                logger.warning("Skipped %s", error)
                unreadable.append(error)
                continue
            drawn = draw(image, recorder.detect(image, image_id=path.stem, file_name=str(path)), detector.class_names)
            target.parent.mkdir(parents=True, exist_ok=True)
            cv2.imencode(target.suffix, drawn)[1].tofile(target)
            showing = showing and show(drawn, 0)
    finally:
        recorder.save(folder)
    if unreadable:
        raise InputError(f"{len(unreadable)} of {len(images)} images could not be read; the first is {unreadable[0]}")


def _frames(video: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (frame := video.read())[0]:
        yield frame[1]


def detect_video(detector: Detector, source: Path | int, output: Path | None, threshold: float | None) -> None:
    """`source` is a file or a camera's number. Esc or Ctrl-C ends it and keeps what was done."""
    showing = output is None and has_screen()
    target = output or DEFAULT_OUTPUT
    if target.suffix.lower() not in _VIDEO_CODECS:
        target /= "webcam.mp4" if isinstance(source, int) else f"{source.stem}.mp4"
    if isinstance(source, Path):
        if not source.is_file():
            raise InputError(f"{source}: no such video file")
        _refuse_overwriting([source], [target])
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        video = cv2.VideoCapture(source) if isinstance(source, int) else cv2.VideoCapture(str(source))
        cleanup.callback(video.release)
        frames = _frames(video)
        if (first := next(frames, None)) is None:
            raise InputError(
                "no webcam answers" if isinstance(source, int) else f"{source}: not a video, or a damaged one"
            )
        make_folder(target.parent)
        codec = cv2.VideoWriter.fourcc(*_VIDEO_CODECS[target.suffix.lower()])
        writer = cv2.VideoWriter(str(target), codec, video.get(cv2.CAP_PROP_FPS) or 25, first.shape[1::-1])
        if not writer.isOpened():
            raise InputError(f"{target}: this OpenCV cannot write the video; try --output NAME.avi")
        cleanup.callback(writer.release)
        recorder = Recorder(detector, threshold)
        cleanup.callback(recorder.save, target.parent)
        total = max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None
        for number, frame in enumerate(tqdm(itertools.chain([first], frames), "Detecting", total, disable=None)):
            drawn = draw(frame, recorder.detect(frame, image_id=number), detector.class_names)
            writer.write(drawn)
            if showing and not show(drawn, 1):
                break
