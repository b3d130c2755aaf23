"""LabelMe: a JSON file for each image, as LabelMe, AnyLabeling and X-AnyLabeling save it."""

import base64
import hashlib
import io
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from posixpath import basename, dirname, join, normpath, splitext
from typing import Any

import numpy as np
from PIL import Image

from ...files import make_folder, replacing
from ..cache import cache_file
from ..folder import Folder
from ..images import MAX_PIXELS
from ..labels import NO_AREA, Findings, LabelledImage, read_flags, read_head, to_number, to_size
from ..paths import fold, is_image, without_image_suffix
from ..shapes import Region, Shape, box_around, ellipse_region, join_groups, pixel_region, polygon_region
from ..split_lists import assign_splits, report_unused_images
from ..split_names import SplitNames

_OWN_KEY = re.compile(rb'"(shapes|imagePath|imageData)"\s*:')
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_OUTLINES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
_NOT_OBJECTS = ("__ignore__", "_background_")


def find_labelme(folder: Folder) -> list[str]:
    return [path for path in folder.ending_in(".json") if _OWN_KEY.search(read_head(folder.absolute(path)))]


def read_labelme(folder: Folder, files: list[str], findings: Findings, splits: SplitNames) -> Iterator[LabelledImage]:
    # A file that was cut off too early to be recognised must not pass for an unlabelled image.
    files = sorted({*files, *(path for path in folder.ending_in(".json") if folder.has_image_named(path))})
    used = set()
    for split, path in assign_splits(folder, files, "JSON", findings, splits):
        with findings.reading(path):
            try:
                content = json.loads(Path(folder.absolute(path)).read_bytes())
            except (json.JSONDecodeError, RecursionError) as error:
                raise ValueError(f"not valid JSON ({error})") from None
            if not isinstance(content, dict) or not {"shapes", "imagePath"} & set(content):
                findings.mend(path, "JSON files left out that are not LabelMe labels")
                continue
            boxes, masks = join_groups(_read_shapes(content.get("shapes"), path, findings))
            written = str(content.get("imagePath") or "").strip()
            if content.get("imageData") and not _has_own_image(folder, path, written):
                image: str | None = _unpack_image(folder.root, path, content["imageData"])
                findings.mend(path, "images taken from inside their JSON files")
            else:
                image = _find_image(folder, path, written)
            used.add(image)
            name = without_image_suffix(splitext(path)[0])
            size = to_size(content.get("imageWidth"), content.get("imageHeight"))
            expected = image or folder.absolute(f"{name}.jpg")
            yield LabelledImage(
                split, path, expected, bool(image), basename(name), size, boxes, masks, folder.absolute(path)
            )
    report_unused_images(folder, used, "JSON", findings)


def _read_shapes(entries: Any, source: str, findings: Findings) -> list[Shape]:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError('"shapes" is missing, or is not a list of objects')
    shapes = []
    for entry in entries:
        label = "" if entry.get("label") is None else str(entry["label"]).strip()
        kind = entry.get("shape_type") or "polygon"
        if kind in _WITHOUT_AREA:
            findings.mend(source, NO_AREA)
        elif label in _NOT_OBJECTS:
            findings.mend(source, f"shapes left out that are labelled {label}")
        elif not label:
            raise ValueError("a shape has no label")
        else:
            fields = {"difficult": entry.get("difficult")}
            for key in ("flags", "attributes"):
                fields |= entry[key] if isinstance(entry.get(key), dict) else {}
            group = None if entry.get("group_id") in (None, "") else str(entry["group_id"])
            shapes.append(Shape(label, _read_region(kind, entry), group, *read_flags(fields)))
    return shapes


def _read_region(kind: object, entry: dict[str, Any]) -> Region:
    points = entry.get("points")
    if not points or not isinstance(points, list) or not all(isinstance(p, list) and len(p) == 2 for p in points):
        raise ValueError(f"the points of a {kind} are not a list of [x, y]")
    values = [to_number(value, "a point") for point in points for value in point]
    if kind in ("rectangle", "cuboid"):  # two corners in any order, or all of them
        return Region(box_around(values))
    if kind in _OUTLINES:
        return polygon_region(values)
    if kind == "circle" and len(points) == 2:  # the centre, and a point on the rim
        radius = math.dist(values[:2], values[2:])
        return ellipse_region(values[0], values[1], radius, radius)
    if kind == "mask":
        left, top, right, bottom = box_around(values)
        if not entry.get("mask"):
            return Region((left, top, right + 1, bottom + 1))
        return pixel_region(_decode_mask(entry["mask"]), round(left), round(top))
    raise ValueError(f"a shape of type {kind!r:.40} with {len(points)} points is not one that LabelMe draws")


def _decode(text: object, name: str) -> bytes:
    try:
        return base64.b64decode(str(text).rpartition(",")[2])  # web tools put "data:image/png;base64," in front
    except ValueError:
        raise ValueError(f"its {name} is not base64") from None


def _decode_mask(text: object) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(_decode(text, "mask"))) as image:
            if image.width * image.height <= MAX_PIXELS:
                return np.asarray(image if image.mode == "P" else image.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError):
        pass
    raise ValueError("a mask is not an image that can be read")


def _find_image(folder: Folder, path: str, written: str) -> str | None:
    """`imagePath` goes stale when files are renamed or copied, so one with another name than the file's comes last."""
    stem, near = without_image_suffix(splitext(basename(path))[0]), f"{dirname(path)}/"
    agrees = without_image_suffix(basename(fold(written))) == fold(stem)
    return (None if agrees else folder.find_image(stem, near)) or folder.find_image(written, near)


def _has_own_image(folder: Folder, path: str, written: str) -> bool:
    """Beside the file or just where it says. An image of the same name elsewhere is less sure than an embedded one."""
    try:
        image = _find_image(folder, path, written)
    except ValueError:  # several match
        return False
    home = dirname(folder.absolute(path))
    return image is not None and (dirname(image) == home or fold(image) == normpath(join(fold(home), fold(written))))


def _unpack_image(root: Path, path: str, text: object) -> str:
    """Into the cache, since the user's folder is never changed. Images are read by content, whatever their suffix."""
    data = _decode(text, "imageData")
    key = hashlib.sha256(data + path.encode(errors="replace")).hexdigest()[:24]
    name = splitext(basename(path))[0]
    suffix = "" if is_image(name) else ".png" if data.startswith(b"\x89PNG") else ".jpg"
    image = cache_file(root, "embedded").with_suffix("") / key / f"{name}{suffix}"
    if not image.is_file():
        make_folder(image.parent)
        with replacing(image, tag=f".{os.getpid()}") as partial:
            partial.write_bytes(data)
    return str(image)
