"""`multiscaledet export`."""

import argparse

from .values import path

SUMMARY = "write a detector as one ONNX file, checked against the PyTorch model"
EXAMPLES = ["multiscaledet export --checkpoint output/custom/model_best.pth --output model.onnx"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", type=path, required=True, metavar="FILE")
    parser.add_argument("--output", type=path, required=True, metavar="FILE", help="ending in .onnx")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as test.sizes=[[800,600]]")


def run(arguments: argparse.Namespace) -> None:
    from ..export.onnx_file import export_onnx

    export_onnx(arguments.checkpoint, arguments.output, arguments.overrides)
