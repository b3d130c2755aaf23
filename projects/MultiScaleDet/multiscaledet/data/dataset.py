"""Reading a labelled folder, whatever its format and layout."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import InputError
from .assemble import Assembler
from .folder import SPLITS, Folder
from .formats.coco import CocoReader
from .formats.voc import read_voc
from .formats.yolo import YoloReader
from .formats.yolo_names import find_name_lists, find_yaml, read_descriptions
from .labels import Findings
from .records import Dataset, UserId

__all__ = ["Dataset", "load_dataset"]

logger = logging.getLogger(__name__)

_DEVKIT_YEAR = re.compile(r"(VOCdevkit/)?VOC20\d\d/")


def load_dataset(root: str | os.PathLike[str], *, require_images: bool = True, masks: bool = False) -> Dataset:
    """Read Pascal VOC, COCO or YOLO labels from a folder, or from one COCO JSON or YOLO YAML file.

    Raises one InputError that names every file that cannot be read rightly. Scoring passes `require_images=False`.
    With `masks`, the records also carry COCO's segmentations or VOC's SegmentationObject images.
    """
    path = Path(os.path.abspath(os.path.expanduser(root)))  # noqa: PTH100, PTH111 (links keep their names)
    folder, chosen = _open_folder(path)
    refusals = Findings()
    for load in _loaders(folder, chosen):
        assembler = Assembler(folder, Findings(), require_images, masks)
        if dataset := load(assembler):
            assembler.findings.raise_refusals(path)
            passed_over = {
                f"labels of another format passed over, because: {cause}": files
                for cause, files in refusals.refused.items()
            }
            dataset = replace(dataset, root=path, mended=dataset.mended | passed_over)
            for note in dataset.notes:
                logger.warning("%s: %s", path.name, note)
            return dataset
        refusals.refused |= assembler.findings.refused
    refusals.raise_refusals(path)
    raise InputError(
        f"{path}: no labelled images found. Expected Pascal VOC (an XML file an image), COCO (a JSON file with "
        "images, annotations and categories) or YOLO (a text file an image, and data.yaml or classes.txt)"
    )


def _loaders(folder: Folder, chosen: str | None) -> list[Callable[[Assembler], Dataset | None]]:
    """The formats to try. The first that labels any image is the data's."""
    if chosen:
        return [partial(_load_coco if chosen.lower().endswith(".json") else _load_yolo, files=[chosen])]
    if any(_DEVKIT_YEAR.match(path) for path in folder.ending_in(".xml")):
        return [_load_devkit]
    coco = partial(_load_coco, files=folder.ending_in(".json"))
    mostly_xml = 2 * len(folder.ending_in(".xml")) >= len(folder.images)
    return [
        partial(_load_yolo, files=find_yaml(folder)),
        *((_load_voc, coco) if mostly_xml else (coco, _load_voc)),
        partial(_load_yolo, files=find_name_lists(folder)),
    ]


def _open_folder(path: Path) -> tuple[Folder, str | None]:
    """The folder to read, and the file in it if the user named one."""
    try:
        if not path.is_file():
            return Folder(path), None
        if path.suffix.lower() not in (".json", ".yaml", ".yml"):
            raise InputError(
                f"{path}: expected a folder, a COCO JSON file or a YOLO YAML file. Unpack an archive first"
            )
        root = path.parents[1] if path.parent.name.lower() == "annotations" else path.parent
        return Folder(root), path.relative_to(root).as_posix()
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None


def _build(assembler: Assembler, label_format: str, ids: dict[str, UserId]) -> Dataset | None:
    if not assembler.images:
        return None
    splits = assembler.build(list(ids), fractions=label_format == "yolo")
    return Dataset(
        assembler.folder.root, label_format, list(ids), list(ids.values()), splits, assembler.findings.mended
    )


def _load_voc(assembler: Assembler) -> Dataset | None:
    assembler.add_all(read_voc(assembler.folder, assembler.findings, bool(assembler.masks)))
    return _build(assembler, "voc", {name: index for index, name in enumerate(sorted(assembler.seen_names))})


def _load_devkit(assembler: Assembler) -> Dataset | None:
    """VOC2007 and VOC2012 live in a folder of data sets, beside others that are no part of them."""
    folder = assembler.folder
    for name in sorted({path.partition("/")[0] for path in folder.images if not _DEVKIT_YEAR.match(path)}):
        assembler.findings.mend(name, "left out, beside the VOC devkit")
    folder.keep(_DEVKIT_YEAR)
    return _load_voc(assembler)


def _load_yolo(assembler: Assembler, files: list[str]) -> Dataset | None:
    if not files:
        return None
    descriptions = read_descriptions(assembler.folder, files, assembler.findings)
    if descriptions:
        assembler.add_all(YoloReader(assembler.folder, assembler.findings, descriptions).read(), needs_size=True)
    ids: dict[str, UserId] = {}
    first_free = 0
    for description in descriptions:
        for index, name in enumerate(description.names):
            ids.setdefault(name, first_free + index)
        first_free += len(description.names)
    return _build(assembler, "yolo", ids)


def _load_coco(assembler: Assembler, files: list[str]) -> Dataset | None:
    reader = CocoReader(assembler.folder, assembler.findings, bool(assembler.masks))
    assembler.add_all(reader.read(files))
    if not assembler.images:
        return None
    splits = [split for split in SPLITS if split in reader.numbering]
    names = list(
        dict.fromkeys([*(name for split in splits for name in reader.numbering[split]), *assembler.seen_names])
    )
    ids = {split: reader.category_ids(names, split) for split in splits}
    scored = next(split for split in ("val", "test", "train") if split in ids)
    dataset = _build(assembler, "coco", dict(zip(names, ids[scored], strict=True)))
    return dataset and replace(dataset, is_official_coco=reader.is_official, split_category_ids=ids)
