"""`multiscaledet detect`: drawn images, labels or video, and detections.json."""

import itertools
import json
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm

from ..data.images import ImageError, read_image
from ..errors import InputError
from ..files import make_folder, replacing
from .detector import Detector
from .drawing import draw, has_screen, show
from .image_files import find_images, output_names, refuse_overwriting
from .labelling import LabelWriter

logger = logging.getLogger(__name__)

DEFAULT_OUTPUT, DEFAULT_LABELS = Path("output/detect"), Path("output/labelled")
_DRAWN_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_VIDEO_CODECS = {".mp4": "mp4v", ".mkv": "mp4v", ".mov": "mp4v", ".avi": "MJPG"}


class Recorder:
    """Runs the detector, and keeps what it finds as COCO results."""

    def __init__(self, detector: Detector, threshold: float | None) -> None:
        self.detector, self.threshold = detector, threshold
        self.entries: list[dict[str, Any]] = []

    def detect(self, image: np.ndarray, **source: Any) -> Instances:
        """The detections to draw or label with. `source` says which image it is."""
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
        logger.info("Wrote the results, with detections.json, to %s", folder)


def _detect_each(
    recorder: Recorder, images: Collection[Path], folder: Path, write: Callable[[Path, np.ndarray, Instances], None]
) -> None:
    """An image that cannot be used is named, and costs none of the others."""
    failed = []
    try:
        for path in tqdm(images, "Detecting", disable=None):
            try:
                image = read_image(path)
                found = recorder.detect(image, image_id=path.stem, file_name=str(path))
            except InputError as error:
                failed.append(str(error) if isinstance(error, ImageError) else f"{path}: {error}")
                logger.warning("Skipped %s", failed[-1])
            else:
                write(path, image, found)
    finally:
        recorder.save(folder)
    if failed:
        raise InputError(f"{len(failed)} of {len(images)} images were skipped; the first is {failed[0]}")


def detect_images(detector: Detector, patterns: Sequence[str], output: Path | None, threshold: float | None) -> None:
    showing = output is None and has_screen()
    folder = output or DEFAULT_OUTPUT
    names = output_names(find_images(patterns, folder))
    if len(names) == 1 and folder.suffix.lower() in _DRAWN_SUFFIXES and not folder.is_dir():
        targets, folder = dict.fromkeys(names, folder), folder.parent
    else:
        targets = {
            path: folder / (name if name.suffix.lower() in _DRAWN_SUFFIXES else name.with_suffix(".jpg"))
            for path, name in names.items()
        }
    refuse_overwriting(targets, targets.values())
    make_folder(folder)

    def write(path: Path, image: np.ndarray, found: Instances) -> None:
        nonlocal showing
        drawn, target = draw(image, found, detector.class_names), targets[path]
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(cv2.imencode(target.suffix, drawn)[1].tobytes())
        showing = showing and show(drawn, 0)

    _detect_each(Recorder(detector, threshold), names, folder, write)


def label_images(
    detector: Detector, patterns: Sequence[str], output: Path | None, threshold: float | None, label_format: str
) -> None:
    folder = output or DEFAULT_LABELS
    names = output_names(find_images(patterns, folder))
    writer = LabelWriter(folder, label_format, detector.class_names)
    recorder = Recorder(detector, threshold)
    _detect_each(recorder, names, folder, lambda path, _, found: writer.write(path, names[path], found))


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
        refuse_overwriting([source], [target])
    with ExitStack() as cleanup:
        if isinstance(source, int):  # Ctrl-C is how a camera's recording ends, and no failure
            cleanup.enter_context(suppress(KeyboardInterrupt))
        video = cv2.VideoCapture(source) if isinstance(source, int) else cv2.VideoCapture(str(source))
        cleanup.callback(video.release)
        frames = _frames(video)
        if (first := next(frames, None)) is None:
            raise InputError(
                "no webcam answers" if isinstance(source, int) else f"{source}: not a video, or a damaged one"
            )
        make_folder(target.parent)
        codec = cv2.VideoWriter.fourcc(*_VIDEO_CODECS[target.suffix.lower()])
        rate = max(video.get(cv2.CAP_PROP_FPS), 0) or 25  # a camera may report 0 or -1
        writer = cv2.VideoWriter(str(target), codec, rate, first.shape[1::-1])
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
