"""What `multiscaledet detect` does: drawn images, a data set or a drawn video, each with detections.json.

While the model works on one batch, threads read the next and draw and write the one before. Results reach the disk
batch by batch, so a job that is stopped keeps what it has done.
"""

import hashlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from detectron2.structures import Instances

from ..data.drawing import draw_detections
from ..data.formats import coco_results
from ..data.images import ImageError, read_header, read_image
from ..errors import InputError
from ..files import Outputs
from ..progress import progress_bar
from .detections_file import NAME, DetectionsFile
from .detector import Detector
from .image_files import find_images, output_names
from .labelling import LabelledFolder
from .pipeline import batches, read_ahead, write_behind
from .screen import has_screen, show
from .views import OutOfMemory

logger = logging.getLogger(__name__)

DEFAULT_OUTPUT, DEFAULT_LABELS = Path("output/detect"), Path("output/labelled")
_DRAWN_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_THREADS = 4  # that decode and encode images


@dataclass(frozen=True)
class Thresholds:
    """The least scores that the user asked for. They apply to everything that is written.

    A class that has none keeps all its detections in detections.json, and is drawn and labelled from the score that
    did best in validation.
    """

    overall: float | None = None
    by_class: Mapping[str, float] = field(default_factory=dict)

    def recorded(self, detector: Detector) -> dict[str, float]:
        return dict.fromkeys(detector.class_names, self.overall or 0.0) | dict(self.by_class)

    def shown(self, detector: Detector) -> Mapping[str, float]:
        return self.by_class if self.overall is None else self.recorded(detector)


class _Result(NamedTuple):
    """One image's detections, in the two forms that are written."""

    entries: list[dict[str, object]]  # for detections.json
    shown: Instances  # to draw or to label with


def _result(detector: Detector, thresholds: Thresholds, found: Instances, source: Mapping[str, object]) -> _Result:
    kept = detector.confident(found, thresholds.recorded(detector))
    columns = (kept.pred_boxes.tensor.numpy(), kept.pred_classes.numpy(), kept.scores.numpy())
    entries = coco_results(source, *columns, detector.category_ids, detector.class_names)
    return _Result(entries, detector.confident(kept, thresholds.shown(detector)))


def _draw_on(pixels: np.ndarray, found: Instances, class_names: Sequence[str]) -> np.ndarray:
    boxes, classes, scores = found.pred_boxes.tensor.numpy(), found.pred_classes.numpy(), found.scores.numpy()
    return draw_detections(pixels, boxes, classes, class_names, scores, in_place=True)


def _model_job(detector: Detector) -> list[object]:
    return [detector.source, detector.class_names]


def _images_job(detector: Detector, images: Collection[Path]) -> list[object]:
    return [_model_job(detector), hashlib.sha256(b"\0".join(sorted(map(os.fsencode, images)))).hexdigest()]


@dataclass
class _Picture:
    path: Path
    pixels: np.ndarray | None = None
    found: Instances | None = None
    error: str | None = None  # why it is skipped


def _area(path: Path) -> int:
    try:
        width, height, _ = read_header(str(path), verify=False)
    except ImageError:
        return 0  # it is named when it is read
    return width * height


def _read(detector: Detector, path: Path) -> _Picture:
    try:
        return _Picture(path, read_image(path, detector.intensity))
    except ImageError as error:
        return _Picture(path, error=str(error))


def _detect(detector: Detector, pictures: list[_Picture]) -> None:
    """Fill in `found`, or `error` for an image that the detector refuses."""
    try:
        for picture, found in zip(pictures, detector([picture.pixels for picture in pictures]), strict=True):
            picture.found = found.to("cpu")
    except OutOfMemory:
        raise
    except InputError as error:
        if len(pictures) == 1:
            pictures[0].error = f"{pictures[0].path}: {error}"
        else:
            for picture in pictures:
                _detect(detector, [picture])


def _detect_each(
    detector: Detector,
    images: Collection[Path],
    thresholds: Thresholds,
    file: DetectionsFile,
    save: Callable[[_Picture, Instances], None],
    *,
    in_order: bool = False,
    showing: bool = False,
) -> None:
    """`save` gets each image with the detections to show, in threads unless `in_order`.

    An image that cannot be used is named and skipped, and costs none of the others.
    """
    failed: list[str] = []

    def finish(picture: _Picture) -> list[dict[str, object]]:
        if picture.found is None:
            return []
        source = {"image_id": picture.path.stem, "file_name": str(picture.path)}
        entries, shown = _result(detector, thresholds, picture.found, source)
        save(picture, shown)
        return entries

    def finish_all(pictures: list[_Picture]) -> None:
        for picture, entries in zip(pictures, (map if in_order else pool.map)(finish, pictures), strict=True):
            file.add(entries)
            if picture.error:
                failed.append(picture.error)
                logger.warning("Skipped %s", picture.error)
            bar.update()

    with ThreadPoolExecutor(_THREADS) as pool, progress_bar(None, "Detecting", total=len(images)) as bar:
        groups = batches(images, _area, detector.views.batch_size(detector.model))
        read = (list(pool.map(partial(_read, detector), paths)) for paths in groups)
        with closing(read_ahead(read)) as ready, write_behind() as start:
            for pictures in ready:
                _detect(detector, [picture for picture in pictures if not picture.error])
                written = start(partial(finish_all, pictures))
                if showing:
                    written.result()
                    showing = all(show(picture.pixels, 0) for picture in pictures if picture.pixels is not None)
    logger.info("Wrote the results, with %s, to %s", NAME, file.path.parent)
    if failed:
        raise InputError(f"{len(failed)} of {len(images)} images were skipped; the first is {failed[0]}")


def detect_images(detector: Detector, patterns: Sequence[str], output: Path | None, thresholds: Thresholds) -> None:
    """Write a drawing of each image. `output` is a folder, or for one image the drawing's name."""
    folder = output or DEFAULT_OUTPUT
    names = output_names(find_images(patterns, folder))
    if len(names) == 1 and folder.suffix.lower() in _DRAWN_SUFFIXES and not folder.is_dir():
        targets, folder = dict.fromkeys(names, folder), folder.parent
    else:
        targets = {
            path: folder / (name if name.suffix.lower() in _DRAWN_SUFFIXES else name.with_suffix(".jpg"))
            for path, name in names.items()
        }
    outputs = Outputs("detect", _images_job(detector, names), [*targets.values(), folder / NAME], inputs=names)

    def save(picture: _Picture, shown: Instances) -> None:
        assert picture.pixels is not None
        target, encoded = targets[picture.path], False
        with suppress(cv2.error):
            encoded, content = cv2.imencode(target.suffix, _draw_on(picture.pixels, shown, detector.class_names))
        if not encoded:
            picture.error = f"{picture.path}: too large to be drawn as a {target.suffix} file"
            return
        with outputs.writing(target, [_model_job(detector), picture.path], sync=False) as partial_file:
            partial_file.write_bytes(content.data)

    with DetectionsFile.open(outputs, folder / NAME) as file:
        _detect_each(detector, names, thresholds, file, save, showing=output is None and has_screen())


def label_images(
    detector: Detector, patterns: Sequence[str], output: Path | None, thresholds: Thresholds, label_format: str
) -> None:
    """Write a new data set: copies of the images, labelled by the detector."""
    folder = output or DEFAULT_LABELS
    names = output_names(find_images(patterns, folder))
    dataset = LabelledFolder(folder, label_format, detector.class_names)

    def save(picture: _Picture, shown: Instances) -> None:
        dataset.add(picture.path, names[picture.path], shown)

    with DetectionsFile.open(Outputs("detect", _images_job(detector, names)), folder / NAME) as file:
        try:
            _detect_each(detector, names, thresholds, file, save, in_order=True)
        finally:
            dataset.finish()


def detect_video(detector: Detector, source: Path | int, output: Path | None, thresholds: Thresholds) -> None:
    """Write a drawn video. `source` is a file or a camera's number, and `output` a folder or the video's name."""
    from .video_input import Frame, open_video
    from .video_output import SUFFIXES, VideoWriter

    showing = output is None and has_screen()
    target = output or DEFAULT_OUTPUT
    if target.suffix.lower() not in SUFFIXES or target.is_dir():
        target /= "webcam.mp4" if isinstance(source, int) else f"{source.stem}.mp4"

    def finish_all(frames: list[Frame], found: list[Instances]) -> None:
        for frame, instances in zip(frames, found, strict=True):
            where = {"image_id": frame.number, "time": round(float(frame.time), 6)}
            entries, shown = _result(detector, thresholds, instances, where)
            _draw_on(frame.pixels, shown, detector.class_names)
            writer.write(frame)
            file.add(entries)
        bar.update(len(frames))

    with ExitStack() as stack:
        if isinstance(source, int):  # Ctrl-C is how a camera's recording ends, and no failure
            stack.enter_context(suppress(KeyboardInterrupt))
        video = stack.enter_context(open_video(source, detector.intensity))
        inputs = [] if isinstance(source, int) else [source]
        # No two recordings of a camera are the same job, nor are two videos that had the same name in turn.
        made_from = [[path, path.stat().st_size, path.stat().st_mtime_ns] for path in inputs] or time.time_ns()
        outputs = Outputs("detect", [_model_job(detector), made_from], [target, target.parent / NAME], inputs=inputs)
        detected = stack.enter_context(closing(detector.detect_frames(video)))
        first = next(detected)  # an unusable source leaves the earlier results as they are
        file = stack.enter_context(DetectionsFile.open(outputs, target.parent / NAME))
        stack.enter_context(outputs.streaming(target))
        writer = stack.enter_context(VideoWriter(target, video, first[0][0]))
        bar = stack.enter_context(progress_bar(None, "Detecting", total=video.length))
        start = stack.enter_context(write_behind())
        for frames, found in itertools.chain([first], detected):
            written = start(partial(finish_all, frames, [instances.to("cpu") for instances in found]))
            if showing:
                written.result()
                if not all(show(frame.pixels, 1) for frame in frames):
                    break
    logger.info("Wrote %s and %s", target, target.parent / NAME)
    if isinstance(source, Path) and video.unreadable:
        total = writer.count + video.unreadable
        raise InputError(f"{source}: {video.unreadable} of {total} frames could not be read; the rest are written")
