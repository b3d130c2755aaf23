"""The bridge to Detectron2's DatasetCatalog: our folders as its data sets, and its data sets as our `Dataset`."""

import json
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.catalog import Metadata
from detectron2.utils.file_io import PathManager

from ..errors import InputError
from .assemble import Assembler
from .dataset import finish, load_dataset
from .formats.coco import CocoWriter, is_official, with_spare_ids
from .formats.coco_boxes import drop_outline
from .formats.detectron2_dicts import class_index, read_dicts, write_dicts
from .formats.voc import read_voc_dicts
from .formats.writer import ImageLabels
from .labels import Findings
from .records import Dataset, Record, UserId
from .split_names import SPLITS
from .splits import training_splits

logger = logging.getLogger(__name__)


def register_dataset(name: str, folder: str | os.PathLike[str], *, masks: bool = True) -> list[str]:
    """Put a labelled folder into Detectron2's catalogs as name_train, name_val and, if it has one, name_test.

    The splits are those that training with `data.root=folder` uses. Objects have their masks where the labels give
    them, unless `masks` is False. A second call with the same name reads the folder again. Returns the names.

    >>> register_dataset("pets", "my_folder")
    ['pets_train', 'pets_val']
    >>> cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("pets_train",), ("pets_val",)
    >>> cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(MetadataCatalog.get("pets_train").thing_classes)
    """
    names = [f"{name}_{split}" for split in SPLITS]
    for taken in names:
        if taken in DatasetCatalog and not isinstance(DatasetCatalog[taken], _Registered):
            raise InputError(f"{taken} is already in Detectron2's DatasetCatalog; choose another name than {name}")
    try:
        dataset = load_dataset(folder, masks=masks)
    except InputError as error:
        if "its segmentation is" not in str(error):
            raise
        dataset = load_dataset(folder)
        logger.warning("%s is registered without masks. %s", name, error)
    if list(dataset.splits) != ["test"]:
        dataset = training_splits(dataset)
    for earlier in names:
        DatasetCatalog.pop(earlier, None)
        MetadataCatalog.pop(earlier, None)
    return [register_split(f"{name}_{split}", dataset, split) for split in dataset.splits]


def register_split(name: str, dataset: Dataset, split: str) -> str:
    """Register one split of a loaded data set as `name`, in place of any earlier entry. Returns `name`."""
    DatasetCatalog[name] = registered = _Registered(name, dataset, split)
    MetadataCatalog[name] = _Metadata(
        name=name,
        thing_classes=list(dataset.class_names),
        thing_dataset_id_to_contiguous_id={own: index for index, own in enumerate(registered.category_ids)},
        evaluator_type="coco",
    )
    return name


class _Registered:
    """The catalog's function for one of our splits."""

    def __init__(self, name: str, dataset: Dataset, split: str) -> None:
        self.name, self.dataset, self.split = name, dataset, split
        own = dataset.category_ids_of(split)
        numbers = [number for number in own if isinstance(number, int)]
        # COCOEvaluator names its per-class results in the order of the ids, so they must rise with the classes.
        rising = len(numbers) == len(own) and all(one < other for one, other in pairwise(numbers))
        self.category_ids = numbers if rising else list(range(1, len(own) + 1))

    def __call__(self) -> list[Record]:
        return write_dicts(self.dataset.splits[self.split], self.name, self.dataset.root)

    @cached_property
    def json_file(self) -> str:
        """The labels for COCOEvaluator. The file lasts only as long as this process, so it cannot go stale."""
        writer = CocoWriter(self.dataset.class_names, self.category_ids)
        for record in self():
            objects = record["annotations"]
            boxes, classes = (np.array([one[key] for one in objects]) for key in ("bbox", "category_id"))
            fields = [
                {
                    "area": one["area"],
                    "iscrowd": one["iscrowd"] | one["difficult"],
                    "segmentation": one.get("segmentation", []),
                }
                for one in objects
            ]  # COCO has no difficult objects, and ignores only crowds
            size = record["width"], record["height"]
            writer.add(ImageLabels(record["file_name"], *size, boxes, classes, record["image_id"], fields))
        folder = tempfile.mkdtemp(prefix="multiscaledet-")
        weakref.finalize(self, _remove_folder, folder, os.getpid())
        Path(folder, "labels.json").write_text(writer.text(), encoding="utf-8")
        return str(Path(folder, "labels.json"))


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not a forked worker
        shutil.rmtree(folder, ignore_errors=True)


class _Metadata(Metadata):
    """Writes `json_file` when it is first asked for. Without one, COCOEvaluator would reuse an old conversion."""

    def __getattr__(self, key: str) -> Any:
        if key == "json_file" and isinstance(registered := DatasetCatalog.data.get(self.name), _Registered):
            return registered.json_file
        return super().__getattr__(key)


class _Entry(NamedTuple):
    """One name of the catalog, loaded."""

    name: str
    split: str
    records: Sequence[Record]
    ids: dict[str, UserId]  # class name -> the data's own id, in the order of thing_classes


def dataset_from_catalog(
    names: Mapping[str, str | Sequence[str]], *, masks: bool = False, require_images: bool = True
) -> Dataset:
    """The registered data sets, checked and repaired as a folder is. `names` maps a split to one name or several.

    >>> dataset = dataset_from_catalog({"train": ["voc_2007_trainval", "voc_2012_trainval"], "val": "voc_2007_test"})
    """
    pairs = [(name, split) for split, value in names.items() for name in ([value] if isinstance(value, str) else value)]
    for name, _ in pairs:
        _require_registered(name)
    if own := _own_splits(pairs, masks):
        return own
    findings = Findings()
    entries = [_load(name, split, findings) for name, split in pairs]
    _number_unnamed_classes(entries, findings)
    class_names = list(dict.fromkeys(name for entry in entries for name in entry.ids))
    folders = {Path(record["file_name"]).parent for entry in entries for record in entry.records}
    root = Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))  # noqa: PTH100

    assembler = Assembler(root, findings, require_images, masks)
    numbering: dict[str, dict[str, UserId]] = {}
    for entry in entries:
        if list(entry.ids) != class_names[: len(entry.ids)]:
            findings.mend(
                entry.name, f"thing_classes in another order than those of {entries[0].name}, matched by name"
            )
        numbering.setdefault(entry.split, entry.ids)
        assembler.add_all(read_dicts(entry.records, entry.name, entry.split, list(entry.ids), findings, masks))
    splits = assembler.build(class_names, fractions=False) if assembler.images else {}
    title = ", ".join(name for name, _ in pairs)
    findings.raise_refusals(title)

    ids = with_spare_ids(numbering, class_names)
    scored = next(split for split in ("val", "test", "train") if split in ids)
    label_format = "voc" if all(_is_voc(entry.name) for entry in entries) else "coco"
    official = all(is_official(entry.ids, (record["file_name"] for record in entry.records)) for entry in entries)
    dataset = Dataset(root, label_format, class_names, ids[scored], splits, findings.mended, official, ids)
    return finish(dataset, title, require_images)


def _own_splits(pairs: list[tuple[str, str]], masks: bool) -> Dataset | None:
    """Names that one `register_dataset` made need no second reading, and so train exactly as their folder does."""
    sources = {split: DatasetCatalog[name] for name, split in pairs}
    if len(sources) < len(pairs) or not all(isinstance(source, _Registered) for source in sources.values()):
        return None
    dataset = next(iter(sources.values())).dataset
    if len({source.split for source in sources.values() if source.dataset is dataset}) < len(sources):
        return None
    splits = {split: dataset.splits[source.split] for split, source in sources.items()}
    return replace(
        dataset,
        splits={split: part if masks else replace(part, masks=None) for split, part in splits.items()},
        split_category_ids={split: dataset.category_ids_of(source.split) for split, source in sources.items()},
    )


def _require_registered(name: str) -> None:
    if name not in DatasetCatalog:
        built_in = ("coco_", "keypoints_coco_", "lvis_", "cityscapes_", "voc_20", "ade20k_")
        own = [known for known in DatasetCatalog.list() if not known.startswith(built_in)]
        raise InputError(
            f"{name} is not in Detectron2's DatasetCatalog, which holds {', '.join(own) or 'only the built-in names'}. "
            "Register it in the config file, or in a module that the command is given with --import"
        )


def _is_voc(name: str) -> bool:
    return all(MetadataCatalog.get(name).get(key) is not None for key in ("dirname", "split", "year"))


def _load(name: str, split: str, findings: Findings) -> _Entry:
    metadata = MetadataCatalog.get(name)
    try:
        # Detectron2's VOC loader drops the difficult flags, which scoring needs.
        if _is_voc(name) and DatasetCatalog[name].__module__ == "detectron2.data.datasets.pascal_voc":
            folder = Path(PathManager.get_local_path(metadata.dirname))
            records = read_voc_dicts(folder, metadata.split, metadata.thing_classes, findings)
            findings.raise_refusals(folder)
        else:
            records = list(DatasetCatalog.get(name))
        if not records or not all(isinstance(record, Mapping) and record.get("file_name") for record in records):
            raise ValueError("it is not a list of dicts that each have a file_name")
        records = [{**record, "file_name": _local_path(record["file_name"])} for record in records]
        if metadata.get("json_file") and metadata.get("image_root") is not None:
            _restore_areas(records, Path(PathManager.get_local_path(metadata.json_file)))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"The data set {name} cannot be loaded: {type(error).__name__}: {error}") from error

    classes = [str(one) for one in metadata.get("thing_classes") or []]
    last = {one: index for index, one in enumerate(classes)}  # Roboflow's project category can share a class's name
    own_ids = {index: own for own, index in (metadata.get("thing_dataset_id_to_contiguous_id") or {}).items()}
    ids = {
        one if last[one] == index else f"{one} ({index})": own_ids.get(index, index)
        for index, one in enumerate(classes)
    }
    return _Entry(name, split, records, ids)


def _local_path(file_name: str | os.PathLike[str]) -> str:
    path = os.fspath(file_name)
    return PathManager.get_local_path(path) if "://" in path else path


def _restore_areas(records: list[Record], json_file: Path) -> None:
    """Detectron2's COCO loader drops `area`, by which COCO's scores tell small objects from large ones."""
    content = json.loads(json_file.read_bytes(), object_hook=drop_outline)
    areas = {(one["image_id"], *one.get("bbox", ())): one.get("area") for one in content.get("annotations", [])}
    for record in records:
        record["label_file"] = str(json_file.absolute())
        record["annotations"] = [
            {"area": areas.get((record.get("image_id"), *one.get("bbox", ()))), **one}
            for one in record.get("annotations", [])
        ]


def _number_unnamed_classes(entries: list[_Entry], findings: Findings) -> None:
    """A data set without thing_classes takes another's. If none has any, the classes are called by their numbers."""
    named = next((entry for entry in entries if entry.ids), None)
    count = 0
    for entry in [] if named else entries:
        with findings.reading(entry.name):
            annotations = (one for record in entry.records for one in record.get("annotations") or [])
            count = max(count, 1 + max(map(class_index, annotations), default=-1))
    for entry in entries:
        if not entry.ids:
            entry.ids.update(named.ids if named else {str(index): index for index in range(count)})
            how = f"given those of {named.name}" if named else "whose classes are called by their numbers"
            findings.mend(entry.name, f"data sets without thing_classes, {how}")
