"""Detectron2's dataset dicts, as the functions in its DatasetCatalog return them and its own code reads them."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...errors import InputError
from ...files import make_folder, replacing
from ..cache import cache_file
from ..images import needs_mapping, read_header, read_image
from ..labels import MAX_CLASSES, Box, Findings, LabelledImage, read_flags, to_number, to_size
from ..masks import describe_patch, describe_segmentation
from ..records import Record, Records
from .coco import user_id
from .coco_boxes import corners_in_mode, is_relative_mode

logger = logging.getLogger(__name__)


def read_dicts(
    records: Iterable[Record], name: str, split: str, class_names: Sequence[str], findings: Findings, with_masks: bool
) -> Iterator[LabelledImage]:
    """`name` is the catalog's name for `records`. Each `category_id` is an index into `class_names`."""
    for position, record in enumerate(records):
        path = os.path.abspath(record["file_name"])  # noqa: PTH100 (links keep their names)
        source = f"{name} ({record['file_name']})"
        with findings.reading(source):
            annotations, found = record.get("annotations") or [], Path(path).is_file()
            size = to_size(record.get("width"), record.get("height"))
            if found and not size[0] and any(is_relative_mode(one.get("bbox_mode")) for one in annotations):
                header = read_header(path, verify=False)
                size = (header.height, header.width) if header.orientation >= 5 else (header.width, header.height)
            boxes = [_read_box(annotation, class_names, size) for annotation in annotations]
            masks = [_describe(annotation.get("segmentation")) for annotation in annotations] if with_masks else []
            image_id = user_id(_plain(record.get("image_id", position)))  # as in Detectron2's COCO export
            yield LabelledImage(split, source, path, found, image_id, size, boxes, masks, record.get("label_file", ""))


def class_index(annotation: Mapping[str, Any]) -> int:
    index = to_number(_plain(annotation.get("category_id")), "category_id")
    if not (0 <= index < MAX_CLASSES and index.is_integer()):
        raise ValueError(f"category_id {index:g} is not the index of a class")
    return int(index)


def _read_box(annotation: Mapping[str, Any], class_names: Sequence[str], size: tuple[float, float]) -> Box:
    index = class_index(annotation)
    if index >= len(class_names):
        raise ValueError(f"category_id {index} is not among the {len(class_names)} thing_classes, which count from 0")
    if annotation.get("bbox_mode") is None:
        raise ValueError("an annotation has no bbox_mode, such as BoxMode.XYXY_ABS or BoxMode.XYWH_ABS")
    corners = corners_in_mode(_plain(annotation.get("bbox")), _plain(annotation["bbox_mode"]), size)
    flags = read_flags({key: value for key, value in annotation.items() if np.isscalar(value)})
    return class_names[index], *corners, *flags, to_number(annotation.get("area") or 0, "area")


def _describe(segmentation: Any) -> bytes:
    """Detectron2 also takes a mask as an (H, W) array, and run lengths as bytes."""
    if isinstance(segmentation, np.ndarray) and segmentation.ndim == 2:
        return describe_patch(segmentation != 0, 0, 0)
    if isinstance(segmentation, dict) and isinstance(counts := segmentation.get("counts"), bytes):
        return describe_segmentation(segmentation | {"counts": counts.decode("ascii")})
    return describe_segmentation(_plain(segmentation))


def _plain(value: Any) -> Any:
    """Arrays, tensors and tuples as lists, and their scalars as Python's."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def write_dicts(records: Records, name: str, root: Path) -> list[Record]:
    """Dicts that Detectron2's DatasetMapper, Visualizer and evaluators take as they are."""
    ids = records.image_ids
    if len(set(map(type, ids))) > 1:  # pycocotools matches nothing once it has sorted numbers among strings
        ids = list(map(str, ids))
    with_masks, dicts = _masks_are_usable(records, name), []
    for index, record in enumerate(records):
        if with_masks and records.masks:
            masks = records.masks.select(slice(*records.offsets[index : index + 2]))
            try:
                outlines = masks.polygons(record["height"], record["width"])
            except ValueError as error:
                raise InputError(f"{record['file_name']}: its masks cannot be drawn: {error}") from error
            for annotation, polygons in zip(record["annotations"], outlines, strict=True):
                x1, y1, x2, y2 = annotation["bbox"]
                annotation["segmentation"] = polygons or [[x1, y1, x2, y1, x2, y2, x1, y2]]
        kept = {key: record[key] for key in ("height", "width", "annotations")}
        dicts.append({"file_name": _plain_image(record, root), "image_id": ids[index], **kept})
    return dicts


def _masks_are_usable(records: Records, name: str) -> bool:
    """Detectron2 needs a mask for every object or for none. Where a few lack one, their boxes stand in."""
    present = records.masks.present if records.masks else np.zeros(0, bool)
    usable = bool(present.any() and present.mean() >= 0.5)
    if present.any() and not present.all():
        outcome = "the others' boxes stand in for theirs" if usable else "no masks are registered"
        logger.warning("%s: only %d of %d objects have a mask, so %s.", name, present.sum(), len(present), outcome)
    return usable


def _plain_image(record: Record, root: Path) -> str:
    """The image's path, or that of an 8-bit copy in the cache if Detectron2 would see another picture than we do.

    Detectron2 obeys every EXIF turn, clips pixels of more than 8 bits, and drops transparency.
    """
    path = Path(record["file_name"])
    if not record["ignore_exif"] and not needs_mapping(str(path)):
        return str(path)
    version = repr([path, path.stat().st_mtime_ns, path.stat().st_size, record["ignore_exif"], record.get("intensity")])
    key = hashlib.sha256(version.encode()).hexdigest()[:24]
    copy = cache_file(root, "8-bit").with_suffix("") / key / f"{path.stem}.png"
    if not copy.is_file():
        make_folder(copy.parent)
        with replacing(copy, tag=f".{os.getpid()}", sync=False) as partial:
            Image.fromarray(read_image(record)[..., ::-1]).save(partial, "PNG", compress_level=1)
    return str(copy)
