#!/usr/bin/env python
"""Detect objects in images or video: `multiscaledet detect`."""

import sys
from pathlib import Path

# A checkout runs as it is, with nothing installed.
sys.path.insert(0, str(Path(__file__).resolve().parent / "projects/MultiScaleDet"))

from multiscaledet.cli import main

if __name__ == "__main__":
    sys.exit(main(["detect", *sys.argv[1:]]))
