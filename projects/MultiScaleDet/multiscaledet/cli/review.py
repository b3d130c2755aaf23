"""`multiscaledet review`."""

import argparse

from .values import path

SUMMARY = "find the labels that are most likely wrong, and show them on one page"
EXAMPLES = [
    "multiscaledet review my_folder --checkpoint output/custom/model_best.pth --output output/review",
    "multiscaledet review my_folder --checkpoint output/custom/model_best.pth --output output/review --split all",
]


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=path, metavar="DATA")
    parser.add_argument("--checkpoint", type=path, required=True, metavar="FILE", help="a model with these classes")
    parser.add_argument("--output", type=path, required=True, metavar="DIR", help="for review.html and review.json")
    parser.add_argument(
        "--split", choices=("train", "val", "test", "all"), help="default: val, or all if there is none"
    )
    parser.add_argument("--show", type=_count, default=200, metavar="N", help="entries on the page (default: 200)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def run(arguments: argparse.Namespace) -> None:
    from ..evaluation.review.labels import review_labels
    from ..inference.detector import Detector

    detector = Detector.from_checkpoint(arguments.checkpoint, device=arguments.device)
    entries = review_labels(arguments.data, detector, arguments.output, arguments.split, shown=arguments.show)
    print(f"Wrote review.html and review.json to {arguments.output}: {len(entries):,} entries, most suspect first.")
