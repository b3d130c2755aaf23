"""Reading a labelled folder, whatever its format and layout."""

import os
from dataclasses import replace
from pathlib import Path

from multiscaledet.data.assemble import Assembler
from multiscaledet.data.coco import CocoReader
from multiscaledet.data.folder import SPLITS, Folder
from multiscaledet.data.labels import Findings
from multiscaledet.data.records import Dataset, UserId
from multiscaledet.data.voc import holds_voc, read_voc
from multiscaledet.data.yolo import YoloReader, find_name_lists, find_yaml
from multiscaledet.errors import InputError

__all__ = ["Dataset", "load_dataset"]


def load_dataset(root: str | os.PathLike[str], *, require_images: bool = True) -> Dataset:
    """Read Pascal VOC, COCO or YOLO labels from a folder, or from one COCO JSON or YOLO YAML file.

    Raises one InputError that names every file that cannot be read rightly. Scoring passes `require_images=False`.
    """
    path = Path(os.path.abspath(os.path.expanduser(root)))  # noqa: PTH100, PTH111 (links keep their names)
    folder, chosen = _open_folder(path)
    assembler = Assembler(folder, Findings(), require_images)
    if chosen:
        dataset = _load_coco(assembler, [chosen]) if path.suffix.lower() == ".json" else _load_yolo(assembler, [chosen])
    elif folder.ending_in(".txt") and (descriptions := find_yaml(folder)):
        dataset = _load_yolo(assembler, descriptions)
    elif holds_voc(folder):
        dataset = _load_voc(assembler)
    else:
        dataset = _load_coco(assembler, folder.ending_in(".json"))
        if dataset is None and (descriptions := find_yaml(folder) or find_name_lists(folder)):
            dataset = _load_yolo(assembler, descriptions)
    assembler.findings.raise_refusals(path)
    if dataset is None:
        raise InputError(
            f"{path}: no labelled images found. Expected Pascal VOC (an XML file for each image), COCO (a JSON file "
            "with images, annotations and categories) or YOLO (a text file for each image, and data.yaml or classes.txt)"
        )
    return replace(dataset, root=path)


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
    assembler.add_all(read_voc(assembler.folder, assembler.findings))
    return _build(assembler, "voc", {name: index for index, name in enumerate(sorted(assembler.seen_names))})


def _load_yolo(assembler: Assembler, descriptions: list[str]) -> Dataset | None:
    description = min(descriptions, key=lambda path: (path.count("/"), Path(path).stem != "data", path))
    if len(descriptions) > 1:
        assembler.findings.mend(description, "chosen among several files with class names")
    reader = YoloReader(assembler.folder, assembler.findings, description)
    assembler.add_all(reader.read(), needs_size=True)
    ids: dict[str, UserId] = {}
    for index, name in enumerate(reader.class_names):
        ids.setdefault(name, index)
    return _build(assembler, "yolo", ids)


def _load_coco(assembler: Assembler, files: list[str]) -> Dataset | None:
    reader = CocoReader(assembler.folder, assembler.findings)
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
