"""The files of a data folder, and finding an image from what a label file calls it."""

import os
import re
from functools import cached_property, lru_cache
from pathlib import Path
from posixpath import basename, dirname

from .images import IMAGE_SUFFIXES
from .paths import PathIndex, fold, is_image, name_likeness, spellings, tails, without_image_suffix

__all__ = ["SPLITS", "Folder", "fold", "is_image", "split_of"]

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset", "valminusminival"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# System folders, and masks that have the same names as the images.
_SKIPPED_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "lost+found", "segmentationclass", "segmentationobject"}
_IMAGE_FOLDERS = ("", "jpegimages", "images", "image", "imgs", "img", "data")


@lru_cache(maxsize=4096)
def split_of(path: str) -> str | None:
    """The split that the innermost telling part of a path names: "valid/x.json" and "instances_val2017" are val."""
    for part in reversed(path.split("/")):
        for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", part):
            if split := _SPLIT_WORDS.get(word.lower()):
                return split
    return None


class Folder:
    """One listing of a folder and all below it. Paths are relative to `root`, sorted, with forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = f"{root}/"
        self.files: list[str] = []
        self._list("", frozenset())
        self.files.sort()
        self.images = self.ending_in(*IMAGE_SUFFIXES)

    def _list(self, prefix: str, ancestors: frozenset[Path]) -> None:
        real = (self.root / prefix).resolve()
        if real in ancestors:  # a link back up
            return
        with os.scandir(real) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(".")]
        for entry in visible:
            if entry.is_file():
                self.files.append(prefix + entry.name)
            elif entry.is_dir() and entry.name.lower() not in _SKIPPED_FOLDERS:
                self._list(f"{prefix}{entry.name}/", ancestors | {real})

    def absolute(self, path: str) -> str:
        return self._prefix + path

    def relative(self, path: str) -> str:
        """A path outside the folder stays absolute."""
        return path.removeprefix(self._prefix)

    def ending_in(self, *endings: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(endings)]

    def keep(self, pattern: re.Pattern[str]) -> None:
        """Forget the other files. For use before any image is looked up."""
        self.files, self.images = (list(filter(pattern.match, paths)) for paths in (self.files, self.images))

    @cached_property
    def _index(self) -> PathIndex:
        return PathIndex(self.images)

    @cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return {split_of(dirname(path)) for path in self.images}

    def find_image(self, written: str, label_file: str) -> str | None:
        """The absolute path of the image that `label_file` calls `written`, with any suffix or none."""
        if not self.images:
            return None
        for spelling in spellings(written):
            key = fold(without_image_suffix(spelling))
            if candidates := self._candidates(key, label_file):
                return self.absolute(_choose(candidates, spelling, label_file))
        return None

    def _candidates(self, key: str, label_file: str) -> list[str]:
        split, places = split_of(label_file), _image_places(fold(dirname(label_file)))
        keeps_apart = split and (split in self._splits_with_folders or split_of(dirname(label_file)))
        for tail in tails(key):
            in_place = next(filter(None, (self._index.ending_in(place + tail) for place in places)), None)
            found = [self.images[position] for position in in_place or self._index.ending_in(tail)]
            if keeps_apart and not split_of(dirname(tail)):
                # A missing val/1.jpg is not train/1.jpg.
                own = [path for path in found if split_of(dirname(path)) == split]
                found = own or [path for path in found if split_of(dirname(path)) is None]
            if found:
                return found
        return []


@lru_cache(maxsize=256)
def _image_places(directory: str) -> tuple[str, ...]:
    """Where the images of the labels in `directory` usually are, nearest first, each as "/a/b/"."""
    parts = directory.split("/") if directory else []
    places = [[*parts, name] for name in _IMAGE_FOLDERS]
    for depth in reversed(range(len(parts))):  # Annotations/day1 -> JPEGImages/day1
        places += [[*parts[:depth], name, *parts[depth + 1 :]] for name in _IMAGE_FOLDERS]
    return tuple("/".join(["", *filter(None, place), ""]) for place in places)


def _choose(candidates: list[str], written: str, label_file: str) -> str:
    if len(candidates) == 1:
        return candidates[0]
    label_parts = label_file.split("/")

    def likeness(path: str) -> tuple[int, bool, bool, bool, bool]:
        return (
            len(os.path.commonprefix([path.split("/"), label_parts])),  # noqa: RUF071 (compares parts, not letters)
            *name_likeness(path, written),
            basename(dirname(path)) in label_parts[-1],  # instances_train2017.json -> train2017/
        )

    second, best = sorted(candidates, key=likeness)[-2:]
    if likeness(second) == likeness(best):
        raise ValueError(f"its image could be {second} or {best}")
    return best
