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
from PIL import Image

_ESCAPE = 27


def draw(image: np.ndarray, instances: Instances, class_names: Sequence[str]) -> np.ndarray:
    """BGR in and out. A class keeps its colour from image to image."""
    if not len(instances):
        return image
    classes, scores = instances.pred_classes.tolist(), instances.scores.tolist()
    visualizer = Visualizer(image)
    # It sizes text and lines by the image, which would bury the small objects of a large one.
    typical_side = float(instances.pred_boxes.area().median().sqrt())
    visualizer._default_font_size = min(visualizer._default_font_size, max(typical_side / 6, 12))
    with matplotlib.rc_context({"text.parse_math": False}):  # a class name may hold dollar signs
        drawn = visualizer.overlay_instances(
            boxes=instances.pred_boxes.tensor.numpy(force=True),
            labels=[f"{class_names[index]} {score:.0%}" for index, score in zip(classes, scores, strict=True)],
            assigned_colors=[colorsys.hsv_to_rgb((0.3 + 0.618 * index) % 1, 0.9, 1.0) for index in classes],
        )
        # Matplotlib would resample the picture in floats, at 130 bytes a pixel. So it renders the marks alone.
        drawn.ax.images[0].remove()
        drawn.fig.patch.set_alpha(0)
        rendered, size = drawn.canvas.print_to_buffer()
    marks, picture = Image.frombytes("RGBA", size, rendered, "raw", "BGRA"), Image.fromarray(image)  # both in BGR order
    picture.paste(marks, mask=marks)
    return np.array(picture)


def has_screen() -> bool:
    on_desktop = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    return on_desktop and bool(cv2.currentUIFramework())


def show(image: np.ndarray, milliseconds: int) -> bool:
    """Wait that long, or with 0 for a key. False once Esc is pressed."""
    cv2.imshow("MultiScaleDet", image)
    return cv2.waitKey(milliseconds) != _ESCAPE
