"""Renders the HTML pages. Each is one file with its pictures inside and no scripts, and every name in it is escaped."""

import base64
from pathlib import Path

import cv2
import jinja2
import numpy as np

from ..data.images import read_image
from ..data.records import Record
from ..errors import InputError
from . import charts
from .summary import format_metric

# BGR. report.css has the same colours for the legends.
LABEL_COLOUR, DETECTION_COLOUR, CORRECT_COLOUR = (0, 196, 255), (96, 56, 255), (240, 211, 41)


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(metric=format_metric, WIDTH=charts.WIDTH, HEIGHT=charts.HEIGHT)
    return environment.get_template(template).render(values)


def pixels_or_grey(record: Record) -> np.ndarray:
    """The image, or a grey one of its size if it cannot be read, so that its boxes can still be shown."""
    try:
        return read_image(record)
    except InputError:
        return np.full((max(record["height"], 1), max(record["width"], 1), 3), 128, np.uint8)


def resized(pixels: np.ndarray, scale: float) -> np.ndarray:
    size = [max(round(side * scale), 1) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def data_url(pixels: np.ndarray) -> str:
    """A BGR image as the `src` of an <img>."""
    options = [cv2.IMWRITE_JPEG_QUALITY, 75, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return f"data:image/jpeg;base64,{base64.b64encode(cv2.imencode('.jpg', pixels, options)[1].tobytes()).decode()}"
