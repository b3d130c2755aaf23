"""YOLO: one text file an image, whose boxes are fractions of the image's size."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from posixpath import basename, dirname, splitext

import yaml

from ..folder import SPLITS, Folder, split_of
from ..labels import NO_TEST_LABELS, Box, Findings, LabelledImage, read_lines, to_number
from ..paths import fold, tails
from .writer import ImageLabels, Writer, lines
from .yolo_names import Description

_IMAGE_FOLDER = re.compile(r"(.*/)(?:jpeg)?images/", re.IGNORECASE)
_SPLIT_KEYS = (*SPLITS, "valid", "validation")


class YoloReader:
    """Its paths are absolute, because a YAML file may name images outside the folder."""

    def __init__(self, folder: Folder, findings: Findings, descriptions: list[Description]) -> None:
        self.folder, self.findings, self.descriptions = folder, findings, descriptions
        self.main = descriptions[0]
        self._texts = {fold(path): path for path in map(folder.absolute, folder.ending_in(".txt"))}
        self._description_for = cache(self._nearest_description)

    def read(self) -> Iterator[LabelledImage]:
        used: set[str | None] = set()
        for split, images in self._find_splits().items():
            labels = [self._find_labels(image) for image in images]
            used.update(images, labels)
            if not images:
                continue
            if any(labels):
                yield from self._read_split(split, images, labels)
            elif split == "test":
                self.findings.mend(self.main.path, NO_TEST_LABELS)
            else:
                self.findings.refuse(self.folder.relative(images[0]), f"no image of the {split} split has a label file")
        self._report_unused(used)

    def _read_split(self, split: str, images: list[str], labels: list[str | None]) -> Iterator[LabelledImage]:
        for image, label in zip(images, labels, strict=True):
            source = self.folder.relative(label or image)
            if label is None:
                self.findings.mend(source, "images without a label file, taken as background")
            with self.findings.reading(source):
                boxes = self._read_boxes(label) if label else []
                yield LabelledImage(split, source, image, True, splitext(basename(image))[0], (0, 0), boxes)

    def _find_splits(self) -> dict[str, list[str]]:
        """Split -> images: from the YAML file, else from train.txt and the like, else by the names of the folders."""
        by_folder: dict[str, list[str]] = {}
        for path in self.folder.images:
            by_folder.setdefault(split_of(dirname(path)) or "", []).append(self.folder.absolute(path))
        loose = by_folder.pop("", [])
        splits = {
            split: self._stated_split(split, value if isinstance(value, list) else [value], by_folder)
            for key, value in self.main.settings.items()
            if key.lower() in _SPLIT_KEYS and value not in ("", "null", "~") and (split := split_of(key))
        }
        if not splits:
            for path in self._texts.values():
                name = basename(path)[:-4].lower()
                if name in _SPLIT_KEYS and not self._holds_boxes(path):
                    splits.setdefault(split_of(name) or name, []).extend(self._images_at(Path(path)))
        if any(splits.values()):
            return splits
        # Images outside the split folders, such as a run's plots, count only if their folder has labels.
        labelled = {dirname(image) for image in loose if self._find_labels(image)}
        for image in loose:
            if dirname(image) in labelled:
                by_folder.setdefault("train", []).append(image)
            else:
                self.findings.mend(self.folder.relative(image), "images left out whose folder has no labels")
        return by_folder

    def _stated_split(self, split: str, entries: list, by_folder: dict[str, list[str]]) -> list[str]:
        if not all(isinstance(entry, str) for entry in entries):
            self.findings.refuse(self.main.path, f"{split} is not a path or a list of paths")
            return []
        places = [self._locate(entry.replace("\\", "/"), has_split_folders=bool(by_folder)) for entry in entries]
        if all(places):
            return [image for place in places if place for image in self._images_at(place)]
        if split in by_folder and not any(places):
            self.findings.mend(self.main.path, f"{split} path not found, so the folders named {split} were read")
        elif split != "train" and not any(places):  # Roboflow lists all three, whichever there are
            self.findings.mend(self.main.path, f"{split} split left out, whose path was not found")
        else:
            self.findings.refuse(self.main.path, f"the {split} path {entries[places.index(None)]} is not found")
        return by_folder.get(split, [])

    def _locate(self, entry: str, has_split_folders: bool) -> Path | None:
        """Beside the YAML file, since `path` may name an older copy; else as written; else by the end of the path."""
        home, base = self.folder.root / dirname(self.main.path), self.main.settings.get("path")
        written = os.path.join(base.replace("\\", "/") if isinstance(base, str) else "", entry)  # noqa: PTH118
        needs_split = has_split_folders and split_of("/".join(entry.rstrip("/").split("/")[-2:]))
        endings = [tail for tail in tails(written) if split_of(tail) or not needs_split]
        places = [home / tail for tail in tails(entry)[:1]] + [home / os.path.expanduser(written)]  # noqa: PTH111
        places += [start / tail for tail in endings for start in (home, self.folder.root)]
        return next((Path(os.path.normpath(place)) for place in places if place.exists()), None)

    def _images_at(self, place: Path) -> list[str]:
        """The images in a folder, or in a list."""
        images, source = [], self.folder.relative(str(place))
        with self.findings.reading(source):
            if place.is_dir():
                folder = Folder(place)
                return [folder.absolute(path) for path in folder.images]
            for line in filter(None, read_lines(str(place))):
                as_written = os.path.normpath(place.parent / line)
                exists = Path(as_written).is_file()
                inside = exists and self.folder.relative(as_written) != as_written
                image = as_written if inside else self.folder.find_image(line, source)
                if image or exists:
                    images.append(image or as_written)
                else:
                    self.findings.refuse(line, f"listed in {source}, but not found")
        return images

    def _find_labels(self, image: str) -> str | None:
        outside = self.folder.relative(image) == image
        for path in _label_paths(image):
            listed = self._texts.get(fold(path))
            if listed == path or ((listed or outside) and Path(path).is_file()):
                return path
            if listed:
                return listed
        return None

    def _report_unused(self, used: set[str | None]) -> None:
        label_folders = {dirname(path) for path in self._texts.values() if path in used}
        spare = [path for path in map(self.folder.absolute, self.folder.images) if path not in used]
        with_image = set(map(self._find_labels, spare))
        for path in self._texts.values():
            source = self.folder.relative(path)
            if path in used or not self._holds_boxes(path):
                continue
            if path not in with_image and (dirname(path) in label_folders or not label_folders):
                self.findings.refuse(source, "its image is not found")
            else:
                self.findings.mend(source, "label files left out that belong to no image of a split")

    def _holds_boxes(self, path: str) -> bool:
        """As opposed to notes, or a list of images or classes."""
        with Findings().reading(path):
            return bool(self._read_boxes(path))
        return False

    def _nearest_description(self, directory: str) -> Description:
        above = [one for one in self.descriptions if f"{directory}/".startswith(f"{self._home_of(one)}/")]
        return max(above, key=lambda one: len(self._home_of(one)), default=self.main)

    def _home_of(self, description: Description) -> str:
        return dirname(self.folder.absolute(description.path))

    def _read_boxes(self, path: str) -> list[Box]:
        boxes, description = [], self._description_for(dirname(path))
        for number, line in enumerate(read_lines(path), 1):
            if line and not line.startswith("#"):
                try:
                    boxes.append(_read_row(line, description))
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from None
        return boxes


def _label_paths(image: str) -> Iterator[str]:
    """Where an image's labels may be, the likeliest first."""
    stem = splitext(image)[0]
    if match := _IMAGE_FOLDER.match(stem):
        yield f"{match[1]}labels/{stem[match.end() :]}.txt"
    yield from (f"{stem}.txt", f"{image}.txt")
    parent, name = dirname(stem), f"{basename(stem)}.txt"
    for labels in ("labels", "annotations"):
        yield from (f"{parent}/{labels}/{name}", f"{dirname(parent)}/{labels}/{name}")
        yield from (f"{up}/{labels}/{basename(parent)}/{name}" for up in (dirname(parent), dirname(dirname(parent))))


def _read_row(line: str, description: Description) -> Box:
    fields = line.replace(", ", " ").split()
    label, *rest = fields if len(fields) > 1 else line.split(",")
    values = [to_number(value, "a coordinate") for value in rest]
    if len(values) in (4, 5) or (len(values) > 5 and "kpt_shape" in description.settings):
        x, y, width, height = values = values[:4]  # then a confidence, a track id or keypoints
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon or an oriented box
        corners = min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])
    else:
        raise ValueError("a row is a class and x, y, width, height, or a class and a polygon")
    if max(values) > 1.5 or min(values) < -1:
        raise ValueError("coordinates must be fractions of the image's size, from 0 to 1, not pixels")
    return _class_name(label, description), *corners, False, False, 0.0


def _class_name(label: str, description: Description) -> str:
    names = description.names
    if not label.isdecimal() and label in names:
        return label
    index = to_number(label, "the class")
    if not (index.is_integer() and 0 <= index < len(names)):
        raise ValueError(f"class {label} is not among the {len(names)} of {description.path}, which count from 0")
    return names[int(index)]


class YoloWriter(Writer):
    """Ultralytics' layout, which CVAT also imports, with labelImg's classes.txt in each folder of labels."""

    image_folder = "images"

    def add(self, image: ImageLabels) -> dict[str, str]:
        self.file_names.append(image.file_name)
        corners = image.boxes.astype(float).reshape(-1, 2, 2) / (image.width, image.height)
        rows = zip(image.classes.tolist(), corners.mean(1), corners[:, 1] - corners[:, 0], strict=True)
        text = lines("{} {:.6f} {:.6f} {:.6f} {:.6f}".format(index, *centre, *size) for index, centre, size in rows)
        return {self._label_path(image.file_name): text}

    def finish(self) -> dict[str, str]:
        labels = set(map(self._label_path, self.file_names))
        class_lists = {"classes.txt", *(f"{dirname(path)}/classes.txt" for path in labels)} - labels
        # Ultralytics insists on a val entry. One that repeats train is read here as no split.
        description = {"train": "images", "val": "images", "names": dict(enumerate(self.class_names))}
        return {
            "data.yaml": yaml.safe_dump(description, allow_unicode=True, sort_keys=False),
            "train.txt": lines(f"./images/{name}" for name in self.file_names),
            **dict.fromkeys(sorted(class_lists), lines(self.class_names)),
        }

    @staticmethod
    def _label_path(file_name: str) -> str:
        return f"labels/{splitext(file_name)[0]}.txt"
