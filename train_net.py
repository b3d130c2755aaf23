#!/usr/bin/env python
"""Train or evaluate a detector: `multiscaledet train`."""

import sys
from pathlib import Path

# A checkout runs as it is, with nothing installed.
sys.path.insert(0, str(Path(__file__).resolve().parent / "projects/MultiScaleDet"))

from multiscaledet.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
