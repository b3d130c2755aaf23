"""Lists the files of a data folder, and finds the image that a label file refers to."""

import os
import re
from functools import cached_property, lru_cache
from pathlib import Path
from posixpath import basename, dirname, splitext

from .images import IMAGE_SUFFIXES
from .paths import PathIndex, fold, name_likeness, spellings, tails, without_image_suffix
from .split_names import split_of

# System folders, and masks that have the same names as the images.
_SKIPPED_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "lost+found", "segmentationclass", "segmentationobject"}
_IMAGE_FOLDERS = ("", "jpegimages", "images", "image", "imgs", "img", "data")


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
        """Forget the other files. Call it before any image is looked up."""
        self.files, self.images = (list(filter(pattern.match, paths)) for paths in (self.files, self.images))

    @cached_property
    def _index(self) -> PathIndex:
        return PathIndex(self.images)

    @cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return {split_of(dirname(path)) for path in self.images}

    def has_image_named(self, label_file: str) -> bool:
        """Whether any image has this file's name, but for the suffix."""
        return bool(self._index.ending_in(fold(without_image_suffix(splitext(basename(label_file))[0]))))

    def find_image_at(self, path: str) -> str | None:
        """The absolute path of the image at just this place, whatever its case and suffix."""
        found = [self.images[position] for position in self._index.ending_in(f"/{fold(without_image_suffix(path))}")]
        return self.absolute(_choose(found, path, path, "")) if found else None

    def find_image(self, written: str, label_file: str, hint: str = "") -> str | None:
        """The absolute path of the image that `label_file` calls `written`, with any suffix or none.

        A path that leads out of the label file's folder is followed if it exists. Any other is matched by its ending.
        `hint` is a second path of the same image, which decides between images of one name.
        """
        if written.startswith(("/", "..")):
            start = "" if label_file.rfind("/") < 1 else dirname(label_file)
            path = os.path.normpath(self.root / start / written.replace("\\", "/"))
            if os.path.isfile(path):  # noqa: PTH113 (a name that is too long is no error here)
                return path
        if not self.images:
            return None
        for spelling in spellings(written):
            key = fold(without_image_suffix(spelling))
            if candidates := self._candidates(key, label_file):
                return self.absolute(_choose(candidates, spelling, label_file, hint))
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


def _choose(candidates: list[str], written: str, label_file: str, hint: str) -> str:
    if len(candidates) == 1:
        return candidates[0]
    label_parts, hint_parts = label_file.split("/"), fold(hint).split("/")

    def likeness(path: str) -> tuple[int, ...]:
        return (
            len(os.path.commonprefix([path.split("/"), label_parts])),  # noqa: RUF071 (compares parts, not letters)
            *name_likeness(path, written),
            basename(dirname(path)) in label_parts[-1],  # instances_train2017.json -> train2017/
            len(os.path.commonprefix([fold(path).split("/")[::-1], hint_parts[::-1]])),  # noqa: RUF071
        )

    second, best = sorted(candidates, key=likeness)[-2:]
    if likeness(second) == likeness(best):
        raise ValueError(f"its image could be {second} or {best}")
    return best
