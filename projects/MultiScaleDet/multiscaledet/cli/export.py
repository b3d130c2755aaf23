"""`multiscaledet export`."""

import argparse

from .values import path

SUMMARY = "write a detector as an ONNX or OpenVINO file, checked against the PyTorch model"
EXAMPLES = [
    "multiscaledet export --checkpoint output/custom/model_best.pth --output model.onnx",
    "multiscaledet export --checkpoint output/custom/model_best.pth --output static.onnx --size 640 480 --batch 4",
    "multiscaledet export --checkpoint output/custom/model_best.pth --output model.xml --int8 my_folder",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--checkpoint", type=path, required=True, metavar="FILE")
    add("--output", type=path, required=True, metavar="FILE", help="ending in .onnx, or in .xml for OpenVINO")
    add("--size", type=int, nargs=2, metavar=("W", "H"), help="write a static graph for images of this size")
    add("--batch", type=int, metavar="N", help="write a static graph for this many images at a time")
    add("--int8", type=path, metavar="DATA", help="quantize on this folder's training images, and score on its val")
    add("overrides", nargs="*", metavar="key=value", help="such as test.sizes=[[800,600]]")


def run(arguments: argparse.Namespace) -> None:
    from ..export.exporting import export_model

    options = {"size": arguments.size, "batch": arguments.batch, "int8": arguments.int8}
    exported = export_model(arguments.checkpoint, arguments.output, arguments.overrides, **options)
    for label, scores in (("before (PyTorch, float32)", exported.before), ("after (INT8)", exported.after)):
        if scores:
            print(f"val {label}: AP {scores['AP']:.2f}, AP50 {scores['AP50']:.2f}")
