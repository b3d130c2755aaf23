"""`multiscaledet detect`."""

import argparse
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .values import path, probability

if TYPE_CHECKING:
    from ..inference.detector import Detector

logger = logging.getLogger(__name__)

SUMMARY = "draw detections on images or video, and write detections.json"
EXAMPLES = [
    "multiscaledet detect --pretrained coco --input photo.jpg --output found",
    "multiscaledet detect --checkpoint output/custom/model_best.pth --input 'photos/*.jpg' --output found",
    "multiscaledet detect --checkpoint output/custom/model_best.pth --video-input video.mp4 --output found",
    "multiscaledet detect --pretrained coco --classes person 'traffic light' --input photos/ --labels yolo",
]


def class_threshold(text: str) -> tuple[str, float]:
    name, separator, score = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text} is not NAME=SCORE")
    return name, probability(score)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--checkpoint", type=path, metavar="FILE", help="a .pth file, or an exported .onnx or .xml")
    model.add_argument("--pretrained", choices=("coco",), help="a ready-made model, with COCO's 80 classes")
    parser.add_argument("--config-file", metavar="FILE", help="use this config's settings instead of the checkpoint's")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", nargs="+", metavar="GLOB", help="images, folders or patterns")
    source.add_argument("--video-input", type=path, metavar="FILE")
    source.add_argument("--webcam", action="store_true")
    parser.add_argument("--output", type=path, metavar="DIR", help="default: output/detect, and a window if possible")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="detect these classes only")
    parser.add_argument(
        "--confidence-threshold",
        type=probability,
        metavar="SCORE",
        help="default: draw each class from the score that did best in validation, and write every detection",
    )
    parser.add_argument(
        "--class-thresholds",
        nargs="+",
        type=class_threshold,
        default=[],
        metavar="NAME=SCORE",
        help="thresholds for single classes, such as cat=0.3",
    )
    parser.add_argument("--tile", type=int, metavar="SIZE", help="search larger images in tiles of SIZE pixels")
    parser.add_argument(
        "--labels",
        choices=("voc", "yolo", "coco"),
        help="in place of drawings, write a data set: copies of the images with labels (default: in output/labelled)",
    )
    parser.add_argument("--opts", nargs="*", default=[], metavar="key=value", help="such as test.flip=true")


def run(arguments: argparse.Namespace) -> None:
    if not (arguments.checkpoint or arguments.pretrained or arguments.config_file):
        raise InputError("name a trained model with --checkpoint FILE, or try --pretrained coco")
    if arguments.labels and not arguments.input:
        raise InputError("--labels needs images: give --input")
    from ..inference import demo

    detector = _load(arguments).only(arguments.classes).tiled(arguments.tile)
    thresholds = demo.Thresholds(arguments.confidence_threshold, dict(arguments.class_thresholds))
    detector.thresholds(thresholds.by_class)  # refuses an unknown name before anything is written
    with _exiting_cleanly_on_signals():
        if arguments.labels:
            demo.label_images(detector, arguments.input, arguments.output, thresholds, arguments.labels)
        elif arguments.input:
            demo.detect_images(detector, arguments.input, arguments.output, thresholds)
        else:
            demo.detect_video(detector, arguments.video_input or 0, arguments.output, thresholds)


def _load(arguments: argparse.Namespace) -> "Detector":
    from ..config import load_config
    from ..inference.detector import Detector
    from ..inference.exported import is_exported
    from ..weights.files import local_file
    from ..weights.initial import PRETRAINED
    from ..weights.loading import checkpoint_for

    if not arguments.config_file:
        if arguments.pretrained:
            return Detector.from_pretrained(arguments.pretrained, arguments.opts)
        return Detector.from_checkpoint(arguments.checkpoint, arguments.opts)
    if arguments.pretrained or (arguments.checkpoint and is_exported(arguments.checkpoint)):
        model = arguments.checkpoint or "--pretrained"
        raise InputError(f"{model}: a pretrained or exported model holds its settings; leave out --config-file")
    cfg = load_config(arguments.config_file, arguments.opts)
    if not (file := arguments.checkpoint):
        if cfg.train.init_checkpoint not in ("", PRETRAINED):
            file = local_file(cfg.train.init_checkpoint)
            logger.info("Using %s, which train.init_checkpoint names. --checkpoint FILE chooses another.", file)
        else:
            file = _final_checkpoint(Path(cfg.train.output_dir).expanduser())
    return Detector.with_weights(cfg, checkpoint_for(cfg, file), file)


def _final_checkpoint(run_folder: Path) -> Path:
    final, best = run_folder / "model_final.pth", run_folder / "model_best.pth"
    advice = f"--checkpoint {best} uses the one that did best in validation." if best.is_file() else ""
    if not final.is_file():
        raise InputError(f"no trained checkpoint: {final} does not exist; name one with --checkpoint FILE. {advice}")
    logger.warning("No --checkpoint was given, so this uses %s, the end of the config's run. %s", final, advice)
    return final


@contextmanager
def _exiting_cleanly_on_signals() -> Iterator[None]:
    """Let SIGTERM and a closed terminal unwind the stack as Ctrl-C does, so that the open files are completed."""

    def leave(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # `timeout` and some schedulers send it twice
        raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if in_main_thread and hasattr(signal, name)]
    unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
