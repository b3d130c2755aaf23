"""YOLO: a text file for each image, whose boxes are fractions of the image's size."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from posixpath import basename, dirname, splitext

import yaml

from ..folder import Folder
from ..labels import NO_TEST_LABELS, Box, Findings, LabelledImage, read_lines, to_number
from ..masks import NO_MASK, describe_segmentation
from ..paths import fold
from ..split_names import SplitNames
from .writer import ImageLabels, Writer, lines
from .yolo_names import Description
from .yolo_rows import RowReader, read_rows, split_row
from .yolo_splits import SplitFinder

_IMAGE_FOLDER = re.compile(r"(.*/)(?:jpeg)?images/", re.IGNORECASE)


class YoloReader:
    """Its paths are absolute, because a YAML file may name images outside the folder."""

    def __init__(
        self, folder: Folder, findings: Findings, splits: SplitNames, descriptions: list[Description], with_masks: bool
    ) -> None:
        self.folder, self.findings, self.descriptions, self.with_masks = folder, findings, descriptions, with_masks
        self.main = descriptions[0]
        self._texts = {fold(path): path for path in map(folder.absolute, folder.ending_in(".txt"))}
        self._description_for = cache(self._nearest_description)
        self._images = SplitFinder(folder, findings, splits, self.main, self._find_labels).find()
        self._labels = {split: list(map(self._find_labels, images)) for split, images in self._images.items()}

    @cached_property
    def _label_files(self) -> list[str]:
        return [path for paths in self._labels.values() for path in paths if path]

    def read(self) -> Iterator[LabelledImage]:
        self._settle_blank_lines()
        rows = RowReader(self._label_files, self.main.settings)
        for split, images in self._images.items():
            if any(self._labels[split]):
                yield from self._read_split(split, rows)
            elif images and split == "test":
                self.findings.mend(self.main.path, NO_TEST_LABELS)
            elif images:
                self.findings.refuse(self.folder.relative(images[0]), f"no image of the {split} split has a label file")
        self._report_unused()

    def _read_split(self, split: str, rows: RowReader) -> Iterator[LabelledImage]:
        for image, label in zip(self._images[split], self._labels[split], strict=True):
            source = self.folder.relative(label or image)
            if label is None:
                self.findings.mend(source, "images without a label file, taken as background")
            with self.findings.reading(source):
                boxes, masks = self._read_file(label, source, rows) if label else ([], [])
                yield LabelledImage(
                    split, source, image, True, splitext(basename(image))[0], (0, 0), boxes, masks, label or ""
                )

    def _read_file(self, path: str, source: str, rows: RowReader) -> tuple[list[Box], list[bytes]]:
        boxes, masks, description = [], [], self._description_for(dirname(path))
        for number, line in enumerate(read_lines(path), 1):
            if line and not line.startswith("#"):
                try:
                    label, values = split_row(line)
                    corners, outline, guess = rows.read(values)
                    boxes.append((_class_name(label, description), *corners, False, False, 0.0))
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from None
                if guess:
                    self.findings.mend(source, guess)
                if self.with_masks:
                    masks.append(describe_segmentation([outline]) if outline else NO_MASK)
        return boxes, masks

    def _settle_blank_lines(self) -> None:
        """Darknet counts a blank line in a class list as a class, and people do not. The labels show which it is."""
        for description in self.descriptions:
            if names := description.names_by_line:
                paths = (path for path in self._label_files if self._description_for(dirname(path)) is description)
                used = {int(label) for path in paths for label, _ in read_rows(path) if label.isdecimal()}
                by_line = used <= {index for index, name in enumerate(names) if name}
                if by_line and max(used, default=0) >= len(description.names):
                    description.names[:] = [name or str(index) for index, name in enumerate(names)]
                    self.findings.mend(description.path, "blank lines in a class list counted, as the labels do")
                else:
                    self.findings.mend(description.path, "blank lines in a class list not counted as classes")

    def _find_labels(self, image: str) -> str | None:
        outside = self.folder.relative(image) == image
        for path in _label_paths(image):
            listed = self._texts.get(fold(path))
            if listed == path or ((listed or outside) and Path(path).is_file()):
                return path
            if listed:
                return listed
        return None

    def _report_unused(self) -> None:
        used = {*self._label_files, *(image for images in self._images.values() for image in images)}
        label_folders = set(map(dirname, self._label_files))
        spare = [path for path in map(self.folder.absolute, self.folder.images) if path not in used]
        with_image = set(map(self._find_labels, spare))
        for path in self._texts.values():
            source = self.folder.relative(path)
            if path in used or not any(len(values) >= 4 for _, values in read_rows(path)):  # notes, or a list
                continue
            if path not in with_image and (dirname(path) in label_folders or not label_folders):
                self.findings.refuse(source, "its image is not found")
            else:
                self.findings.mend(source, "label files left out that belong to no image of a split")

    def _nearest_description(self, directory: str) -> Description:
        above = [one for one in self.descriptions if f"{directory}/".startswith(f"{self._home_of(one)}/")]
        if not above and any(one.names != self.main.names for one in self.descriptions):
            guess = f"folders without a class list of their own, read with {self.main.path}"
            self.findings.mend(self.folder.relative(directory), guess)
        return max(above, key=lambda one: len(self._home_of(one)), default=self.main)

    def _home_of(self, description: Description) -> str:
        return dirname(self.folder.absolute(description.path))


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


def _class_name(label: str, description: Description) -> str:
    names = description.names
    if not label.isdecimal() and label in names:
        return label
    index = int(label) if label.isdecimal() else to_number(label, "the class")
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
