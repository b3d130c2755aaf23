"""Detections as a data set: copies of the images with VOC or YOLO labels, to correct and then train on."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import yaml
from detectron2.structures import Instances

from ..errors import InputError
from ..files import make_folder

_FOLDERS = {"voc": ("JPEGImages", "Annotations", ".xml"), "yolo": ("images", "labels", ".txt")}


class LabelWriter:
    def __init__(self, folder: Path, label_format: str, class_names: Sequence[str]) -> None:
        if folder.is_dir() and any(folder.iterdir()):
            raise InputError(f"{folder}: not empty, and may hold corrected labels; give --output a new folder")
        self.folder, self.label_format, self.class_names = folder, label_format, class_names
        make_folder(folder)
        if label_format == "yolo":
            description = {"train": "images", "names": dict(enumerate(class_names))}
            (folder / "data.yaml").write_text(yaml.safe_dump(description, allow_unicode=True), encoding="utf-8")

    def write(self, source: Path, name: Path, found: Instances) -> None:
        """`name` is the copy's path within the data set's folder of images."""
        images, labels, suffix = _FOLDERS[self.label_format]
        copy, label = self.folder / images / name, self.folder / labels / name.with_suffix(suffix)
        for path in (copy, label):
            path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
        text = _voc_xml(name.name, found, self.class_names) if self.label_format == "voc" else _yolo_rows(found)
        label.write_text(text, encoding="utf-8", errors="replace")


def _yolo_rows(found: Instances) -> str:
    height, width = found.image_size
    rows = []
    for (x1, y1, x2, y2), index in zip(found.pred_boxes.tensor.tolist(), found.pred_classes.tolist(), strict=True):
        fractions = ((x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height)
        rows.append(f"{index} {' '.join(f'{value:.6f}' for value in fractions)}\n")
    return "".join(rows)


def _voc_xml(file_name: str, found: Instances, class_names: Sequence[str]) -> str:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    height, width = found.image_size
    root = ElementTree.Element("annotation")
    ElementTree.SubElement(root, "filename").text = "".join(filter(str.isprintable, file_name))
    add(root, "size", width=width, height=height, depth=3)
    for box, index in zip(found.pred_boxes.tensor.round().int().tolist(), found.pred_classes.tolist(), strict=True):
        x1, y1 = min(box[0] + 1, width), min(box[1] + 1, height)  # pixels count from 1, and both ends are inside
        labelled = add(root, "object", name=class_names[index], pose="Unspecified", truncated=0, difficult=0)
        add(labelled, "bndbox", xmin=x1, ymin=y1, xmax=max(box[2], x1), ymax=max(box[3], y1))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
