"""Which images a YOLO data set's splits hold."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from posixpath import basename, dirname

from ..folder import Folder
from ..labels import Findings, read_lines
from ..paths import is_image, tails
from ..split_names import SPLIT_WORDS, SplitNames, plainest_lists, split_of
from .yolo_names import Description

Splits = dict[str, list[str]]  # split -> the images' absolute paths

# Roboflow writes these for folders that lie beside the YAML file.
_ROBOFLOW_ENTRY = re.compile(r"\.\./(train|valid|test)/images/?")


class SplitFinder:
    """Follows the YAML or .data file, else train.txt and the like, else the names of the folders."""

    def __init__(
        self,
        folder: Folder,
        findings: Findings,
        splits: SplitNames,
        description: Description,
        find_labels: Callable[[str], str | None],
    ) -> None:
        self.folder, self.findings, self.splits, self.find_labels = folder, findings, splits, find_labels
        self.source, self.settings = description.path, description.settings
        self.home = self.base = folder.root / dirname(description.path)

    def find(self) -> Splits:
        stated = self._stated_entries()
        self.base = self._find_base([entry for entries in stated.values() for entry in entries])
        if stated.get("val") and stated["val"] == stated.get("train"):
            del stated["val"]  # Ultralytics insists on a val entry, so people repeat train
        splits = {split: self._stated_split(split, entries) for split, entries in stated.items()} or self._from_lists()
        return splits if any(splits.values()) else self._from_folders()

    def _stated_entries(self) -> dict[str, list[str]]:
        entries: dict[str, list[str]] = {}
        for key, value in self.settings.items():
            if (split := SPLIT_WORDS.get(key.lower())) and value not in ("", "null", "None", "~", []):
                values = value if isinstance(value, list) else [value]
                if all(isinstance(entry, str) for entry in values):
                    entries.setdefault(split, []).extend(entry.replace("\\", "/") for entry in values)
                else:
                    self.findings.refuse(self.source, f"{split} is not a path or a list of paths")
        return entries

    def _find_base(self, entries: list[str]) -> Path:
        """The folder that the YAML file's `path` names, if the data is there. Otherwise the file's own folder."""
        stated = self.settings.get("path")
        if not isinstance(stated, str) or stated in ("", "null", "~"):
            return self.home
        stated = os.path.expanduser(stated.replace("\\", "/"))  # noqa: PTH111 (pathlib's raises for an unknown user)

        def holds_data(place: Path) -> bool:
            inside = (place / one for entry in entries for one in (entry, entry.removeprefix("../")))
            return _exists(place) and (not entries or any(map(_exists, inside)))

        # A relative path starts wherever training was started, or in Ultralytics' "datasets" folder.
        starts = [self.home, *self.home.parents[:2]]
        places = [start / middle / stated for middle in ("", "datasets") for start in starts]
        places += [start / tail for tail in tails(stated) for start in (self.home, self.folder.root)]
        if not entries and tails(stated)[-1:] == [self.home.name]:
            places.insert(1, self.home)
        base = next(filter(holds_data, map(_normal, places)), None)
        if base is None and not holds_data(self.home) and holds_data(Path.cwd() / stated):
            return _normal(Path.cwd() / stated)
        if base is None and tails(stated)[-1:] != [self.home.name]:
            self.findings.mend(self.source, f"path {stated} does not hold the data, so this file's folder was read")
        elif base and entries and holds_data(self.home) and not base.samefile(self.home):
            self.findings.mend(self.source, f"read from {base}, which path names, and not from beside this file")
        return base or self.home

    def _stated_split(self, split: str, entries: list[str]) -> list[str]:
        places = list(map(self._locate, entries))
        if all(places):
            images = [image for place in places if place for image in self._images_at(place)]
            if not images:
                self.findings.mend(self.source, f"{split} split left out, which has no images")
            return images
        base = "" if self.base == self.home else f"{self.base}/"
        named = [path for path in self.folder.images if split_of(dirname(path)) == split]
        named = [path for path in map(self.folder.absolute, named) if path.startswith(base)]
        if named and not any(places):
            self.findings.mend(self.source, f"{split} path not found, so the folders named {split} were read")
        elif split != "train" and not any(places):  # Roboflow lists all three, whichever there are
            self.findings.mend(self.source, f"{split} split left out, whose path was not found")
        else:
            self.findings.refuse(self.source, f"the {split} path {entries[places.index(None)]} is not found")
        return named

    def _locate(self, entry: str) -> Path | None:
        """As it is written. Failing that it comes from another computer, and is found by its longest ending."""
        places = [self.base / os.path.expanduser(entry)]  # noqa: PTH111
        if _ROBOFLOW_ENTRY.fullmatch(entry):
            places.insert(0, self.base / entry[3:])
        has_split_folders = any(split_of(dirname(path)) for path in self.folder.images)
        needs_split = has_split_folders and split_of("/".join(entry.rstrip("/").split("/")[-2:]))
        starts = [self.base] if self.base != self.home else [self.home, self.folder.root]
        endings = [tail for tail in tails(entry) if split_of(tail) or not needs_split]
        places += [start / tail for tail in endings for start in starts]
        if self.base == self.home:  # a description in cfg/ whose paths start above it
            places += [start / entry for start in self.home.parents[:2]]
        return next(filter(_exists, map(_normal, places)), None)

    def _from_lists(self) -> Splits:
        lists = [path for path in self.folder.ending_in(".txt") if split_of(basename(path)) and self._is_list(path)]
        splits: Splits = {}
        for path in plainest_lists(lists):
            images = self._images_at(Path(self.folder.absolute(path)))
            splits.setdefault(self.splits.of(basename(path)), []).extend(images)
        return splits

    def _is_list(self, path: str) -> bool:
        if self.folder.has_image_named(path):
            return False
        with (self.findings if basename(path)[:-4].lower() in SPLIT_WORDS else Findings()).reading(path):
            first = next(filter(None, read_lines(self.folder.absolute(path))), "").strip('"')
            return is_image(first) or bool(first and self.folder.has_image_named(f"{first}.txt"))
        return False

    def _from_folders(self) -> Splits:
        """Images outside the splits' folders, and plots in runs/train, count only if their folder has labels."""
        folder = self.folder if self.base == self.home else Folder(self.base)
        in_splits = {path: None for path in folder.images if split_of(dirname(path)) and "/runs/" not in f"/{path}"}
        loose = [path for path in folder.images if path not in in_splits]
        labelled = {dirname(path) for path in loose if self.find_labels(folder.absolute(path))}
        splits: Splits = {}
        for path in [*in_splits, *loose]:
            if path in in_splits or dirname(path) in labelled:
                splits.setdefault(self.splits.of(dirname(path)), []).append(folder.absolute(path))
            else:
                self.findings.mend(path, "images left out whose folder has no labels")
        return splits

    def _images_at(self, place: Path) -> list[str]:
        """The images in a folder, or in a list."""
        images, source = [], self.folder.relative(str(place))
        with self.findings.reading(source):
            if place.is_dir():
                folder = Folder(place)
                return [folder.absolute(path) for path in folder.images]
            starts = [str(place.parent), str(self.base)]
            if source == str(place):  # outside the folder, so an image of the same name in it is no match
                starts += map(str, place.parents[1:3])
            for line in filter(None, read_lines(str(place))):
                if image := self._listed_image(line.strip('"').replace("\\", "/"), starts, source):
                    images.append(image)
                elif not line.startswith("#"):
                    self.findings.refuse(line, f"listed in {source}, but not found")
        return images

    def _listed_image(self, line: str, starts: list[str], source: str) -> str | None:
        places = (os.path.normpath(os.path.join(start, line)) for start in starts)  # noqa: PTH118
        image = next(filter(os.path.isfile, places), None)
        if image and self.folder.relative(image) == image and self.folder.has_image_named(image):
            self.findings.mend(image, f"images read from where {source} says, and not from this folder")
        return image or self.folder.find_image(line, source)


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (before Python 3.14, pathlib's raises in another user's home)
