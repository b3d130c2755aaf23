"""Finds the images that a detections file names, and the split that they belong to."""

import logging
from collections import defaultdict
from pathlib import Path, PureWindowsPath

import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError
from .detection_files import ImageKey, id_text, some_of

logger = logging.getLogger(__name__)

ELSEWHERE = -1
_Place = tuple[str, int]  # a split and a position in it


class ImageLookup:
    """`source` is the detections file, for messages."""

    def __init__(self, dataset: Dataset, keys: list[ImageKey], source: Path) -> None:
        self._keys, self._source = keys, source
        self._splits = [split for split in ("val", "test", "train") if split in dataset.splits]
        self._ids = {split: list(map(id_text, records.image_ids)) for split, records in dataset.splits.items()}
        self._files = {split: records.file_names for split, records in dataset.splits.items()}
        self._by_id: dict[str, list[_Place]] = defaultdict(list)
        self._by_number: dict[str, list[_Place]] = defaultdict(list)
        self._by_stem: dict[str, list[_Place]] = defaultdict(list)
        for split, ids in self._ids.items():
            for position, (image_id, file_name) in enumerate(zip(ids, self._files[split], strict=True)):
                self._by_id[image_id].append((split, position))
                self._by_number[image_id.lstrip("0") or "0"].append((split, position))
                self._by_stem[_stem(file_name)].append((split, position))
        self._places = [self._find(key) for key in keys]
        if unknown := [key for key, places in zip(keys, self._places, strict=True) if not places]:
            raise InputError(f"{source}: {dataset.root} has no labels for the image {some_of(unknown)}")

    def _find(self, key: ImageKey) -> list[_Place]:
        if key.file_name:
            # Of the files with this stem, those whose paths end most like this one: folders get moved and copied.
            places = self._by_stem.get(_stem(key.file_name), [])
            if len(places) < 2:
                return places
            likeness = [_common_tail(key.file_name, self._files[split][position]) for split, position in places]
            best = max(likeness)
            return [place for place, alike in zip(places, likeness, strict=True) if alike == best]
        # Text may also be a file's stem, and a number an id that is written with leading zeros, as VOC's are.
        text, other = id_text(key.image_id), self._by_stem if isinstance(key.image_id, str) else self._by_number
        return self._by_id.get(text) or other.get(text, [])

    def count_in(self, split: str) -> int:
        return sum(any(place[0] == split for place in places) for places in self._places)

    def choose_split(self) -> str:
        """The split that holds all the images, else the first of val, test and train that holds any."""
        counts = {split: self.count_in(split) for split in self._splits}
        complete = [split for split, count in counts.items() if count == len(self._keys)]
        if self._keys and {"val", "test"} <= set(complete):
            raise InputError(f"{self._source}: val and test both have images with these ids; name the split to score")
        return complete[0] if complete else next(split for split, count in counts.items() if count)

    def positions_in(self, split: str) -> np.ndarray:
        """Each key's position in the split. Only a folder's detections, named by file, may also be ELSEWHERE."""
        positions = [self._position(key, places, split) for key, places in zip(self._keys, self._places, strict=True)]
        outside = [key for key, position in zip(self._keys, positions, strict=True) if position == ELSEWHERE]
        if outside:
            if len(outside) == len(positions) or not all(key.file_name for key in outside):
                raise InputError(f"{self._source}: the image {some_of(outside)} is in another split than {split}")
            logger.warning("Scoring %s; left out %d images of other splits", split, len(outside))
        self._refuse_namesakes(positions)
        return np.array(positions, dtype=np.int64)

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


def _stem(file_name: str) -> str:
    """Also of a Windows path, and several times quicker than pathlib."""
    return file_name.replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0]


def _common_tail(first: str, second: str) -> int:
    """How many parts two paths share at their ends."""
    pairs = list(zip(PureWindowsPath(first).parts[::-1], PureWindowsPath(second).parts[::-1], strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != other), len(pairs))
