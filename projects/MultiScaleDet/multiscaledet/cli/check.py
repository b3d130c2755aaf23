"""`multiscaledet check`."""

import argparse
from pathlib import Path

from .values import path

SUMMARY = "describe a labelled folder and list its problems"
EXAMPLES = ["multiscaledet check my_folder"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=path, metavar="DATA")
    parser.add_argument(
        "--output", type=path, default=Path("output/check"), metavar="DIR", help="default: output/check"
    )


def run(arguments: argparse.Namespace) -> None:
    from ..data.check import check_dataset

    print(check_dataset(arguments.data, arguments.output))
