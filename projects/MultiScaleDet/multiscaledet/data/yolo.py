"""YOLO: one text file an image, with class names from a YAML file (Ultralytics) or a list (darknet, LabelImg)."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname, join, splitext
from typing import Any

import yaml

from multiscaledet.data.folder import SPLITS, Folder, fold, split_of, tails
from multiscaledet.data.labels import Box, Findings, LabelledImage, read_label_bytes, read_lines, to_number

_NAME_LISTS = ("classes.txt", "class_names.txt", "labels.txt", ".names", ".labels")
_IMAGE_FOLDER = re.compile(r"(.*/)(?:jpeg)?images/")
_NOT_LABELS = re.compile(r"classes|class_names|labels|readme.*|license|train|val|valid|test")


@dataclass
class YoloReader:
    folder: Folder
    findings: Findings
    description: str  # the YAML file or the list of names
    settings: dict[str, Any] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)

    def read(self) -> Iterator[LabelledImage]:
        """Boxes are fractions of the image's size."""
        with self.findings.reading(self.description):
            self._read_description()
            used: set[str | None] = set()
            for split, images in self._find_splits().items():
                labels = [self._find_labels(image) for image in images]
                used.update(labels)
                if images and not any(labels):
                    if split == "test":
                        self.findings.mend(self.description, "test splits left out that have no labels")
                    else:
                        self.findings.refuse(self._shown(images[0]), f"no image of the {split} split has a label file")
                    continue
                for image, label in zip(images, labels, strict=True):
                    source = self._shown(label or image)
                    if label is None:
                        self.findings.mend(source, "images without a label file, taken as background")
                    with self.findings.reading(source):
                        boxes = self._read_boxes(label) if label else []
                        yield LabelledImage(split, source, image, True, splitext(basename(image))[0], (0, 0), boxes)
            self._report_unused(used)

    def _shown(self, path: str) -> str:
        return path.removeprefix(self.folder.absolute(""))

    def _read_description(self) -> None:
        path = self.folder.absolute(self.description)
        if self.description.lower().endswith(_NAME_LISTS):
            self.class_names = list(filter(None, read_lines(path)))
            return
        self.settings = _read_yaml(path)
        names = self.settings.get("names") or [str(n) for n in range(int(to_number(self.settings.get("nc"), "nc")))]
        if isinstance(names, dict):
            by_index = {int(to_number(key, "a key of names")): name for key, name in names.items()}
            if not 0 <= min(by_index) <= max(by_index) < 100_000:
                raise ValueError("the keys of names are not class numbers")
            names = [by_index.get(index, str(index)) for index in range(max(by_index) + 1)]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("names is not a list of class names")
        self.class_names = [name.strip() for name in names]

    def _find_splits(self) -> dict[str, list[str]]:
        """Split -> absolute image paths: from the YAML file, else from train.txt and the like, else by folder."""
        by_folder: dict[str, list[str]] = {}
        for path in self.folder.images:
            by_folder.setdefault(split_of(dirname(path)) or "", []).append(self.folder.absolute(path))
        stated: dict[str, list[str]] = {}
        for key, value in self.settings.items():
            if key.lower() in ("valid", "validation", *SPLITS) and value not in ("", "null", "~"):
                stated[split_of(key) or key] = list(map(str, value)) if isinstance(value, list) else [str(value)]
        if not stated:
            for path in self.folder.ending_in(".txt"):
                if re.fullmatch(r"(train|val|valid|validation|test)\.txt", basename(path).lower()):
                    stated.setdefault(split_of(path) or "train", []).append(self.folder.absolute(path))
        if not stated:
            # Loose images beside split folders, such as a training plot, count only if their folder has labels.
            loose = by_folder.pop("", [])
            labelled = {dirname(image) for image in loose if self._find_labels(image)}
            by_folder.setdefault("train", []).extend(image for image in loose if dirname(image) in labelled)
            return by_folder
        splits = {}
        for split, entries in stated.items():
            places = [self._locate(entry) for entry in entries]
            if all(places):
                splits[split] = [image for place in places if place for image in self._images_at(place)]
            elif split in by_folder and not any(places):
                splits[split] = by_folder[split]
                self.findings.mend(self.description, f"{split} path not found, so the folders named {split} were read")
            elif split != "train" and not any(places):  # Roboflow lists all three, whichever there are
                self.findings.mend(self.description, f"{split} split left out, whose path was not found")
            else:
                self.findings.refuse(self.description, f"the {split} path {entries[places.index(None)]} is not found")
        return splits

    def _locate(self, entry: str) -> Path | None:
        """A folder or list that the YAML file names. One in this data set wins over an older copy elsewhere."""
        home = self.folder.root / dirname(self.description)
        written = join(str(self.settings.get("path", "")).replace("\\", "/"), entry.replace("\\", "/"))
        split = split_of("/".join(written.rstrip("/").split("/")[-2:]))
        inside = [
            base / tail for tail in tails(written) if not split or split_of(tail) for base in (home, self.folder.root)
        ]
        as_written = home / os.path.expanduser(written)  # noqa: PTH111 (Path.expanduser raises for unknown users)
        return next((Path(os.path.normpath(path)) for path in (*inside, as_written) if path.exists()), None)

    def _images_at(self, place: Path) -> list[str]:
        if place.is_dir():
            folder = Folder(place)
            return [folder.absolute(path) for path in folder.images]
        images, source = [], self._shown(str(place))
        with self.findings.reading(source):
            for line in filter(None, read_lines(str(place))):
                as_written = os.path.normpath(place.parent / line)
                image = self.folder.find_image(line, source) or (as_written if Path(as_written).is_file() else None)
                if image:
                    images.append(image)
                else:
                    self.findings.refuse(line, f"listed in {source}, but not found")
        return images

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {fold(path): path for path in map(self.folder.absolute, self.folder.ending_in(".txt"))}

    def _find_labels(self, image: str) -> str | None:
        stem = splitext(image)[0]
        match = _IMAGE_FOLDER.match(stem.lower())
        stems = [f"{stem[: match.end(1)]}labels/{stem[match.end() :]}"] if match else []
        stems += [
            stem,
            image,
            *(f"{above}/labels/{basename(stem)}" for above in (dirname(stem), dirname(dirname(stem)))),
        ]
        inside = image.startswith(self.folder.absolute(""))
        for path in (f"{stem}.txt" for stem in stems):
            if fold(path) in self._texts or not inside:
                if found := path if Path(path).is_file() else self._texts.get(fold(path)):
                    return found
        return None

    def _report_unused(self, used: set[str | None]) -> None:
        label_folders = {dirname(path) for path in used if path}
        image_names = {fold(splitext(basename(path))[0]) for path in self.folder.images}
        for path in self._texts.values():
            name = fold(basename(path)[:-4])
            if path in used or _NOT_LABELS.fullmatch(name):
                continue
            if name in image_names:
                self.findings.mend(self._shown(path), "label files left out whose image is in no split")
            elif dirname(path) in label_folders or "/labels/" in f"/{self._shown(path)}":
                with Findings().reading(path):  # other text, such as notes, is not a lost label file
                    if self._read_boxes(path):
                        self.findings.refuse(self._shown(path), "its image is not found")

    def _read_boxes(self, path: str) -> list[Box]:
        boxes = []
        for number, line in enumerate(read_lines(path), 1):
            if line and not line.startswith("#"):
                try:
                    boxes.append(self._read_row(line))
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from None
        return boxes

    def _read_row(self, line: str) -> Box:
        fields = line.replace(", ", " ").split()
        label, *rest = fields if len(fields) > 1 else line.split(",")
        values = [to_number(value, "a coordinate") for value in rest]
        if len(values) in (4, 5) or (len(values) > 5 and "kpt_shape" in self.settings):
            x, y, width, height = values = values[:4]  # then a confidence, a track id or keypoints
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon or an oriented box
            corners = min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])
        else:
            raise ValueError("a row is a class and x, y, width, height, or a class and a polygon")
        if max(values) > 1.5 or min(values) < -1:
            raise ValueError("coordinates must be fractions of the image's size, from 0 to 1, not pixels")
        return self._class_name(label), *corners, False, False, 0.0

    def _class_name(self, label: str) -> str:
        if not label.isdecimal() and label in self.class_names:
            return label
        index = to_number(label, "the class")
        if not (index.is_integer() and 0 <= index < len(self.class_names)):
            raise ValueError(f"class {label} is not among the {len(self.class_names)} of {self.description}")
        return self.class_names[int(index)]


def find_yaml(folder: Folder) -> list[str]:
    """The YAML files that describe a YOLO data set, as opposed to a model or a run."""
    found = []
    for path in folder.ending_in(".yaml", ".yml"):
        with Findings().reading(path):
            text = read_label_bytes(folder.absolute(path)).replace(b"\0", b"")
            if re.search(rb"\bnames['\"]?\s*:", text) or (re.search(rb"\bnc\s*:", text) and b"train:" in text):
                found.append(path)
    return found


def find_name_lists(folder: Folder) -> list[str]:
    return folder.ending_in(*_NAME_LISTS)


def _read_yaml(path: str) -> dict[str, Any]:
    try:
        settings = yaml.load(read_label_bytes(path), yaml.BaseLoader)  # all text: classes named no, on or 007 stay so
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"not valid YAML ({' '.join(str(error).split())})") from None
    if not isinstance(settings, dict):
        raise ValueError("not a YAML mapping with names, train and val")
    return settings
