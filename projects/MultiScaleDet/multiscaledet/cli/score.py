"""`multiscaledet score`."""

import argparse

from .values import path

SUMMARY = "score detections against a labelled folder"
EXAMPLES = ["multiscaledet score my_folder output/custom/detections.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=path, metavar="DATA")
    parser.add_argument("detections", type=path, metavar="DETECTIONS", help="COCO results JSON, or a VOC devkit folder")
    parser.add_argument("--split", choices=("train", "val", "test"), help="default: the one that the detections are on")
    parser.add_argument(
        "--as-written", action="store_true", help="never read the file in another convention, such as corner boxes"
    )


def run(arguments: argparse.Namespace) -> None:
    from ..evaluation.score import score_detections
    from ..evaluation.summary import format_results

    results = score_detections(arguments.data, arguments.detections, arguments.split, as_written=arguments.as_written)
    print(format_results(results))
