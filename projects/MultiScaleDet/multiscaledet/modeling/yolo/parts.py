"""Stable names for these parts; see `modeling/parts.py`."""

from collections.abc import Callable
from typing import Any

from .assigners import ShapeOverlap, ShapeRatio
from .detector import YOLO
from .heads import V4Head, V5Head
from .layers import Darknet
from .necks import V4Neck, V5Neck

PARTS: dict[str, Callable[..., Any]] = {
    "darknet": Darknet,
    "shape_overlap": ShapeOverlap,
    "shape_ratio": ShapeRatio,
    "yolo": YOLO,
    "yolov4_head": V4Head,
    "yolov4_neck": V4Neck,
    "yolov5_head": V5Head,
    "yolov5_neck": V5Neck,
}
