"""What the writers of all formats share. They make text; the caller copies the images and writes the files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from ..records import UserId


class ImageLabels(NamedTuple):
    """The boxes of one image, to be written."""

    file_name: str  # within the format's image folder, with forward slashes
    width: int
    height: int
    boxes: np.ndarray  # (N, 4) x1, y1, x2, y2 in pixels from 0
    classes: np.ndarray  # (N,) index into the class names
    image_id: UserId | None = None  # COCO only; by default the images count from 1
    fields: Sequence[Mapping[str, object]] = ()  # COCO only: more keys for each annotation, such as iscrowd


class Writer(ABC):
    """Call `add` for each image, then `finish`. Both return {path within the data set: text to save as UTF-8}."""

    image_folder: ClassVar[str]  # where each image's copy belongs, under its `file_name`

    def __init__(self, class_names: Sequence[str]) -> None:
        self.class_names = list(class_names)
        self.file_names: list[str] = []

    @abstractmethod
    def add(self, image: ImageLabels) -> dict[str, str]:
        """The image's own label file, where the format has one."""

    @abstractmethod
    def finish(self) -> dict[str, str]:
        """The files that describe all the images added so far, such as the class and image lists."""


def lines(entries: Iterable[str]) -> str:
    """One entry a line, even if it holds a line break."""
    return "".join(f"{' '.join(entry.splitlines())}\n" for entry in entries)
