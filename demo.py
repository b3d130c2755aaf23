#!/usr/bin/env python
"""Detect objects in images or video: `multiscaledet detect`."""

import sys

from multiscaledet.cli import main

if __name__ == "__main__":
    sys.exit(main(["detect", *sys.argv[1:]]))
