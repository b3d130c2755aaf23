"""`multiscaledet detect`."""

import argparse

from ..errors import InputError
from .values import path, probability

SUMMARY = "draw detections on images or video, and write detections.json"
EXAMPLES = [
    "multiscaledet detect --checkpoint output/custom/model_best.pth --input 'photos/*.jpg' --output found",
    "multiscaledet detect --checkpoint output/custom/model_best.pth --input photos/ --tile 640 --labels voc",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", type=path, metavar="FILE", help="a .pth file, or an exported .onnx")
    parser.add_argument("--config-file", metavar="FILE", help="use this config's settings instead of the checkpoint's")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", nargs="+", metavar="GLOB", help="images, folders or patterns")
    source.add_argument("--video-input", type=path, metavar="FILE")
    source.add_argument("--webcam", action="store_true")
    parser.add_argument("--output", type=path, metavar="DIR", help="default: output/detect, and a window if possible")
    parser.add_argument(
        "--confidence-threshold",
        type=probability,
        metavar="SCORE",
        help="default: draw from the score that did best in validation, and write every detection",
    )
    parser.add_argument("--tile", type=int, metavar="SIZE", help="search larger images in tiles of SIZE pixels")
    parser.add_argument(
        "--labels",
        choices=("voc", "yolo"),
        help="in place of drawings, write a data set: copies of the images with labels (default: in output/labelled)",
    )
    parser.add_argument("--opts", nargs="*", default=[], metavar="key=value", help="such as test.flip=true")


def run(arguments: argparse.Namespace) -> None:
    if not (arguments.checkpoint or arguments.config_file):
        raise InputError("name the trained model with --checkpoint FILE")
    if arguments.labels and not arguments.input:
        raise InputError("--labels needs images: give --input")
    if arguments.config_file and arguments.checkpoint and arguments.checkpoint.suffix.lower() == ".onnx":
        raise InputError(f"{arguments.checkpoint}: an exported model holds its settings; leave out --config-file")
    from ..inference.demo import detect_images, detect_video, label_images
    from ..inference.detector import Detector

    if arguments.config_file:
        from ..config import load_config
        from ..engine.commands import trained_checkpoint
        from ..weights.loading import checkpoint_for

        cfg = load_config(arguments.config_file, arguments.opts)
        path = arguments.checkpoint or trained_checkpoint(cfg)
        detector = Detector.with_weights(cfg, checkpoint_for(cfg, path), path)
    else:
        detector = Detector.from_checkpoint(arguments.checkpoint, arguments.opts)
    detector = detector.tiled(arguments.tile)
    if arguments.labels:
        label_images(detector, arguments.input, arguments.output, arguments.confidence_threshold, arguments.labels)
    elif arguments.input:
        detect_images(detector, arguments.input, arguments.output, arguments.confidence_threshold)
    else:
        detect_video(detector, arguments.video_input or 0, arguments.output, arguments.confidence_threshold)
