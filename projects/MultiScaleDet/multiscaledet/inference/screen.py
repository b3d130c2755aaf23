"""Showing drawings in a window, where there is a screen."""

import os
import sys

import cv2
import numpy as np

_ESCAPE = 27


def has_screen() -> bool:
    on_desktop = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    return on_desktop and bool(cv2.currentUIFramework())


def show(image: np.ndarray, milliseconds: int) -> bool:
    """Show a BGR image for that long, or with 0 until a key is pressed. The result is False if the key was Esc."""
    cv2.imshow("MultiScaleDet", image)
    return cv2.waitKey(milliseconds) != _ESCAPE
