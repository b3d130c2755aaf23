"""`multiscaledet table`."""

import argparse

from .values import path

SUMMARY = "train and score every config in a folder, beside the paper's figures"
EXAMPLES = ["multiscaledet table configs/mfsmnet/table1 --seeds 3 data.root=my_folder"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=path, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="runs of each row")
    parser.add_argument("--rows", metavar="NAME,...", help="default: all")
    parser.add_argument("--baseline", metavar="NAME", help="the row to compare with; default: that of paper.yaml")
    parser.add_argument("--output", type=path, metavar="DIR", help="default: train.output_dir, or a folder in output/")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="applied to every row")


def run(arguments: argparse.Namespace) -> None:
    from ..tables.table import run_table

    options = arguments.seeds, arguments.rows, arguments.output, arguments.baseline
    print(run_table(arguments.folder, arguments.overrides, *options))
