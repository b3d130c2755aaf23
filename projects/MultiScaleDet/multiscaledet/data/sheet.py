"""A contact sheet of images with their boxes."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from .drawing import class_colour, draw_boxes

_TILE = 400
_GAP = 6
_COLUMNS = 4
_MOST_NAMED = 40  # more names than this would hide the picture


def draw_sheet(samples: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], class_names: list[str]) -> Image.Image:
    """Each sample is a BGR image, its (N, 4) boxes and their (N,) classes."""
    step = _TILE + _GAP
    sheet = Image.new("RGB", (_COLUMNS * step + _GAP, math.ceil(len(samples) / _COLUMNS) * step + _GAP), "#202020")
    for index, (pixels, boxes, classes) in enumerate(samples):
        scale = _TILE / max(pixels.shape[:2])
        height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
        colours = [class_colour(label) for label in classes.tolist()]
        labels = [class_names[label] for label in classes.tolist()] if len(boxes) <= _MOST_NAMED else None
        resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
        tile = draw_boxes(resized, np.asarray(boxes) * scale, colours, labels)
        row, column = divmod(index, _COLUMNS)
        corner = _GAP + column * step + (_TILE - width) // 2, _GAP + row * step + (_TILE - height) // 2
        sheet.paste(Image.fromarray(tile[..., ::-1]), corner)
    return sheet
