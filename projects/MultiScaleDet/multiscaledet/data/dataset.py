"""Reads a labelled folder, whatever its format and layout."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import InputError
from .assemble import Assembler
from .folder import Folder
from .formats.coco import CocoReader, with_spare_ids
from .formats.cvat import CvatReader, find_cvat
from .formats.labelme import find_labelme, read_labelme
from .formats.voc import read_voc
from .formats.yolo import YoloReader
from .formats.yolo_names import Description, describe_by_lists, describe_by_yaml, find_yaml
from .images import measure_intensity
from .labels import Findings, read_head
from .records import Dataset, UserId, describe
from .split_names import SPLITS, SplitNames
from .survey import FORMATS_READ, survey

__all__ = ["Dataset", "load_dataset"]

logger = logging.getLogger(__name__)

_DEVKIT_YEAR = re.compile(r"(VOCdevkit/)?VOC20\d\d/")
_LABEL_FOLDERS = ("annotations", "annotation", "labels", "json", "jsons")


def load_dataset(root: str | os.PathLike[str], *, require_images: bool = True, masks: bool = False) -> Dataset:
    """Read a folder of Pascal VOC, COCO, YOLO, LabelMe or CVAT labels. The folder is never changed.

    `root` may also be one COCO JSON file, CVAT XML file, YOLO YAML file or darknet .data file. Scoring passes
    `require_images=False`. With `masks`, the records also carry the objects' masks. Raises one InputError that names
    every file that cannot be read correctly.

    >>> dataset = load_dataset("my_folder")
    >>> dataset.class_names, len(dataset.splits["train"])
    (['cat', 'dog'], 120)
    """
    path = Path(os.path.abspath(os.path.expanduser(root)))  # noqa: PTH100, PTH111 (links keep their names)
    try:
        return _read(path, require_images, masks)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None


def _read(path: Path, require_images: bool, masks: bool) -> Dataset:
    folder, chosen = _open_folder(path)
    failed = Findings()  # of the formats that labelled no image
    for load in _loaders(folder, chosen):
        attempt = _Attempt(folder, require_images, masks)
        if dataset := load(attempt):
            attempt.findings.raise_refusals(path)
            notes = {
                f"labels of another format passed over, because: {why}": files for why, files in failed.refused.items()
            }
            return finish(replace(dataset, root=path, mended=dataset.mended | notes), path.name, require_images)
        failed.refused |= attempt.findings.refused
        failed.mended |= attempt.findings.mended
    seen = survey(folder, has_class_list=bool(find_yaml(folder) or describe_by_lists(folder, Findings())))
    failed.raise_refusals(path, seen)
    reasons = [describe(kind, files) for kind, files in failed.mended.items() if not kind.startswith("images left")]
    raise InputError("\n  ".join([f"{path}: no labelled images found.", *reasons, *seen, FORMATS_READ]))


def finish(dataset: Dataset, title: str, require_images: bool) -> Dataset:
    """Log the notes, and measure how the training images become 8 bits."""
    for note in dataset.notes:
        logger.warning("%s: %s", title, note)
    first = next(iter(dataset.splits.values()))
    return dataset.with_intensity(measure_intensity(first.file_names)) if require_images else dataset


class _Attempt:
    """Reads the folder as one format. Each method returns None if that format labels no image."""

    def __init__(self, folder: Folder, require_images: bool, masks: bool) -> None:
        self.folder, self.masks = folder, masks
        self.findings, self.splits = Findings(), SplitNames()
        self.assembler = Assembler(folder.root, self.findings, require_images, masks)

    def voc(self, files: list[str]) -> Dataset | None:
        self.assembler.add_all(read_voc(self.folder, files, self.findings, self.splits, self.masks))
        return self._build("voc", sorted(self.assembler.seen_names))

    def devkit(self) -> Dataset | None:
        """VOC2007 and VOC2012 live in a folder of data sets, beside others that are no part of them."""
        for name in sorted({path.partition("/")[0] for path in self.folder.images if not _DEVKIT_YEAR.match(path)}):
            self.findings.mend(name, "left out, beside the VOC devkit")
        self.folder.keep(_DEVKIT_YEAR)
        return self.voc(self.folder.ending_in(".xml"))

    def labelme(self, files: list[str]) -> Dataset | None:
        if files:
            self.assembler.add_all(read_labelme(self.folder, files, self.findings, self.splits))
        return self._build("labelme", sorted(self.assembler.seen_names))

    def cvat(self, files: list[str]) -> Dataset | None:
        reader = CvatReader(self.folder, self.findings, self.splits, self.assembler.require_images)
        self.assembler.add_all(reader.read(files))
        return self._build("cvat", reader.class_names(list(self.assembler.seen_names)))

    def yolo_yaml(self, files: list[str]) -> Dataset | None:
        return self._yolo(describe_by_yaml(self.folder, files, self.findings))

    def yolo_lists(self, data_file: str | None = None) -> Dataset | None:
        return self._yolo(describe_by_lists(self.folder, self.findings, data_file))

    def _yolo(self, descriptions: list[Description]) -> Dataset | None:
        if descriptions:
            reader = YoloReader(self.folder, self.findings, self.splits, descriptions, self.masks)
            self.assembler.add_all(reader.read(), needs_size=True)
        ids: dict[str, UserId] = {}
        for index, name in enumerate(name for description in descriptions for name in description.names):
            ids.setdefault(name, index)
        return self._build("yolo", list(ids), list(ids.values()))

    def coco(self, files: list[str]) -> Dataset | None:
        reader = CocoReader(self.folder, self.findings, self.splits, self.masks)
        self.assembler.add_all(reader.read(files))
        if not self.assembler.images:
            return None
        numbering = {split: reader.numbering[split] for split in SPLITS if split in reader.numbering}
        listed = (name for names in numbering.values() for name in names)
        names = list(dict.fromkeys([*listed, *self.assembler.seen_names]))
        ids = with_spare_ids(numbering, names)
        dataset = self._build("coco", names, next(ids[split] for split in ("val", "test", "train") if split in ids))
        return dataset and replace(dataset, is_official_coco=reader.is_official, split_category_ids=ids)

    def _build(self, label_format: str, names: list[str], ids: Sequence[UserId] = ()) -> Dataset | None:
        if not self.assembler.images:
            return None
        if label_format == "yolo" or self.splits.any_named or not self.assembler.split_by_image_folders():
            self.splits.report(self.findings)
        for image in self.assembler.images if label_format != "yolo" else []:
            if self.folder.relative(image.path) == image.path and self.folder.has_image_named(image.path):
                self.findings.mend(image.source, "images read from outside the folder, which has one of the same name")
        splits = self.assembler.build(names, fractions=label_format == "yolo")
        return Dataset(
            self.folder.root, label_format, names, [*(ids or range(len(names)))], splits, self.findings.mended
        )


Loader = Callable[[_Attempt], Dataset | None]


def _loaders(folder: Folder, chosen: str | None) -> list[Loader]:
    """The formats to try, in order. The first that labels any image is the data's."""
    if chosen:
        suffix = Path(chosen).suffix.lower()
        if re.search(rb'"imagePath"\s*:|<annotation[\s>]', read_head(folder.absolute(chosen))):
            raise InputError(f"{folder.absolute(chosen)}: it labels one image; give the whole data set's folder")
        if suffix == ".data":
            return [partial(_Attempt.yolo_lists, data_file=chosen)]
        return [
            partial({".json": _Attempt.coco, ".xml": _Attempt.cvat}.get(suffix, _Attempt.yolo_yaml), files=[chosen])
        ]
    if any(_DEVKIT_YEAR.match(path) for path in folder.ending_in(".xml")):
        return [_Attempt.devkit]
    cvat, labelme = find_cvat(folder), find_labelme(folder)
    voc, coco = (sorted(set(folder.ending_in(end)) - set(other)) for end, other in ((".xml", cvat), (".json", labelme)))
    texts = sum(map(folder.has_image_named, folder.ending_in(".txt"))) if voc or labelme else 0

    def rank(count: int) -> int:
        """A few stray files must not hide the labels of most images."""
        return 0 if 2 * count >= len(folder.images) else 2

    ranked: list[tuple[int, Loader, list[str]]] = [
        (-1, partial(_Attempt.yolo_yaml, files=find_yaml(folder)), []),
        (rank(len(voc)), partial(_Attempt.voc, files=voc), voc),
        (0, partial(_Attempt.coco, files=coco), []),
        (0, partial(_Attempt.cvat, files=cvat), cvat),
        (rank(len(labelme)), partial(_Attempt.labelme, files=labelme), labelme),
        (rank(texts) + 1, _Attempt.yolo_lists, []),
    ]
    ranked.sort(key=lambda entry: entry[0])
    return [
        partial(_noting_others, load, [path for *_, files in ranked[position + 1 :] for path in files])
        for position, (_, load, _) in enumerate(ranked)
    ]


def _noting_others(load: Loader, others: list[str], attempt: _Attempt) -> Dataset | None:
    if dataset := load(attempt):
        for path in others:
            attempt.findings.mend(path, f"label files of another format than {dataset.format.upper()}, not read")
    return dataset


def _open_folder(path: Path) -> tuple[Folder, str | None]:
    """The folder to read, and the file in it if the user named one."""
    if not path.is_file():
        return Folder(path), None
    if path.suffix.lower() not in (".json", ".xml", ".yaml", ".yml", ".data"):
        raise InputError(
            f"{path}: expected a folder, or a COCO JSON, CVAT XML, YOLO YAML or darknet .data file. "
            "Unpack an archive first"
        )
    folder = None if path.parent.name.lower() == "annotations" else Folder(path.parent)
    if folder is None or (not folder.images and path.parent.name.lower() in _LABEL_FOLDERS):
        folder = Folder(path.parents[1])
    return folder, path.relative_to(folder.root).as_posix()
