"""The records that every label format is read into."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from .intensity import Intensity
from .masks import Masks

Record = dict[str, Any]  # Detectron2's dataset dict
UserId = int | str

_IMAGE_COLUMNS = (
    "encoded_paths",
    "encoded_label_files",
    "encoded_ids",
    "heights",
    "widths",
    "ignore_exif",
    "box_counts",
)
_BOX_COLUMNS = ("boxes", "classes", "iscrowd", "difficult", "areas")


@dataclass(eq=False, repr=False)
class Records(Sequence[Record]):
    """N images with M boxes in all, which read like a list of Detectron2 dicts.

    They are stored as columns, which take a small part of the memory of a Python object for each box, and which
    forked processes share.
    """

    encoded_paths: np.ndarray  # (N,) bytes
    encoded_ids: np.ndarray  # (N,) JSON, which keeps 7 and "7" apart
    heights: np.ndarray  # (N,) 0 where labels without their image state no size
    widths: np.ndarray  # (N,)
    ignore_exif: np.ndarray  # (N,) labelled on the pixels as stored, not on the upright photo
    box_counts: np.ndarray  # (N,)
    boxes: np.ndarray  # (M, 4) float64 x1, y1, x2, y2 from 0, in image order
    classes: np.ndarray  # (M,) index into the class names
    iscrowd: np.ndarray  # (M,) bool
    difficult: np.ndarray  # (M,) bool
    areas: np.ndarray  # (M,) COCO's own where it gives one, else the box's
    masks: Masks | None = None  # if they were asked for
    intensity: Intensity = field(default_factory=Intensity)  # how deep and transparent images become 8 bits
    encoded_label_files: np.ndarray = field(default_factory=lambda: np.zeros(0, "S1"))  # (N,) bytes; b"" for none
    offsets: np.ndarray = field(init=False)  # (N + 1,) image i has boxes offsets[i]:offsets[i + 1]

    def __post_init__(self) -> None:
        self.offsets = np.concatenate([[0], np.cumsum(self.box_counts)]).astype(np.int64)
        if not len(self.encoded_label_files):
            self.encoded_label_files = np.zeros(len(self), "S1")

    @property
    def file_names(self) -> list[str]:
        return [os.fsdecode(path) for path in self.encoded_paths.tolist()]

    @property
    def label_files(self) -> list[str]:
        """The absolute path of the file that holds each image's labels, or "" if there is none."""
        return [os.fsdecode(path) for path in self.encoded_label_files.tolist()]

    @property
    def image_ids(self) -> list[UserId]:
        return json.loads(b"[" + b",".join(self.encoded_ids.tolist()) + b"]")

    @property
    def box_images(self) -> np.ndarray:
        """(M,) the position of each box's image."""
        return np.repeat(np.arange(len(self)), self.box_counts)

    def select(self, indices: Iterable[int] | np.ndarray) -> "Records":
        """The images at these positions, in this order."""
        images = np.fromiter(indices, np.int64)
        counts = self.box_counts[images]
        shifts = self.offsets[:-1][images] - (np.cumsum(counts) - counts)
        boxes = np.repeat(shifts, counts) + np.arange(counts.sum())
        return Records(
            **{name: getattr(self, name)[images] for name in _IMAGE_COLUMNS},
            **{name: getattr(self, name)[boxes] for name in _BOX_COLUMNS},
            masks=self.masks and self.masks.select(boxes),
            intensity=self.intensity,
        )

    def __len__(self) -> int:
        return len(self.box_counts)

    def __add__(self, other: "Records") -> "Records":
        names = _IMAGE_COLUMNS + _BOX_COLUMNS
        return Records(
            **{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names},
            masks=self.masks and other.masks and self.masks + other.masks,
            intensity=self.intensity,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<Records: {len(self)} images, {len(self.boxes)} boxes>"

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> "Records": ...
    def __getitem__(self, index: int | slice) -> "Record | Records":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        from detectron2.structures import BoxMode  # imports torch, which scoring the columns does without

        index = range(len(self))[index]
        rows = slice(self.offsets[index], self.offsets[index + 1])
        columns = (getattr(self, name)[rows].tolist() for name in _BOX_COLUMNS)
        return {
            "file_name": os.fsdecode(self.encoded_paths[index]),
            "image_id": json.loads(self.encoded_ids[index]),
            "height": int(self.heights[index]),
            "width": int(self.widths[index]),
            "ignore_exif": bool(self.ignore_exif[index]),
            **({} if self.intensity == Intensity() else {"intensity": self.intensity}),
            "annotations": [
                {
                    "bbox": box,
                    "bbox_mode": BoxMode.XYXY_ABS,
                    "category_id": category,
                    "iscrowd": int(iscrowd),
                    "difficult": int(difficult),
                    "area": area,
                }
                for box, category, iscrowd, difficult, area in zip(*columns, strict=True)
            ],
        }


@dataclass(frozen=True)
class Dataset:
    """What `load_dataset` returns: the class names, and the records of each split.

    >>> dataset = load_dataset("my_folder")
    >>> dataset.splits["train"][0]["annotations"][0]["bbox"]
    [10.0, 8.0, 30.0, 28.0]
    """

    root: Path
    format: str  # "voc", "coco", "yolo", "labelme" or "cvat"
    class_names: list[str]
    category_ids: list[UserId]  # the user's id of each class; the class index where the format has none
    splits: dict[str, Records]  # among "train", "val" and "test"; disjoint and not empty
    mended: dict[str, list[str]] = field(default_factory=dict)  # each kind of repair or guess -> its files
    is_official_coco: bool = False
    split_category_ids: dict[str, list[UserId]] = field(default_factory=dict)

    def category_ids_of(self, split: str) -> list[UserId]:
        """The ids of the classes in this split's own label file: COCO files may each number them differently."""
        return self.split_category_ids.get(split, self.category_ids)

    @property
    def intensity(self) -> Intensity:
        """How the data set's deep, float and transparent images become 8 bits. Its records carry it along."""
        return next((part.intensity for part in self.splits.values()), Intensity())

    def with_intensity(self, intensity: Intensity) -> "Dataset":
        """The same data, read with another mapping, such as the one that a checkpoint was trained with."""
        return replace(self, splits={name: replace(part, intensity=intensity) for name, part in self.splits.items()})

    @property
    def notes(self) -> list[str]:
        """A line for each kind of repair or guess, with its count and its first few files."""
        return [describe(kind, files) for kind, files in self.mended.items()]


def describe(kind: str, files: list[str], shown: int = 5) -> str:
    distinct = list(dict.fromkeys(files))
    more = f" and {len(distinct) - shown:,} more" if len(distinct) > shown else ""
    return f"{kind} ({len(files):,}): {', '.join(distinct[:shown])}{more}"
