#!/usr/bin/env python
"""Train or evaluate a detector: `multiscaledet train`."""

import sys

from multiscaledet.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
