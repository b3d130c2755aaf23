"""Pascal VOC: an XML file for each image, in a devkit or beside the images."""

import colorsys
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from posixpath import basename, dirname, splitext
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..folder import Folder
from ..labels import (
    Box,
    Corners,
    Findings,
    LabelledImage,
    parsing_xml,
    read_flags,
    read_label_bytes,
    read_lines,
    to_flag,
    to_number,
    to_size,
)
from ..masks import NO_MASK, describe_region
from ..paths import fold, tails, without_image_suffix
from ..records import Record
from ..shapes import Region, box_around, polygon_region, turned_box
from ..split_lists import assign_splits, has_image_sets, report_unused_images
from ..split_names import SplitNames
from .writer import ImageLabels, Writer, lines

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_USUAL_TAGS = frozenset(("name", "pose", "truncated", "occluded", "difficult", "bndbox", "part"))


def read_voc(
    folder: Folder, files: list[str], findings: Findings, splits: SplitNames, with_masks: bool
) -> Iterator[LabelledImage]:
    used = set()
    for split, path in assign_splits(folder, files, "XML", findings, splits):
        with findings.reading(path):
            root = _parse(folder.absolute(path))
            objects = [element for element in root.iter("object") if len(element)]
            if root.tag != "annotation" and not objects:
                findings.mend(path, "XML files left out that are not VOC labels")
                continue
            found = [_read_object(element) for element in objects]
            boxes = [box for parts in found for box, _ in parts]
            masks = _masks(Path(folder.absolute(path)), found) if with_masks else []
            name = without_image_suffix(path[:-4])
            image = _find_image(folder, path, root)
            used.add(image)
            expected = image or folder.absolute(name.replace("Annotations/", "JPEGImages/") + ".jpg")
            yield LabelledImage(
                split,
                path,
                expected,
                bool(image),
                basename(name),
                _stated_size(root),
                boxes,
                masks,
                folder.absolute(path),
            )
    if not has_image_sets(folder):
        report_unused_images(folder, used, "XML", findings)


def read_voc_dicts(devkit: Path, split: str, class_names: Sequence[str], findings: Findings) -> list[Record]:
    """The images of one list as Detectron2's dicts, for a data set that `register_pascal_voc` registered."""
    records = []
    for image_id in filter(None, read_lines(str(devkit / f"ImageSets/Main/{split}.txt"))):
        with findings.reading(path := f"Annotations/{image_id}.xml"):
            root = _parse(str(devkit / path))
            annotations = []
            objects = (element for element in root.iter("object") if len(element))
            for (name, *corners, iscrowd, difficult, _), _mask in (box for one in objects for box in _read_object(one)):
                if name not in class_names:
                    raise ValueError(f"the class {name!r} is not among the registered class names")
                box = {"bbox": corners, "bbox_mode": "XYXY_ABS", "iscrowd": iscrowd, "difficult": difficult}
                annotations.append(box | {"category_id": class_names.index(name)})
            width, height = _stated_size(root)
            image = {
                "file_name": str(devkit / f"JPEGImages/{image_id}.jpg"),
                "image_id": image_id,
                "label_file": str(devkit / path),
            }
            records.append(image | {"width": width, "height": height, "annotations": annotations})
    return records


def _parse(path: str) -> Element:
    with parsing_xml(read_label_bytes(path)) as data:
        root = ElementTree.fromstring(data)
    if root.tag != "annotation":  # in a namespace, or in capitals
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _stated_size(root: Element) -> tuple[float, float]:
    size = root.find("size")
    return (0.0, 0.0) if size is None else to_size(size.findtext("width"), size.findtext("height"))


def _read_object(element: Element) -> list[tuple[Box, bytes]]:
    """Its boxes, each with a description of its mask."""
    name = (element.findtext("name") or "").strip()
    if not name:
        raise ValueError("an <object> has no <name>")
    regions = [Region(_read_bndbox(box)) for box in element.findall("bndbox")]  # not those of its <part>s
    if regions and all(child.tag in _USUAL_TAGS for child in element):
        flags = False, to_flag(element.findtext("difficult"), "difficult")
        return [((name, *region.corners, *flags, 0.0), NO_MASK) for region in regions]

    fields = {child.tag.lower(): (child.text or "").strip() for child in element}
    for attribute in element.iterfind("attributes/attribute"):  # CVAT's
        if value := (attribute.findtext("value") or "").strip():
            fields[(attribute.findtext("name") or "").strip().lower()] = value
    if any(to_flag(fields.get(key), key) for key in ("deleted", "outside")):
        return []
    degrees = to_number(fields.get("rotation") or 0, "rotation")
    regions = [Region(turned_box(region.corners, degrees)) for region in regions]
    if (turned := element.find("robndbox[cx]")) is not None:
        regions = [Region(_read_robndbox(turned))]
    elif outline := _read_polygon(element):
        regions = [region._replace(mask=outline.mask) for region in regions] or [outline]
    elif not regions and (box := element.find("segm/box")) is not None:  # a mask of the LabelMe website
        regions = [Region(box_around([to_number(box.findtext(corner), corner) for corner in _CORNERS]))]
    if not regions:
        raise ValueError(f"the object {name!r} has no <bndbox>")
    return [((name, *region.corners, *read_flags(fields), 0.0), region.mask) for region in regions]


def _read_bndbox(box: Element) -> Corners:
    x1, y1, x2, y2 = [to_number(box.findtext(corner), corner) for corner in _CORNERS]
    # Pixels count from 1 and both ends are inside the box, so the lower end moves, whichever tag holds it.
    x1, x2 = (x1 - 1, x2) if x1 <= x2 else (x1, x2 - 1)
    y1, y2 = (y1 - 1, y2) if y1 <= y2 else (y1, y2 - 1)
    return x1, y1, x2, y2


def _read_robndbox(box: Element) -> Corners:
    """roLabelImg's turned box: a centre, a size and an angle in radians."""
    x, y, width, height, angle = [to_number(box.findtext(tag), tag) for tag in ("cx", "cy", "w", "h", "angle")]
    return turned_box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle))


def _read_polygon(element: Element) -> Region | None:
    """Roboflow writes <x1>, <y1>, <x2>, ...; the LabelMe website writes a <pt> with <x> and <y> for each point."""
    tags = (tag for tag in element.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", tag.tag))
    outline = [to_number(tag.text, "a polygon's point") for tag in tags]
    return polygon_region(outline) if outline else None


def _masks(labels: Path, objects: list[list[tuple[Box, bytes]]]) -> list[bytes]:
    """In SegmentationObject's images, the XML file's first object has the value 1, its second 2, and so on."""
    path = labels.parent.parent / "SegmentationObject" / f"{labels.stem}.png"
    if not path.is_file():
        return [mask for parts in objects for _, mask in parts]
    return [describe_region(str(path), number) for number, parts in enumerate(objects, 1) for _ in parts]


def _find_image(folder: Folder, path: str, root: Element) -> str | None:
    """The XML file's own name comes first, because <filename> goes stale when files are renamed."""
    if not folder.images:
        return None
    stem, filename = basename(path)[:-4], (root.findtext("filename") or "").strip()
    agrees = without_image_suffix(basename(fold(filename))) == fold(stem)
    near = f"{dirname(path)}/"  # the name of train/test1.xml says nothing of its split
    hint = root.findtext("path") or f"{root.findtext('folder')}/{filename}"
    own_name = tails(filename)[-1] if agrees else stem
    return folder.find_image(own_name, near, hint) or folder.find_image(filename, near, hint)


class VocWriter(Writer):
    """The devkit's layout, with CVAT's labelmap.txt and image list, and a class list for labelImg."""

    image_folder = "JPEGImages"

    def add(self, image: ImageLabels) -> dict[str, str]:
        self.file_names.append(image.file_name)
        root = ElementTree.Element("annotation")
        _add_children(root, folder=self.image_folder, filename=image.file_name)
        _add_children(ElementTree.SubElement(root, "size"), width=image.width, height=image.height, depth=3)
        for box, index in zip(image.boxes.round().astype(int).tolist(), image.classes.tolist(), strict=True):
            x1, y1 = min(box[0] + 1, image.width), min(box[1] + 1, image.height)  # pixels count from 1
            element = ElementTree.SubElement(root, "object")
            _add_children(element, name=self.class_names[index], pose="Unspecified", truncated=0, difficult=0)
            corners = {"xmin": x1, "ymin": y1, "xmax": max(box[2], x1), "ymax": max(box[3], y1)}
            _add_children(ElementTree.SubElement(element, "bndbox"), **corners)
        ElementTree.indent(root)
        return {f"Annotations/{splitext(image.file_name)[0]}.xml": ElementTree.tostring(root, "unicode") + "\n"}

    def finish(self) -> dict[str, str]:
        hues = (index * 0.382 % 1 for index in range(len(self.class_names)))
        colours = (",".join(f"{255 * value:.0f}" for value in colorsys.hsv_to_rgb(hue, 0.8, 1)) for hue in hues)
        rows = [f"{name}:{colour}::" for name, colour in zip(self.class_names, colours, strict=True)]
        return {
            "ImageSets/Main/default.txt": lines(splitext(name)[0] for name in self.file_names),
            "labelmap.txt": lines(["# label:color_rgb:parts:actions", *rows]),
            "classes.txt": lines(self.class_names),
        }


def _add_children(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = re.sub(r"[\x00-\x1f\ud800-\udfff]", "", str(value))  # not in XML
