"""Which labelled image each image of a detections file stands for, and which split they belong to."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data.paths import PathIndex
from ...data.records import Dataset
from ...errors import InputError
from ..detection_files import ImageKey, id_text, some_of

logger = logging.getLogger(__name__)

ELSEWHERE = -1
_SPLITS = ("val", "test", "train")  # in the order of preference
_Place = tuple[str, int]  # a split and a position in it


class Placement(NamedTuple):
    split: str
    positions: np.ndarray  # for each of the file's images, its position in the split, or ELSEWHERE
    numbering: str = ""  # what image_id means, unless it is the labels' own id


class ImageLookup:
    """Finds the images that `keys` name. `source` is the detections file, for messages."""

    def __init__(self, dataset: Dataset, keys: list[ImageKey], source: Path) -> None:
        self._keys, self._source, self._root = keys, source, dataset.root
        self.splits = [split for split in _SPLITS if split in dataset.splits]
        self._ids = {split: list(map(id_text, records.image_ids)) for split, records in dataset.splits.items()}
        self._files = {split: records.file_names for split, records in dataset.splits.items()}
        self._all = [(split, position) for split, ids in self._ids.items() for position in range(len(ids))]
        self._by_id: dict[str, list[_Place]] = defaultdict(list)
        self._by_number: dict[str, list[_Place]] = defaultdict(list)
        for split, position in self._all:
            image_id = self._ids[split][position]
            self._by_id[image_id].append((split, position))
            self._by_number[_without_zeros(image_id)].append((split, position))
        self._places = [self._find(key) for key in keys]

    @cached_property
    def _paths(self) -> PathIndex:
        return PathIndex([self._files[split][position] for split, position in self._all], str(self._root))

    def _find(self, key: ImageKey) -> list[_Place]:
        text = id_text(key.image_id)
        if not key.file_name and text in self._by_id:
            return self._by_id[text]
        if key.file_name or isinstance(key.image_id, str):  # an id that is text may be a file's name
            return [self._all[index] for index in self._paths.find(key.file_name or text)]
        return self._by_number.get(text, [])  # VOC's ids are numbers with leading zeros

    def as_stated(self, split: str | None) -> Placement:
        """The placement by the labels' own ids and file names, in `split` or else in the one that holds the images."""
        if unknown := [key for key, places in zip(self._keys, self._places, strict=True) if not places]:
            raise InputError(f"{self._source}: {self._root} has no labels for the image {some_of(unknown)}")
        split = split or self._choose_split()
        positions = [self._position(key, places, split) for key, places in zip(self._keys, self._places, strict=True)]
        outside = [key for key, position in zip(self._keys, positions, strict=True) if position == ELSEWHERE]
        if outside:  # detections on a whole folder, named by file, may span splits
            if len(outside) == len(positions) or not all(key.file_name for key in outside):
                raise InputError(f"{self._source}: the image {some_of(outside)} is in another split than {split}")
            logger.warning("Scoring %s; left out %d images of other splits", split, len(outside))
        self._refuse_namesakes(positions)
        return Placement(split, np.array(positions, dtype=np.int64))

    def other_placements(self, split: str) -> Iterator[Placement]:
        """The placements in `split` under each of the other usual ways to number images that covers all the keys."""
        numbers = [_without_zeros(id_text(key.image_id)) for key in self._keys]
        if any(key.file_name for key in self._keys) or not all(number.isdecimal() for number in numbers):
            return
        ids, files = self._ids[split], self._files[split]
        ranks = np.argsort(np.argsort(files))
        numberings: dict[str, list[str] | np.ndarray] = {
            "the id in the labels": ids,
            "the number in the file's name": [Path(file).stem for file in files],
        }
        if all(image_id.isdecimal() for image_id in ids):
            numberings["the labels' id minus 1"] = [str(int(image_id) - 1) for image_id in ids]
            numberings["the labels' id plus 1"] = [str(int(image_id) + 1) for image_id in ids]
        for first in (0, 1):
            numberings[f"the position in the labels, from {first}"] = np.arange(len(ids)) + first
            numberings[f"the position among the sorted file names, from {first}"] = ranks + first
        for numbering, values in numberings.items():
            by_number = {_without_zeros(str(value)): position for position, value in enumerate(values)}
            if len(by_number) == len(ids) and all(number in by_number for number in numbers):
                yield Placement(split, np.array([by_number[number] for number in numbers], np.int64), numbering)

    def _choose_split(self) -> str:
        """The split that holds all the images, or else the first of val, test and train that holds any."""
        counts = {
            split: sum(any(place[0] == split for place in places) for places in self._places) for split in self.splits
        }
        complete = [split for split, count in counts.items() if count == len(self._keys)]
        if self._keys and {"val", "test"} <= set(complete):
            raise InputError(f"{self._source}: val and test both have images with these ids; name the split to score")
        return complete[0] if complete else next(split for split, count in counts.items() if count)

    def _refuse_namesakes(self, positions: list[int]) -> None:
        """Two files, such as a.jpg and a.png, must not be scored as one image."""
        names: dict[int, str] = {}
        for key, position in zip(self._keys, positions, strict=True):
            if key.file_name and position != ELSEWHERE and names.setdefault(position, key.file_name) != key.file_name:
                raise InputError(f"{self._source}: {names[position]!r} and {key} both name the same labelled image")

    def _position(self, key: ImageKey, places: list[_Place], split: str) -> int:
        positions = [position for name, position in places if name == split]
        if len(positions) > 1:
            same_id = [position for position in positions if self._ids[split][position] == id_text(key.image_id)]
            if len(same_id) != 1:
                files = some_of(Path(*Path(self._files[split][position]).parts[-2:]) for position in positions)
                raise InputError(f"{self._source}: the image {key} could be any of {files}; give its path as file_name")
            positions = same_id
        return positions[0] if positions else ELSEWHERE


def _without_zeros(number: str) -> str:
    return number.lstrip("0") or "0"
