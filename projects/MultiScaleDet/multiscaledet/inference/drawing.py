"""Drawing detections with Detectron2's Visualizer, and showing them where there is a screen."""

import colorsys
import os
import sys
from collections.abc import Sequence

import cv2
import matplotlib
import numpy as np
from detectron2.structures import Instances
from detectron2.utils.visualizer import Visualizer

_ESCAPE = 27


def draw(image: np.ndarray, instances: Instances, class_names: Sequence[str]) -> np.ndarray:
    """BGR in and out. A class keeps its colour from image to image."""
    if not len(instances):
        return image
    classes, scores = instances.pred_classes.tolist(), instances.scores.tolist()
    with matplotlib.rc_context({"text.parse_math": False}):  # a class name may hold dollar signs
        drawn = Visualizer(image[..., ::-1]).overlay_instances(
            boxes=instances.pred_boxes.tensor.numpy(force=True),
            labels=[f"{class_names[index]} {score:.0%}" for index, score in zip(classes, scores, strict=True)],
            assigned_colors=[colorsys.hsv_to_rgb((0.3 + 0.618 * index) % 1, 0.9, 1.0) for index in classes],
        )
        return cv2.cvtColor(drawn.get_image(), cv2.COLOR_RGB2BGR)


def has_screen() -> bool:
    on_desktop = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    return on_desktop and bool(cv2.currentUIFramework())


def show(image: np.ndarray, milliseconds: int) -> bool:
    """Wait that long, or with 0 for a key. False once Esc is pressed."""
    cv2.imshow("MultiScaleDet", image)
    return cv2.waitKey(milliseconds) != _ESCAPE
