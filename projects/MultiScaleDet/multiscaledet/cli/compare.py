"""`multiscaledet compare`."""

import argparse

from .values import path

SUMMARY = "compare finished runs on one data set, with a 95 percent interval for each difference"
EXAMPLES = ["multiscaledet compare output/plain output/tiles --output output/compared"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=path, nargs="+", metavar="RUN", help="run folders; the first is the baseline")
    parser.add_argument("--output", type=path, required=True, metavar="DIR", help="for compare.html and compare.json")
    parser.add_argument("--data", type=path, metavar="DATA", help="default: the labelled folder that the runs name")


def run(arguments: argparse.Namespace) -> None:
    from ..tables.compare import compare_runs, format_comparison

    print(format_comparison(compare_runs(arguments.runs, arguments.output, arguments.data)))
    print(f"\nWrote compare.html and compare.json to {arguments.output}")
