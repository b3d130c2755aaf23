"""Pascal VOC: one XML file an image, in a devkit or beside the images."""

import colorsys
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from posixpath import basename, dirname, splitext
from xml.etree import ElementTree

from ..folder import Folder, split_of
from ..labels import (
    NO_TEST_LABELS,
    Box,
    Findings,
    LabelledImage,
    read_label_bytes,
    read_lines,
    to_flag,
    to_number,
    to_size,
)
from ..masks import describe_region
from ..paths import fold, tails, without_image_suffix
from .writer import ImageLabels, Writer, lines

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LIST_FILE = re.compile(r"(?P<base>(?:.*/)?)imagesets/(?:main/)?(?P<name>[^/]+)\.txt")


def read_voc(folder: Folder, findings: Findings, with_masks: bool) -> Iterator[LabelledImage]:
    used = set()
    for split, path in _assign_splits(folder, findings):
        with findings.reading(path):
            root = _parse(read_label_bytes(folder.absolute(path)))
            objects = list(root.iter("object"))
            if root.tag != "annotation" and not objects:
                findings.mend(path, "XML files left out that are not VOC labels")
                continue
            boxes = [box for element in objects if len(element) for box in _read_object(element)]
            size = root.find("size")
            stated = (0.0, 0.0) if size is None else to_size(size.findtext("width"), size.findtext("height"))
            name = without_image_suffix(path[:-4])
            image = _find_image(folder, path, (root.findtext("filename") or "").strip())
            used.add(image)
            expected = image or folder.absolute(name.replace("Annotations/", "JPEGImages/") + ".jpg")
            masks = _describe_masks(Path(folder.absolute(path)), objects) if with_masks else []
            yield LabelledImage(split, path, expected, bool(image), basename(name), stated, boxes, masks)
    if not any(_LIST_FILE.fullmatch(fold(path)) for path in folder.ending_in(".txt")):
        for path in folder.images:
            if folder.absolute(path) not in used:
                findings.mend(path, "images left out that have no XML file")


def _parse(data: bytes) -> ElementTree.Element:
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise ValueError("declares XML entities, which labels do not need and which are not read")
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"not well-formed XML ({error})") from None
    except ValueError as error:
        raise ValueError(f"{error}; save it as UTF-8") from None
    if root.tag != "annotation":  # in a namespace, or in capitals
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _read_object(element: ElementTree.Element) -> Iterator[Box]:
    name = (element.findtext("name") or "").strip()
    if not name:
        raise ValueError("an <object> has no <name>")
    boxes = element.findall("bndbox")  # direct children: a <part> has a box of its own
    if not boxes:
        raise ValueError(f"the object {name!r} has no <bndbox>")
    difficult = to_flag(element.findtext("difficult"), "difficult")
    for box in boxes:
        x1, y1, x2, y2 = [to_number(box.findtext(corner), corner) for corner in _CORNERS]
        # Pixels count from 1 and both ends are inside, so the lower end moves, whichever tag holds it.
        x1, x2 = (x1 - 1, x2) if x1 <= x2 else (x1, x2 - 1)
        y1, y2 = (y1 - 1, y2) if y1 <= y2 else (y1, y2 - 1)
        yield name, x1, y1, x2, y2, False, difficult, 0.0


def _describe_masks(labels: Path, objects: list[ElementTree.Element]) -> list[bytes]:
    """In SegmentationObject's images, the XML file's first object is 1, its second 2, and so on."""
    path = labels.parent.parent / "SegmentationObject" / f"{labels.stem}.png"
    if not path.is_file():
        return []
    numbered = enumerate(objects, 1)
    return [describe_region(str(path), number) for number, element in numbered for _ in element.findall("bndbox")]


def _find_image(folder: Folder, path: str, filename: str) -> str | None:
    """The XML file's own name comes first, because <filename> goes stale when files are renamed."""
    if not folder.images:
        return None
    stem = basename(path)[:-4]
    agrees = without_image_suffix(basename(fold(filename))) == fold(stem)
    near = f"{dirname(path)}/"  # the name of train/test1.xml says nothing of its split
    return folder.find_image(tails(filename)[-1] if agrees else stem, near) or folder.find_image(filename, near)


def _assign_splits(folder: Folder, findings: Findings) -> Iterator[tuple[str, str]]:
    """(split, XML file), by the ImageSets lists of each devkit year, and elsewhere by the names of the folders."""
    unclaimed = folder.ending_in(".xml")
    for base, lists in sorted(_find_lists(folder).items(), reverse=True):  # inner folders first
        inside = {path: key[len(base) : -4] for path in unclaimed if (key := fold(path)).startswith(base)}
        by_name: dict[str, list[str]] = defaultdict(list)
        for path, key in inside.items():
            for tail in tails(without_image_suffix(key)):
                by_name[tail].append(path)
        members = {name: _read_list(folder, path, by_name, findings) for name, path in lists.items()}
        listed = {path for paths in members.values() for path in paths}
        if not listed:
            continue
        in_val = {path for name, paths in members.items() if split_of(name) == "val" for path in paths}
        pairs = (
            (split_of(name) or "train", path)
            for name, paths in members.items()
            for path in paths
            if not (name.endswith(("trainval", "train_val")) and path in in_val)
        )
        yield from dict.fromkeys(pairs)
        for path in inside:
            if path not in listed:
                findings.mend(path, "XML files left out that no list in ImageSets names")
        unclaimed = [path for path in unclaimed if path not in inside]
    for path in unclaimed:
        yield split_of(dirname(path)) or "train", path


def _find_lists(folder: Folder) -> dict[str, dict[str, str]]:
    """Folder -> list name -> file. Lists for one class (cat_train.txt) count only where there are no others."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for path in folder.ending_in(".txt"):
        if match := _LIST_FILE.fullmatch(fold(path)):
            found[match["base"]][match["name"]] = path
    for base, lists in found.items():
        named = {name: path for name, path in lists.items() if split_of(name) or name == "default"}
        whole = {name: path for name, path in named.items() if "_" not in name or name == "train_val"}
        found[base] = whole or named or lists
    return found


def _read_list(folder: Folder, path: str, by_name: dict[str, list[str]], findings: Findings) -> list[str]:
    """The XML files of a list, whose lines are ids, file names or paths, perhaps followed by a class's 1, 0 or -1."""
    members, missing = [], []
    with findings.reading(path):
        for line in filter(None, read_lines(folder.absolute(path))):
            matches = by_name.get(fold(line)) or _match_loosely(fold(line), by_name)
            if len(matches) > 1:  # A and a, or a copy in a deeper folder
                matches = [match for match in matches if match.endswith(f"/{line}.xml")] or matches
                depth = min(match.count("/") for match in matches)
                matches = [match for match in matches if match.count("/") == depth]
            if len(matches) > 1:
                findings.refuse(path, f"{line} could be {' or '.join(matches)}")
            members += matches[:1]
            if not matches:
                missing.append(line)
    if missing and not members and split_of(basename(path)) == "test":  # VOC2012's test labels are not public
        findings.mend(path, NO_TEST_LABELS)
    else:
        for line in missing:
            findings.refuse(f"{line}.xml", f"listed in {path}, but not found")
    return members


def _match_loosely(line: str, by_name: dict[str, list[str]]) -> list[str]:
    for entry in (line, re.sub(r"\s+(-1|0|1)$", "", line)):
        for tail in tails(without_image_suffix(entry.strip('"').removesuffix(".xml"))):
            if tail in by_name:
                return by_name[tail]
    return []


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


def _add_children(parent: ElementTree.Element, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = re.sub(r"[\x00-\x1f\ud800-\udfff]", "", str(value))  # not in XML
