"""Generated scenes of shapes, from tiny to large, for trying the detector with no data at hand."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from .formats.coco import CocoWriter
from .formats.writer import ImageLabels

_WIDTH, _HEIGHT = 320, 256
_SIDES = (8, 150)  # drawn evenly on a log scale
_CORNERS = {"disc": 40, "triangle": 3, "square": 4, "star": 10}


def _outline(name: str, side: float, rng: Generator) -> np.ndarray:
    """(N, 2) corners, touching x = 0 and y = 0."""
    corners = np.arange(_CORNERS[name])
    angles = rng.uniform(0, 2 * np.pi) + 2 * np.pi * corners / len(corners)
    radii = np.where(corners % 2, 0.45, 1) if name == "star" else 1
    points = side / 2 * np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    return points - points.min(0)


def _draw_scene(rng: Generator) -> tuple[np.ndarray, list[tuple[int, list[float]]]]:
    """An image, and each object's class and x, y, width, height."""
    image = cv2.resize(rng.integers(20, 110, (5, 6, 3), np.uint8), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    for _ in range(6):  # clutter that is not an object
        start, end = rng.integers(0, (_WIDTH, _HEIGHT), (2, 2)).tolist()
        cv2.line(image, start, end, rng.integers(0, 200, 3).tolist(), 1, cv2.LINE_AA)
    taken = np.zeros((_HEIGHT, _WIDTH), bool)
    objects = []
    for side in np.sort(np.exp(rng.uniform(*np.log(_SIDES), size=int(rng.integers(4, 12)))))[::-1]:
        category = int(rng.integers(len(_CORNERS)))
        points = _outline(list(_CORNERS)[category], side, rng)
        extent = points.max(0)
        corner = rng.uniform(0, (_WIDTH, _HEIGHT) - extent)
        (left, top), (right, bottom) = corner.astype(int), np.ceil(corner + extent).astype(int)
        if taken[top:bottom, left:right].any():
            continue
        taken[top:bottom, left:right] = True
        color = rng.permutation([rng.integers(190, 256), *rng.integers(60, 256, 2)]).tolist()
        cv2.fillPoly(image, [((points + corner - 0.5) * 16).round().astype(np.int32)], color, cv2.LINE_AA, shift=4)
        objects.append((category, np.round([*corner, *extent], 2).tolist()))
    return (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8), objects


def write_scenes(root: Path, train_count: int, val_count: int) -> None:
    """A COCO-format data set in `root`, the same every time."""
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    for split, numbers in {"val": range(val_count), "train": range(val_count, val_count + train_count)}.items():
        (root / split).mkdir(exist_ok=True)
        writer = CocoWriter(list(_CORNERS))
        for number in numbers:
            image, objects = _draw_scene(np.random.default_rng(number))
            name = f"scene_{number:04d}.jpg"
            cv2.imencode(".jpg", image)[1].tofile(root / split / name)
            boxes = np.array([[x, y, x + width, y + height] for _, (x, y, width, height) in objects])
            classes = np.array([category for category, _ in objects])
            writer.add(ImageLabels(name, _WIDTH, _HEIGHT, boxes, classes, image_id=number))
        (root / "annotations" / f"instances_{split}.json").write_text(writer.text(), encoding="utf-8")
