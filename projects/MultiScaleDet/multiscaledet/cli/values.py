"""Types of command-line values."""

import argparse
from pathlib import Path


def path(text: str) -> Path:
    return Path(text).expanduser()


def probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return float(text)
