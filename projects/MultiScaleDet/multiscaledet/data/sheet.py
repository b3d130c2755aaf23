"""A contact sheet of images with their boxes."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

_CELL = 400
_GAP = 6
_COLUMNS = 4
_MOST_NAMED = 40  # more names than this would hide the picture


def draw_sheet(samples: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], class_names: list[str]) -> Image.Image:
    """Each sample is a BGR image, its (N, 4) boxes and their (N,) classes."""
    step, font = _CELL + _GAP, ImageFont.load_default(14)
    sheet = Image.new("RGB", (_COLUMNS * step + _GAP, math.ceil(len(samples) / _COLUMNS) * step + _GAP), "#202020")
    for index, (pixels, boxes, classes) in enumerate(samples):
        cell = ImageOps.contain(Image.fromarray(np.ascontiguousarray(pixels[:, :, ::-1])), (_CELL, _CELL))
        pen = ImageDraw.Draw(cell)
        scaled = np.asarray(boxes) * cell.width / pixels.shape[1]
        for box, label in zip(scaled.tolist(), classes.tolist(), strict=True):
            colour = ImageColor.getrgb(f"hsv({label * 137 % 360},80%,100%)")
            pen.rectangle(box, outline=colour, width=2)
            if len(boxes) <= _MOST_NAMED:
                pen.text(
                    (box[0] + 3, box[1] + 1), class_names[label], colour, font, stroke_width=1, stroke_fill="black"
                )
        row, column = divmod(index, _COLUMNS)
        sheet.paste(
            cell, (_GAP + column * step + (_CELL - cell.width) // 2, _GAP + row * step + (_CELL - cell.height) // 2)
        )
    return sheet
