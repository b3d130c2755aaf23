"""COCO: JSON files that list images, categories and annotations."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename
from typing import Any

import numpy as np

from ..folder import Folder
from ..labels import NO_TEST_LABELS, SHARED_NAME, Box, Findings, LabelledImage, to_size
from ..masks import describe_segmentation
from ..records import UserId
from ..split_names import SplitNames, split_of
from .coco_boxes import Entry, Size, drop_outline, read_annotation
from .writer import ImageLabels, Writer

Boxes = dict[str, list[Box]]  # by image key

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "labels_")
_OFFICIAL_NAME = re.compile(r"\d{12}\.jpg$")
_LABEL_NAME = re.compile(r"instances|annotation|coco|label|^(train|val|valid|test|result)\.json", re.IGNORECASE)


@dataclass
class CocoReader:
    """Yields the images of every COCO file, and collects their categories."""

    folder: Folder
    findings: Findings
    splits: SplitNames
    with_masks: bool
    numbering: dict[str, dict[str, UserId]] = field(default_factory=dict)  # split -> class name -> the user's id
    is_official: bool = False

    def read(self, files: list[str]) -> Iterator[LabelledImage]:
        if any(basename(path).startswith("instances_") for path in files):
            for path in files:
                if basename(path).startswith("labels_"):  # CVAT's image tags, or someone's boxes
                    self.findings.mend(path, "JSON files not read, because there are instances_*.json files")
            files = [path for path in files if not basename(path).startswith(_OTHER_TASKS)]
        for path in files:
            with self.findings.reading(path):
                yield from self._read_file(path)

    def _read_file(self, path: str) -> Iterator[LabelledImage]:
        content = _parse(Path(self.folder.absolute(path)), self.with_masks)
        if not isinstance(content, dict) or not ("images" in content or {"annotations", "categories"} <= set(content)):
            return
        if split_of(path) == "test" and not content.get("annotations"):
            self.findings.mend(path, NO_TEST_LABELS)
            return
        images, annotations = _entries(content, "images"), _entries(content, "annotations")
        by_id: dict[str, Entry] = {}
        for image in images:
            first = by_id.setdefault(_key(image, "id"), image)
            if _file_name(first) != _file_name(image):
                self.findings.refuse(path, f"{_file_name(first)} and {_file_name(image)} share the id {image['id']}")
        splits = {key: self._split(image, path) for key, image in by_id.items()}
        in_splits = set(splits.values()) or {split_of(path) or "train"}
        names = self._read_categories(_entries(content, "categories"), annotations, in_splits, path)
        if len(names) == 80:
            self.is_official = is_official({name: key for key, name in names.items()}, map(_file_name, images))

        sizes = {key: to_size(image.get("width"), image.get("height")) for key, image in by_id.items()}
        boxes, masks = self._read_annotations(annotations, sizes, names, path)
        if _are_corners(boxes, sizes):
            raise ValueError("its boxes look like [x1, y1, x2, y2], but COCO's are [x, y, width, height]")

        for key, image in by_id.items():
            written = _file_name(image)
            source = f"{path} ({written or f'image {key}'})"
            with self.findings.reading(source):
                found = self.folder.find_image(written, path, hint=str(image.get("path") or ""))
                place = found or self.folder.absolute(written or key)
                labels = boxes.pop(key), masks.pop(key, ()), self.folder.absolute(path)
                yield LabelledImage(splits[key], source, place, bool(found), user_id(image["id"]), sizes[key], *labels)

    def _split(self, image: Entry, path: str) -> str:
        """A file that is named after no split may state one for each image."""
        stated = None if split_of(path) else image.get("split") or image.get("subset")
        return self.splits.of(f"{path}/{stated}" if stated else path)

    def _read_annotations(
        self, annotations: list[Entry], sizes: dict[str, Size], names: dict[str, str], path: str
    ) -> tuple[Boxes, dict[str, list[bytes]]]:
        boxes: Boxes = {key: [] for key in sizes}
        masks: dict[str, list[bytes]] = {}
        annotations.reverse()
        while annotations:  # each is freed as it is read
            annotation = annotations.pop()
            try:
                image_key, category_key = _key(annotation, "image_id"), _key(annotation, "category_id")
                if image_key not in boxes:
                    self.findings.refuse(path, f"image_id {image_key} is not among its images")
                elif category_key not in names:
                    self.findings.refuse(path, f"category_id {category_key} is not among its categories")
                elif box := read_annotation(annotation, names[category_key], sizes[image_key], self.findings, path):
                    boxes[image_key].append(box)
                    if self.with_masks:
                        masks.setdefault(image_key, []).append(describe_segmentation(annotation.get("segmentation")))
            except ValueError as error:
                self.findings.refuse(f"{path} (annotation {annotation.get('id', 'without an id')})", str(error))
        return boxes, masks

    def _read_categories(
        self, categories: list[Entry], annotations: list[Entry], splits: set[str], path: str
    ) -> dict[str, str]:
        """Category key -> class name."""
        used = {str(user_id(annotation.get("category_id"))) for annotation in annotations}
        parents = {str(entry.get("supercategory")) for entry in categories}
        numberings = [self.numbering.setdefault(split, {}) for split in splits]
        names: dict[str, str] = {}
        keys: dict[str, str] = {}
        for entry in sorted(categories, key=_id_order):
            key = _key(entry, "id")
            name = "" if entry.get("name") is None else str(entry["name"]).strip()
            if not name:
                name = key
                self.findings.mend(path, "categories without a name, called by their ids")
            if key not in used and entry.get("supercategory") == "none" and name in parents:
                continue  # Roboflow lists the project as a category above the real ones
            if names.setdefault(key, name) != name:
                self.findings.refuse(path, f"the categories {names[key]!r} and {name!r} share the id {key}")
            if keys.setdefault(name, key) != key:
                self.findings.mend(f"{path} ({name})", SHARED_NAME)
            for numbering in numberings:
                if name in numbering or user_id(entry["id"]) not in numbering.values():
                    numbering.setdefault(name, user_id(entry["id"]))
        return names


def with_spare_ids(numbering: dict[str, dict[str, UserId]], class_names: list[str]) -> dict[str, list[UserId]]:
    """Each split's own id of every class. A class that a split does not list gets an id that no split uses."""
    numbers = (value for ids in numbering.values() for value in ids.values() if str(value).isdecimal())
    spare = max(map(int, numbers), default=0) + 1
    return {
        split: [own.get(name, spare + index) for index, name in enumerate(class_names)]
        for split, own in numbering.items()
    }


def is_official(ids: Mapping[str, UserId], file_names: Iterable[str]) -> bool:
    """Whether these are the COCO data set's own classes and images."""
    has_classes = len(ids) == 80 and (str(ids.get("person")), str(ids.get("toothbrush"))) == ("1", "90")
    return has_classes and all(map(_OFFICIAL_NAME.search, file_names))


def _parse(path: Path, with_masks: bool) -> Any:
    data = path.read_bytes()
    try:
        return json.loads(data, object_hook=None if with_masks else drop_outline)
    except (ValueError, RecursionError) as error:
        if _LABEL_NAME.search(path.name) or b'"images"' in data or b'"annotations"' in data:
            raise ValueError(f"not valid JSON ({error})") from None
        return None  # such as the JSON lines of a run's metrics


def _entries(content: Entry, name: str) -> list[Entry]:
    entries = content.get(name)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(f'"{name}" is missing, or is not a list of objects')
    return entries


def user_id(value: Any) -> UserId:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | str) else str(value)


def _key(entry: Entry, name: str) -> str:
    """An id, such that 7, 7.0 and "7" are the same."""
    if entry.get(name) is None:
        raise ValueError(f'an entry has no "{name}"')
    return str(user_id(entry[name]))


def _id_order(category: Entry) -> tuple[int, str]:
    key = _key(category, "id")
    return (int(key) if key.isdecimal() else -1), key


def _file_name(image: Entry) -> str:
    return str(image.get("file_name") or image.get("filename") or image.get("coco_url") or "").strip()


def _are_corners(boxes: Boxes, sizes: dict[str, Size]) -> bool:
    """Corners read as sizes make every width exceed its x, and carry many boxes well past the edge."""
    spills = []
    for key, (width, height) in sizes.items():
        for _, x1, y1, x2, y2, *_ in boxes[key]:
            if x2 < 2 * x1 or y2 < 2 * y1:
                return False
            spills.append(width > 0 and (x2 > 1.1 * width or y2 > 1.1 * height))
    return sum(spills) >= max(5, len(spills) / 4)


def coco_results(
    image: Mapping[str, object],
    boxes: np.ndarray,
    classes: np.ndarray,
    scores: np.ndarray,
    category_ids: Sequence[UserId],
    class_names: Sequence[str] | None = None,
) -> list[Entry]:
    """One image's detections as COCO results. Each starts with the keys of `image`, such as its `image_id`.

    `boxes` is (N, 4) x1, y1, x2, y2. With `class_names`, each entry also has a `category_name`.
    """
    return [
        {**image, "category_id": category_ids[index]}
        | ({"category_name": class_names[index]} if class_names else {})
        | {"bbox": box, "score": score}
        for box, index, score in zip(_to_xywh(boxes).tolist(), classes.tolist(), scores.tolist(), strict=True)
    ]


class CocoWriter(Writer):
    """CVAT's layout. Category and annotation ids count from 1, because CVAT and pycocotools take 0 for "none"."""

    image_folder = "images/default"

    def __init__(self, class_names: Sequence[str], category_ids: Sequence[int] = ()) -> None:
        super().__init__(class_names)
        self.category_ids = category_ids or range(1, len(class_names) + 1)
        self._images: list[Entry] = []
        self._annotations: list[Entry] = []

    def add(self, image: ImageLabels) -> dict[str, str]:
        image_id = len(self._images) + 1 if image.image_id is None else image.image_id
        self._images.append(
            {"id": image_id, "file_name": image.file_name, "width": image.width, "height": image.height}
        )
        fields = image.fields or [{}] * len(image.boxes)
        for box, index, more in zip(
            _to_xywh(image.boxes).round(3).tolist(), image.classes.tolist(), fields, strict=True
        ):
            ids = {"id": len(self._annotations) + 1, "image_id": image_id, "category_id": self.category_ids[index]}
            self._annotations.append(
                {**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0, "segmentation": [], **more}
            )
        return {}

    def text(self) -> str:
        categories = [
            {"id": index, "name": name, "supercategory": ""}
            for index, name in zip(self.category_ids, self.class_names, strict=True)
        ]
        content = {"images": self._images, "annotations": self._annotations, "categories": categories}
        return json.dumps({"info": {}, "licenses": [], **content})

    def finish(self) -> dict[str, str]:
        return {"annotations/instances_default.json": self.text()}


def _to_xywh(boxes: np.ndarray) -> np.ndarray:
    corners = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
