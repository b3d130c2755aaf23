"""Turns labels as written into checked records. Every format is repaired here, in the same way."""

import json
import os
from array import array
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from posixpath import dirname

import numpy as np

from .frames import choose_frames
from .images import ImageError, ImageHeader, read_header
from .labels import MAX_BOXES_PER_IMAGE, Findings, LabelledImage
from .masks import NO_MASK, MaskCollector
from .records import Records
from .split_names import SPLITS, SplitNames, split_of

_ENOUGH_TO_TELL = 10  # boxes that must all agree before a field is taken for a placeholder


class Assembler:
    """Takes images one by one, so that only columns of numbers grow with the number of boxes."""

    def __init__(self, root: Path, findings: Findings, require_images: bool, masks: bool) -> None:
        self.root, self.findings, self.require_images = root, findings, require_images
        self.masks = MaskCollector() if masks else None
        self.images: list[LabelledImage] = []
        self.seen_names: dict[str, int] = {}
        self._headers: list[ImageHeader] = []
        self._counts: list[int] = []
        self._classes = array("q")
        self._numbers = array("d")  # 7 a box
        self._first: dict[str, tuple[str, int, tuple[str, ...]]] = {}  # source, hash of the boxes, splits

    def add_all(self, images: Iterable[LabelledImage], *, needs_size: bool = False) -> None:
        for image in images:
            if len(image.boxes) > MAX_BOXES_PER_IMAGE:
                self.findings.refuse(image.source, f"more than the limit of {MAX_BOXES_PER_IMAGE:,} boxes an image")
            elif not self._is_repeat(image) and (header := self._header(image, self.require_images or needs_size)):
                for box in image.boxes:
                    self._classes.append(self.seen_names.setdefault(box[0], len(self.seen_names)))
                    self._numbers.extend(box[1:])
                if self.masks:
                    self.masks.add(image.masks or [NO_MASK] * len(image.boxes))
                self._headers.append(header)
                self._counts.append(len(image.boxes))
                self.images.append(image._replace(boxes=[], masks=()))

    def _relative(self, image: LabelledImage) -> str:
        return image.path.removeprefix(f"{self.root}/")

    def _is_repeat(self, image: LabelledImage) -> bool:
        """Whether its split already has it. Two different sets of boxes for one image are refused, in any splits."""
        content = hash(frozenset(image.boxes))
        source, first_content, splits = self._first.get(_identity(image), (image.source, content, ()))
        self._first[_identity(image)] = source, first_content, tuple({*splits, image.split})
        if content != first_content:
            self.findings.refuse(image.source, f"labels the same image as {source}, with other boxes")
        elif image.split in splits:
            self.findings.mend(image.source, "repeated images read once")
        return image.split in splits

    def _header(self, image: LabelledImage, required: bool) -> ImageHeader | None:
        """An existing image's header is read even when scoring, so that scoring and training see the same boxes."""
        try:
            if image.found:
                return read_header(image.path, verify=self.require_images)
            source, cause = image.source, "its image is not found"
        except ImageError as error:
            source, cause = self._relative(image), error.cause
        if not required:
            return ImageHeader(round(image.stated_size[0]), round(image.stated_size[1]), 1)
        self.findings.refuse(source, cause)
        return None

    def split_by_image_folders(self) -> bool:
        """For labels that name no split: follow the images' folders, if those name several. Returns whether they do."""
        folders = [
            dirname(self._relative(image)) if self._relative(image) != image.path else "" for image in self.images
        ]
        if len(set(map(split_of, set(folders))) - {None}) < 2:
            return False
        names = SplitNames()
        self.images = [image._replace(split=names.of(name)) for image, name in zip(self.images, folders, strict=True)]
        for name in dict.fromkeys(folders):
            self.findings.mend(name or ".", "splits taken from the images' folders, because the labels name none")
        names.report(self.findings)
        return True

    def build(self, class_names: list[str], *, fractions: bool) -> dict[str, Records]:
        """The splits. With `fractions`, the boxes came as fractions of the image's size."""
        sources = [image.source for image in self.images]
        numbers = np.frombuffer(self._numbers).reshape(-1, 7)
        owners = np.repeat(np.arange(len(sources)), self._counts)

        def report(where: np.ndarray, kind: str) -> None:
            for owner in owners[where].tolist():
                self.findings.mend(sources[owner], kind)

        corners = numbers[:, :4].reshape(-1, 2, 2)
        report((corners[:, 0] > corners[:, 1]).any(1), "boxes with swapped corners put in order")
        corners = np.sort(corners, axis=1)
        reach = np.zeros((len(sources), 2))
        np.maximum.at(reach, owners, corners[:, 1])
        self._check_units(corners, owners, fractions)
        stated = np.array([image.stated_size for image in self.images])
        frames = choose_frames(np.array(self._headers), stated, reach, sources, self.findings)
        impossible = _impossible_areas(numbers[:, 6], corners[:, 1] - corners[:, 0])
        report(impossible, "stated areas that their boxes cannot have, replaced by the box's")
        for column, name in ((4, "crowd"), (5, "difficult")):
            if len(numbers) >= _ENOUGH_TO_TELL and numbers[:, column].all():
                numbers[:, column] = 0
                report(np.ones(len(owners), bool), f"{name} flags ignored, because every box has one")
        scales = (frames.sizes if fractions else frames.scales)[owners]
        corners *= scales[:, None]

        limits = np.where(frames.sizes > 0, frames.sizes, np.inf)[owners, None]
        clipped = corners.clip(0, limits)
        extents = clipped[:, 1] - clipped[:, 0]
        kept = (extents > 0).all(1)
        report(kept & (np.abs(clipped - corners) > 0.5).any((1, 2)), "boxes clipped to the image")
        report(~kept, "boxes dropped that are empty or outside the image")

        position = {name: index for index, name in enumerate(class_names)}
        classes = np.array([position[name] for name in self.seen_names], np.int64)[np.array(self._classes, np.int64)]
        areas = np.where((numbers[:, 6] > 0) & ~impossible, numbers[:, 6] * scales.prod(1), extents.prod(1))
        records = Records(
            encoded_paths=np.array([os.fsencode(image.path) for image in self.images]),
            encoded_label_files=np.array([os.fsencode(image.label_file) for image in self.images]),
            encoded_ids=self._unique_ids(),
            heights=frames.sizes[:, 1],
            widths=frames.sizes[:, 0],
            ignore_exif=frames.ignore_exif,
            box_counts=np.bincount(owners[kept], minlength=len(sources)),
            boxes=clipped.reshape(-1, 4)[kept],
            classes=classes[kept],
            iscrowd=numbers[kept, 4] > 0,
            difficult=numbers[kept, 5] > 0,
            areas=areas[kept],
            masks=self.masks.build(scales).select(kept) if self.masks else None,
        )
        return {split: records.select(members.values()) for split, members in self._disjoint().items() if members}

    def _check_units(self, corners: np.ndarray, owners: np.ndarray, fractions: bool) -> None:
        """Refuse a split whose (M, 2, 2) corners plainly follow another format's convention."""
        splits = np.array([SPLITS.index(image.split) for image in self.images])[owners]
        for split in np.unique(splits):
            rows = np.flatnonzero(splits == split)
            boxes, source = corners[rows], self.images[owners[rows[0]]].source
            if not fractions and 0 < boxes.max() <= 1:
                self.findings.refuse(source, "every box lies within one pixel; this format counts in pixels")
            # Corners read as a centre and a size make each size exceed its centre, and carry boxes past the edge.
            elif fractions and (boxes[:, 1] - boxes[:, 0] > boxes.mean(1)).all():
                outside = ((boxes < -0.05) | (boxes > 1.05)).any((1, 2))
                if outside.sum() >= max(5, len(rows) / 4):
                    self.findings.refuse(source, "the boxes look like x1 y1 x2 y2, but YOLO's are a centre and a size")

    def _unique_ids(self) -> np.ndarray:
        """Detections name their image by id, so images of one split that share an id go by their paths instead."""
        uses = Counter((image.split, str(image.image_id)) for image in self.images)
        ids = []
        for image in self.images:
            image_id = image.image_id
            if uses[image.split, str(image_id)] > 1:
                image_id = self._relative(image)
                self.findings.mend(image.source, "images that share an id, given their paths as ids")
            ids.append(json.dumps(image_id).encode())
        return np.array(ids)

    def _disjoint(self) -> dict[str, dict[str, int]]:
        """Split -> path -> position. A shared image stays in the later split, unless that would leave no training."""
        members: dict[str, dict[str, int]] = {split: {} for split in SPLITS}
        for index, image in enumerate(self.images):
            members[image.split][_identity(image)] = index
        for loser, keeper in (("train", "test"), ("train", "val"), ("val", "test")):
            shared = [path for path in members[loser] if path in members[keeper]]
            if loser == "train" and len(shared) == len(members[loser]):
                loser, keeper = keeper, loser
            for path in shared:
                source = self.images[members[loser].pop(path)].source
                self.findings.mend(source, f"images taken out of {loser} because they are also in {keeper}")
        return members


def _impossible_areas(areas: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """(M,) areas that exceed their (M, 2) boxes, or are placeholders: 1, a fraction, or one number for every box."""
    box_areas = extents.prod(1)
    constant = len(areas) and (areas == areas[0]).all() and len(np.unique(box_areas.round())) >= _ENOUGH_TO_TELL
    too_large = areas > 1.05 * (extents + 1).prod(1)  # a count of mask pixels can be a little over
    return (areas > 0) & (too_large | ((areas <= 1) & (box_areas > 100)) | bool(constant))


def _identity(image: LabelledImage) -> str:
    """Without the image, a name such as 1.jpg does not tell which file is meant."""
    return image.path if image.found else image.source
