"""CVAT's own XML, "for images" and "for video", as a job, a task or a project exports it."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from posixpath import basename, dirname, splitext
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from ..folder import Folder
from ..images import MAX_PIXELS
from ..labels import (
    NO_AREA,
    NO_TEST_LABELS,
    Findings,
    LabelledImage,
    parsing_xml,
    read_flags,
    read_head,
    to_flag,
    to_number,
    to_size,
)
from ..masks import pixels_of_runs
from ..paths import fold
from ..shapes import Region, Shape, box_around, ellipse_region, join_groups, pixel_region, polygon_region, turned_box
from ..split_names import SplitNames, split_of
from .cvat_frames import Task, find_frames, read_tasks

_OWN_TAGS = re.compile(rb"<annotations[\s>].*?<(version|meta|image|track)[\s>]", re.DOTALL)
_WITH_AREA = ("box", "polygon", "ellipse", "mask", "cuboid")
_WITHOUT_AREA = ("polyline", "points", "skeleton")
_BOX_NUMBERS = ("xtl", "ytl", "xbr", "ybr")
_NO_FRAMES = (
    'its tracks label a video, whose frames are not found; export from CVAT with "Save images", or put the frames '
    "into images/ as frame_000000.jpg and so on"
)
_SNIFFED_FILES = 1000  # among more XML files, those named after an image are taken for VOC's without a look


def find_cvat(folder: Folder) -> list[str]:
    files = folder.ending_in(".xml")
    if len(files) > _SNIFFED_FILES:
        files = [path for path in files if not folder.has_image_named(path)]
    heads = ((path, read_head(folder.absolute(path))) for path in files)
    return [path for path, head in heads if _OWN_TAGS.search(head) and b"<object>" not in head]


@dataclass
class CvatReader:
    """Yields the images of every CVAT file, and collects the labels that each declares."""

    folder: Folder
    findings: Findings
    splits: SplitNames
    require_images: bool
    _declared: dict[str, None] = field(default_factory=dict)
    _projects: set[str] = field(default_factory=set)  # files whose subsets have folders
    _without_area: set[str | None] = field(default_factory=set)

    def read(self, files: list[str]) -> Iterator[LabelledImage]:
        for path in files:
            with self.findings.reading(path):
                images = list(self._read_file(path))
                if not any(image.boxes for image in images if image.split == "test"):
                    if any(image.split == "test" for image in images):
                        self.findings.mend(path, NO_TEST_LABELS)
                    images = [image for image in images if image.split != "test"]
                yield from images

    def class_names(self, used: list[str]) -> list[str]:
        """In CVAT's order, without the labels that only tags, points and lines have."""
        declared = [name for name in self._declared if name in used or name not in self._without_area]
        return declared + sorted(set(used) - set(declared))

    def _read_file(self, path: str) -> Iterator[LabelledImage]:
        tasks = {"": Task()}
        tracks: dict[Task, dict[int, list[Shape]]] = defaultdict(lambda: defaultdict(list))
        drawn: set[tuple[Task, int]] = set()  # the frames for which the file itself has a shape
        has_images = False
        for element in _top_elements(self.folder.absolute(path)):
            task = tasks.get(element.get("task_id", "")) or next(iter(tasks.values()))
            task = task._replace(subset=element.get("subset") or task.subset)
            if element.tag == "meta":
                tasks = read_tasks(element)
                self._read_labels(element)
            elif element.tag == "image":
                has_images = True
                name = (element.get("name") or "").strip()
                with self.findings.reading(f"{path} ({name})"):
                    shapes = [shape for child in element if (shape := self._read_shape(child, child, path))]
                    size = to_size(element.get("width"), element.get("height"))
                    yield self._image(path, name, task.subset, size, shapes, self._find_image(path, name, task.subset))
            elif element.tag == "track":
                with self.findings.reading(f"{path} (track {element.get('id')})"):
                    for frame, child in _track_frames(element, task.step):
                        shape = self._read_shape(child, element, path)
                        # A group of tracks holds several objects more often than the parts of one.
                        tracks[task][frame] += [shape._replace(group=None)] if shape else []
                        if shape and child.get("frame"):
                            drawn.add((task, frame))
        if has_images and tracks:
            raise ValueError('it has both <image> and <track> elements; export it again as "CVAT for images"')
        if not has_images:
            yield from self._frames(path, list(tasks.values()), tracks, drawn)

    def _frames(
        self, path: str, tasks: list[Task], tracks: dict[Task, dict[int, list[Shape]]], drawn: set[tuple[Task, int]]
    ) -> Iterator[LabelledImage]:
        frames = list(find_frames(self.folder, path, tasks, tracks, self.findings))
        any_found = any(image for *_, image in frames)
        if frames and self.require_images and not any_found:
            raise ValueError(_NO_FRAMES)
        for task, frame, image in frames:
            if image or not any_found or (task, frame) in drawn:  # any other was deleted in CVAT
                name = basename(image) if image else f"frame_{frame:06d}"
                yield self._image(path, name, task.subset, task.size, tracks[task].get(frame, []), image)

    def _read_labels(self, meta: Element) -> None:
        for label in meta.iterfind(".//labels/label"):
            name = (label.findtext("name") or "").strip()
            if name and not label.findtext("parent"):  # a parent is the skeleton that a point belongs to
                self._declared[name] = None
                if label.findtext("type") in ("tag", *_WITHOUT_AREA):
                    self._without_area.add(name)

    def _read_shape(self, element: Element, owner: Element, source: str) -> Shape | None:
        """`owner` has the label: the track, or the shape itself."""
        label = (owner.get("label") or "").strip()
        if element.tag not in _WITH_AREA:
            self._without_area.add(label)
            if element.tag in _WITHOUT_AREA:
                self.findings.mend(source, NO_AREA)
            return None
        if to_flag(element.get("outside"), "outside"):
            return None
        if not label:
            raise ValueError(f"a <{element.tag}> has no label")
        flags = read_flags({child.get("name", ""): child.text for child in element.iterfind("attribute")})
        group = owner.get("group_id")
        return Shape(label, _read_region(element), None if group in (None, "", "0") else group, *flags)

    def _find_image(self, path: str, name: str, subset: str) -> str | None:
        """A project keeps each subset's images in a folder of its name, and names may repeat between subsets."""
        if not subset:
            return self.folder.find_image(name, path)
        own = self._subset_folders.get((dirname(path), fold(subset)))
        if own is None and path in self._projects:  # the folder is missing, and no other subset's will do
            return None
        if own is None:
            return self.folder.find_image(f"{subset}/{name}", f"{dirname(path)}/{subset.replace('/', '_')}")
        self._projects.add(path)
        return self.folder.find_image_at(f"{own}/{name}") or self.folder.find_image_at(f"{own}/{basename(name)}")

    @cached_property
    def _subset_folders(self) -> dict[tuple[str, str], str]:
        """(the export's folder, a folded subset) -> its images/SUBSET folder."""
        matches = (re.match(r"(?:(.*)/)?images/([^/]+)", place) for place in set(map(dirname, self.folder.images)))
        return {(match[1] or "", fold(match[2])): match[0] for match in matches if match}

    def _image(
        self, path: str, name: str, subset: str, size: tuple[float, float], shapes: list[Shape], image: str | None
    ) -> LabelledImage:
        by_subset = split_of(subset) or (subset and subset != "default" and not split_of(path))
        split = self.splits.of(subset if by_subset else path)
        source = f"{path} ({f'{subset}/' if by_subset else ''}{name})"
        expected = image or self.folder.absolute(f"{subset}/{name}" if by_subset else name)
        image_id = splitext(basename(name.replace("\\", "/")))[0]
        return LabelledImage(
            split, source, expected, bool(image), image_id, size, *join_groups(shapes), self.folder.absolute(path)
        )


def _top_elements(path: str) -> Iterator[Element]:
    """Each child of the root, freed once the next is asked for: a whole tree would take many times the file's size."""
    depth = 0
    with parsing_xml(Path(path).read_bytes()) as data:
        for event, element in ElementTree.iterparse(io.BytesIO(data), ("start", "end")):
            depth += 1 if event == "start" else -1
            if event == "end" and depth == 1:
                yield element
                element.clear()


def _track_frames(track: Element, step: int) -> Iterator[tuple[int, Element]]:
    """CVAT exports every frame of a track. Other tools write only key frames, and boxes move evenly between those."""
    frames = [(int(to_number(child.get("frame"), "frame")), child) for child in track if child.get("frame")]
    frames.sort(key=lambda pair: pair[0])
    yield from frames
    if not all(child.tag == "box" and child.get("keyframe") == "1" for _, child in frames):
        return
    for (start, first), (end, last) in pairwise(frames):
        if end - start > step and not to_flag(first.get("outside"), "outside"):
            if end - start > 1_000_000:
                raise ValueError(f"its key frames {start} and {end} are over a million frames apart")
            keys = (*_BOX_NUMBERS, "rotation")
            one, other = (np.array([to_number(box.get(key, 0), key) for key in keys]) for box in (first, last))
            other[4] = one[4] + (other[4] - one[4] + 180) % 360 - 180  # the shorter way round
            for frame in range(start + step, end, step):
                values = one + (other - one) * (frame - start) / (end - start)
                between = Element("box", dict(zip(keys, map(str, values.tolist()), strict=True)))
                between.extend(first)
                yield frame, between


def _read_region(element: Element) -> Region:
    def numbers(*names: str) -> list[float]:
        return [to_number(element.get(name), name) for name in names]

    degrees = to_number(element.get("rotation") or 0, "rotation")
    if element.tag == "box":
        return Region(turned_box(box_around(numbers(*_BOX_NUMBERS)), degrees))
    if element.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        return ellipse_region(x, y, x_radius, y_radius, degrees)
    if element.tag == "cuboid":
        names = (f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy")
        return Region(box_around(numbers(*names)))
    if element.tag == "polygon":
        return polygon_region(
            [to_number(text, "a point") for text in re.findall(r"[^;,\s]+", element.get("points", ""))]
        )
    left, top, width, height = map(int, numbers("left", "top", "width", "height"))
    runs = [int(to_number(text, "rle")) for text in element.get("rle", "").split(",")]
    if sum(runs) == (width + 1) * (height + 1):  # both sides are stated one pixel short
        width, height = width + 1, height + 1
    if min(runs) < 0 or not 0 < sum(runs) == width * height <= MAX_PIXELS or width < 1:
        raise ValueError("a mask's rle does not fill its width and height")
    return pixel_region(pixels_of_runs(runs, width), left, top)
