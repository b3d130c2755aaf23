"""Reads COCO results JSON or a folder of VOC devkit text files. What the numbers mean is decided in conventions/."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..errors import InputError

_DEVKIT_PREFIX = re.compile(r"(?:.*?_)?det_[^_]+_")  # as in comp4_det_test_cat.txt


class ImageKey(NamedTuple):
    """How a file names an image."""

    image_id: str | int | float | None
    file_name: str | None

    def __str__(self) -> str:
        return repr(self.file_name or self.image_id)


class Category(NamedTuple):
    """How a file names a class: by name, or else by id."""

    category_id: object
    name: str | None


@dataclass(frozen=True)
class DetectionFile:
    path: Path
    image_keys: list[ImageKey]
    categories: list[Category]
    rows: np.ndarray  # (N, 7): position in image_keys, position in categories, score, the box's numbers as written
    is_devkit: bool = False


def read_detections(path: Path, class_names: Sequence[str]) -> DetectionFile:
    return _read_devkit(path, class_names) if path.is_dir() else _read_coco_results(path)


def some_of(names: Iterable[object]) -> str:
    """The first few names, for a message."""
    texts = [f"{name!s:.80}" for name in names]
    return ", ".join(texts[:5]) + (f" and {len(texts) - 5:,} more" if len(texts) > 5 else "")


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _read_coco_results(path: Path) -> DetectionFile:
    content = _read_bytes(path)
    try:
        entries = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is cut off or is not JSON: {error}") from error
    if not isinstance(entries, list):
        raise InputError(f"{path}: is not a list of detections with image_id, category_id, bbox and score")

    def refuse(index: int, cause: str) -> NoReturn:
        raise InputError(f"{path}: detection {index + 1} {cause}: {json.dumps(entries[index]):.200}")

    images: dict[tuple[Any, Any], int] = {}
    categories: dict[tuple[Any, Any], int] = {}
    values = []
    for index, entry in enumerate(entries):
        try:
            file_name, name, box = entry.get("file_name"), entry.get("category_name"), entry["bbox"]
            image = (entry.get("image_id") if file_name else entry["image_id"], file_name and str(file_name))
            category = (None, str(name)) if name is not None else (entry["category_id"], None)
            if not isinstance(box, list) or len(box) != 4:
                refuse(index, "has a bbox that is not [x, y, width, height]")
            positions = images.setdefault(image, len(images)), categories.setdefault(category, len(categories))
            values.append((*positions, float(entry["score"]), *map(float, box)))
        except KeyError as error:
            refuse(index, f"has no {error.args[0]}")
        except (AttributeError, TypeError, ValueError, OverflowError):
            refuse(index, "is not an object with plain ids and with numbers for bbox and score")
    rows = np.array(values, dtype=np.float64).reshape(-1, 7)
    for index in _not_finite(rows):
        refuse(index, "holds NaN or infinity")
    return DetectionFile(path, [ImageKey(*key) for key in images], [Category(*key) for key in categories], rows)


def id_text(value: object) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read_devkit(folder: Path, class_names: Sequence[str]) -> DetectionFile:
    images: dict[str, int] = {}
    parts = [_read_class_file(path, index, images) for index, path in _class_files(folder, class_names).items()]
    keys = [ImageKey(image_id, None) for image_id in images]
    return DetectionFile(folder, keys, [Category(None, name) for name in class_names], np.vstack(parts), is_devkit=True)


def _class_files(folder: Path, class_names: Sequence[str]) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for path in sorted(folder.glob("[!.]*.[tT][xX][tT]")):
        prefix = _DEVKIT_PREFIX.match(path.stem)
        name = path.stem[prefix.end() :] if prefix and path.stem not in class_names else path.stem
        if name not in class_names:
            raise InputError(f"{path}: the labels have no class {name!r}. They have {some_of(class_names)}")
        if (other := files.setdefault(class_names.index(name), path)) != path:
            raise InputError(f"{folder}: {other.name} and {path.name} are both for the class {name!r}")
    if not files:
        raise InputError(f"{folder}: holds no VOC devkit files, such as comp4_det_test_{class_names[0]}.txt")
    return files


def _read_class_file(path: Path, class_index: int, images: dict[str, int]) -> np.ndarray:
    """The file's rows. Image ids that are new are added to `images`."""
    lines = _read_bytes(path).decode("utf-8-sig", errors="replace").splitlines()

    def refuse(index: int, cause: str) -> NoReturn:
        raise InputError(f"{path}: line {index + 1} {cause}: {lines[index]!r:.200}")

    filled = [index for index, line in enumerate(lines) if line.strip()]
    values: list[float] = []
    for index in filled:
        try:
            image_id, score, x1, y1, x2, y2 = lines[index].strip().rsplit(maxsplit=5)
            image = images.setdefault(image_id, len(images))
            values += image, class_index, float(score), float(x1), float(y1), float(x2), float(y2)
        except ValueError:
            refuse(index, "is not `image score xmin ymin xmax ymax`")
    rows = np.array(values, dtype=np.float64).reshape(-1, 7)
    for index in _not_finite(rows):
        refuse(filled[index], "holds NaN or infinity")
    return rows


def _not_finite(rows: np.ndarray) -> list[int]:
    return np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist()
