"""Generated photos, their copies and video clips, in a YOLO folder that knows where each file came from."""

import itertools
import json
from pathlib import Path

import cv2
import numpy as np


def photo(seed, size=(160, 128)):
    coarse = np.random.default_rng(seed + 100).integers(0, 200, (9, 11, 3), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def with_squares(background, seed, count=2, side=24):
    image, rng = background.copy(), np.random.default_rng(seed)
    for _ in range(count):
        y, x = rng.integers(np.subtract(image.shape[:2], side))
        image[y : y + side, x : x + side] = 255
    return image


def frame(clip, number, speed=1):
    image = photo(clip)
    image[40:70, 10 + speed * number : 40 + speed * number] = 255
    return image


EDITS = {
    "the same": lambda image: image,
    "resized": lambda image: cv2.resize(image, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA),
    "stretched": lambda image: cv2.resize(image, (200, 200)),
    "re-encoded": lambda image: cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], 1),
    "mirrored": lambda image: cv2.flip(image, 1),
    "turned": lambda image: cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE),
    "brightened": lambda image: cv2.convertScaleAbs(image, alpha=1.1, beta=15),
    "grey": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
    "captioned": lambda image: cv2.putText(image.copy(), "2026", (5, 120), 0, 0.35, (255, 255, 255)),
    "cropped": lambda image: image[6:-6, 8:-8],
}


class Album:
    def __init__(self, root):
        self.root, self.origins, self._numbers = Path(root), {}, itertools.count()
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / "data.yaml").write_text(json.dumps({"names": ["a", "b"]}), encoding="utf-8")

    def add(self, image, origin, split="train", suffix=".jpg"):
        path = self._new_path(split, suffix)
        cv2.imwrite(str(path), image)
        self.origins[str(path)] = origin
        self.label(path, next(self._numbers))
        return str(path)

    def label(self, path, seed):
        row = f"{seed % 2} {0.3 + seed % 397 / 1000} 0.5 0.4 0.4\n"
        self._labels(path).write_text(row, encoding="utf-8")

    def move(self, path, split):
        """Under a new name."""
        target = Path(path).rename(self._new_path(split, Path(path).suffix))
        self._labels(path).rename(self._labels(target))
        self.origins[str(target)] = self.origins.pop(path)

    def remove(self, path):
        Path(path).unlink()
        self._labels(path).unlink()
        del self.origins[path]

    def origins_of(self, records):
        return {self.origins[file] for file in records.file_names}

    def _new_path(self, split, suffix):
        for kind in ("images", "labels"):
            (self.root / kind / split).mkdir(parents=True, exist_ok=True)
        return self.root / "images" / split / f"{next(self._numbers) * 7919 % 100003}{suffix}"

    def _labels(self, path):
        return self.root / "labels" / Path(path).parent.name / f"{Path(path).stem}.txt"
