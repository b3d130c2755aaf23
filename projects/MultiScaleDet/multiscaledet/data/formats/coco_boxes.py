"""What one COCO annotation says about its box, with the fields that CVAT, Detectron2 and others add."""

from typing import Any

from ..labels import Box, Corners, Findings, read_flags, to_flag, to_number
from ..shapes import box_around, turned_box

Entry = dict[str, Any]
Size = tuple[float, float]  # width, height; 0 if not stated

_BOX_MODES = ("XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS")  # Detectron2's BoxMode, by value
_MODE_NAMES = {
    **{spelling: mode for value, mode in enumerate(_BOX_MODES) for spelling in (str(value), mode, f"BOXMODE.{mode}")},
    "XYXY": "XYXY_ABS",
    "XYWH": "XYWH_ABS",
}
_USUAL_FIELDS = frozenset(("id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation"))


def drop_outline(entry: Entry) -> Entry:
    """A hook for the JSON parser. Outlines take most of a file's memory, and a plain box does not need its own."""
    if "segmentation" in entry and not _is_blank(entry.get("bbox")) and not entry.get("attributes"):
        del entry["segmentation"]
    return entry


def read_annotation(annotation: Entry, name: str, size: Size, findings: Findings, source: str) -> Box | None:
    """None for an object of a video that has left the frame."""
    bbox, outline = annotation.get("bbox"), annotation.get("segmentation")
    if _is_blank(bbox) and (not bbox or outline):
        corners = _box_of_outline(outline)
    else:
        corners = corners_in_mode(bbox, annotation.get("bbox_mode", annotation.get("bbox_format")), size)
    iscrowd, difficult = bool(annotation.get("iscrowd")) and to_flag(annotation["iscrowd"], "iscrowd"), False
    if not _USUAL_FIELDS.issuperset(annotation):
        attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
        if to_flag(attributes.get("outside"), "outside"):
            return None
        if iscrowd and isinstance(outline, dict) and "occluded" in attributes:
            iscrowd = False
            findings.mend(source, "masks read as single objects, although CVAT exports every mask with iscrowd")
        extras = {key: value for key, value in annotation.items() if key not in _USUAL_FIELDS}
        ignored, difficult = read_flags(attributes | extras)
        iscrowd |= ignored
        degrees = to_number(attributes.get("rotation") or extras.get("rotation") or 0, "rotation")
        if extras.get("angle") or attributes.get("angle"):
            findings.mend(source, 'boxes read without their "angle", whose unit and pivot are not known')
        if degrees and not _bounds_outline(corners, outline if attributes else None):
            corners = turned_box(corners, degrees)
    try:
        area = to_number(annotation.get("area") or 0, "area")
    except ValueError:  # the box's own area is used
        area = 0
    return name, *corners, iscrowd, difficult, area


def is_relative_mode(mode: object) -> bool:
    return _mode_name(mode).endswith("REL")


def corners_in_mode(bbox: object, mode: object, size: Size) -> Corners:
    """`mode` is a value or name of Detectron2's BoxMode, or None for COCO's x, y, width, height."""
    name = _mode_name(mode)
    if not isinstance(bbox, list) or len(bbox) != (5 if name == "XYWHA_ABS" else 4):
        raise ValueError("bbox is not [x, y, width, height]" if name == "XYWH_ABS" else f"bbox does not fit {name}")
    x, y, third, fourth, *angle = [to_number(value, "bbox") for value in bbox]
    if angle:  # x and y are then the centre
        return turned_box((x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2), angle[0])
    x2, y2 = (third, fourth) if name.startswith("XYXY") else (x + third, y + fourth)
    if name.endswith("ABS"):
        return x, y, x2, y2
    if not size[0]:
        raise ValueError(f"bbox_mode is {name}, but the image's width and height are not known")
    return x * size[0], y * size[1], x2 * size[0], y2 * size[1]


def _mode_name(mode: object) -> str:
    if mode is None:
        return "XYWH_ABS"
    if name := _MODE_NAMES.get(f"{mode:g}" if isinstance(mode, int | float) else str(mode).upper()):
        return name
    raise ValueError(f"bbox_mode {mode!r:.40} is none of {', '.join(_BOX_MODES)}")


def _is_blank(bbox: Any) -> bool:
    return not bbox or bbox == [0, 0, 0, 0]


def _bounds_outline(corners: Corners, outline: Any) -> bool:
    """Whether the box was fitted to a mask or polygon, which already includes any rotation."""
    if not outline:
        return False
    if isinstance(outline, list) and isinstance(outline[0], list) and len(set(map(str, outline[0]))) <= 4:
        return False  # only the corners of the unturned box
    return all(abs(one - other) <= 1 for one, other in zip(corners, _box_of_outline(outline), strict=True))


def _box_of_outline(outline: Any) -> Corners:
    if isinstance(outline, dict):
        from pycocotools import mask

        try:
            encoded = mask.frPyObjects(outline, *outline["size"]) if isinstance(outline["counts"], list) else outline
            x, y, width, height = mask.toBbox(encoded).tolist()
        except (KeyError, IndexError, TypeError, OverflowError):
            raise ValueError("has no bbox, and its segmentation is not a run-length mask") from None
        return x, y, x + width, y + height
    parts = [part if isinstance(part, list) else [part] for part in outline] if isinstance(outline, list) else []
    values = [to_number(value, "segmentation") for part in parts for value in part]
    if len(values) < 4:
        raise ValueError("has neither a bbox nor a segmentation")
    return box_around(values)
