"""`multiscaledet check`: what is in a data set, and what may go wrong with it, before any training."""

import hashlib
import os
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from ..config import load_config, shipped_configs
from ..errors import InputError
from ..files import Outputs
from ..progress import progress_bar
from .dataset import load_dataset
from .images import ImageError, read_image
from .labels import Findings
from .loader import sample_images
from .object_sizes import TINY, advised_tile, sides_at
from .paths import fold
from .records import Dataset, Records, describe
from .sheet import draw_sheet
from .splits import training_splits

_SAMPLES = 12
_FEW_BOXES = 10


class Anchors(NamedTuple):
    """A recipe's anchors, and its input size."""

    name: str
    sizes: tuple[int, ...]
    ratios: tuple[float, ...]
    short_side: int
    long_side: int


_IMPROVED_FASTER_RCNN = Anchors("Improved Faster R-CNN", (64, 128, 256, 512), (0.5, 1, 2), 400, 640)
_MFSMNET = Anchors("MFSMNet", (64, 128, 256, 512, 1024), (1,), 800, 1333)


def check_dataset(root: str | os.PathLike[str], output_dir: str | os.PathLike[str]) -> str:
    """Returns the text to print. Writes samples.jpg and problems.txt, which names every file, into `output_dir`."""
    sheet, listing = (Path(output_dir).expanduser() / name for name in ("samples.jpg", "problems.txt"))
    outputs = Outputs("check", [Path(root)], [sheet, listing])
    dataset = load_dataset(root)
    problems = dataset.mended | _identical_images(dataset) | _class_problems(dataset) | _repeated_boxes(dataset)
    every_split = list(dataset.splits.values())
    everything = sum(every_split[1:], every_split[0])
    try:
        training = training_splits(dataset).splits
    except InputError as error:
        shown, remark = everything, f"Not fit for training: {error}"
    else:
        shown, remark = training["train"], f"Training uses {len(training['train']):,} images"
        remark += f" and validates on {len(training['val']):,}."

    lines = [line for kind, files in problems.items() for line in (f"{kind}:", *(f"  {file}" for file in files))]
    picture = draw_sheet(sample_images(shown, _SAMPLES), dataset.class_names)
    with outputs.writing(sheet) as partial:
        picture.save(partial, "JPEG", quality=90)
    outputs.write_text(listing, "".join(f"{line}\n" for line in lines))

    listed = "".join(f"- {describe(kind, files)}\n" for kind, files in problems.items())
    sections = [
        f"{dataset.root}: {dataset.format.upper()} format, {len(dataset.class_names)} classes",
        f"{_split_table(dataset)}\n{remark}",
        _class_table(dataset),
        *([_size_table(everything)] if len(everything.boxes) else []),
        f"Repaired, assumed, or worth a look:\n{listed}The whole list: {listing}" if problems else "No problems found.",
        f"Augmented samples: {sheet}",
    ]
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", "\n\n".join(sections))  # names stay text


def _split_table(dataset: Dataset) -> str:
    rows = [
        [
            name,
            len(part),
            len(part.boxes),
            int((part.box_counts == 0).sum()),
            int(part.box_counts.max()),
            int((part.iscrowd | part.difficult).sum()),
        ]
        for name, part in dataset.splits.items()
    ]
    headers = ["split", "images", "boxes", "background images", "most boxes an image", "crowd or difficult"]
    return tabulate(rows, headers, intfmt=",")


def _class_counts(dataset: Dataset) -> dict[str, list[int]]:
    total = len(dataset.class_names)
    return {name: np.bincount(part.classes, minlength=total).tolist() for name, part in dataset.splits.items()}


def _class_table(dataset: Dataset) -> str:
    columns = {"class": dataset.class_names, **_class_counts(dataset)}
    return tabulate(columns, "keys", intfmt=",", disable_numparse=[0] if dataset.class_names else True)


def _size_table(records: Records) -> str:
    """Compares each box, resized with its image, with the anchor shape that fits it best when centred on it."""
    small, medium, large = np.histogram(records.areas, [0, 32**2, 96**2, np.inf])[0] / len(records.areas)
    sides = np.stack([records.widths, records.heights])[:, records.box_images]
    rows = []
    size = list(load_config(shipped_configs() / "custom.py").data.size)
    for anchors in (_MFSMNET, _IMPROVED_FASTER_RCNN):
        scale = np.minimum(anchors.short_side / sides.min(0), anchors.long_side / sides.max(0))
        extents = (records.boxes[:, 2:] - records.boxes[:, :2]) * scale[:, None]  # (M, 2)
        shapes = np.array([(size / r**0.5, size * r**0.5) for size in anchors.sizes for r in anchors.ratios])
        overlaps = (np.minimum(extents, shape).prod(1) for shape in shapes)
        areas = extents.prod(1)  # too small: under half the side of the smallest anchor
        best = np.max([both / (areas + shape.prod() - both) for both, shape in zip(overlaps, shapes, strict=True)], 0)
        rows.append(
            [
                f"{anchors.name}, {anchors.long_side} x {anchors.short_side}",
                f"{anchors.sizes[0]}-{anchors.sizes[-1]}",
                " / ".join(f"{size:.0f}" for size in np.percentile(areas**0.5, [5, 50, 95])),
                f"{np.mean(best >= 0.5):.0%}",
                f"{np.mean(areas < anchors.sizes[0] ** 2 / 4):.0%}",
            ]
        )
    headers = ["recipe, input", "anchors", "size at 5 / 50 / 95%", "anchor IoU >= 0.5", "too small"]
    shares = f"Objects: {small:.0%} small (under 32 px), {medium:.0%} medium, {large:.0%} large (over 96 px)."
    return f"{shares}\n{tabulate(rows, headers, disable_numparse=True)}{_tile_advice(records, size)}"


def _tile_advice(records: Records, size: list[int]) -> str:
    """Empty, unless over a tenth of the objects are tiny at the recommended recipe's `size`."""
    if not (tile := advised_tile(records, size)):
        return ""
    share = np.mean(sides_at(records, size) < TINY)
    return (
        f"\n{share:.0%} of the objects are under {TINY} px at {size[0]} x {size[1]}. "
        f"Train and test on tiles: add data.tile={tile}"
    )


def _identical_images(dataset: Dataset) -> dict[str, list[str]]:
    """Decodes every image, and so also refuses damage that a header does not show."""
    findings = Findings()

    def fingerprint(path: str) -> bytes | None:
        try:
            pixels = read_image(path, dataset.intensity)
        except ImageError as error:
            findings.refuse(os.path.relpath(path, dataset.root), error.cause)
            return None
        return hashlib.sha256(pixels.data).digest() + repr(pixels.shape).encode()

    images = [(split, path) for split, part in dataset.splits.items() for path in part.file_names]
    groups = defaultdict(list)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        prints = pool.map(fingerprint, (path for _, path in images))
        for (split, path), key in zip(progress_bar(images, "Reading images", leave=False), prints, strict=True):
            groups[key].append((split, path))
    findings.raise_refusals(dataset.root)
    for group in groups.values():
        if len(group) > 1:
            splits = list(dict.fromkeys(split for split, _ in group))
            where = f"shared between {' and '.join(splits)}" if len(splits) > 1 else f"within {splits[0]}"
            names = (os.path.relpath(path, dataset.root) for _, path in group)
            findings.mend(" = ".join(names), f"identical images {where}")
    return findings.mended


def _class_problems(dataset: Dataset) -> dict[str, list[str]]:
    findings, counts = Findings(), _class_counts(dataset)
    spellings = defaultdict(list)
    for index, name in enumerate(dataset.class_names):
        spellings[re.sub(r"[\s_-]|s$", "", fold(name))].append(name)
        if not any(split[index] for split in counts.values()):
            findings.mend(name, "classes without any box")
        elif "train" in counts and counts["train"][index] < _FEW_BOXES:
            how_many = f"fewer than {_FEW_BOXES}" if counts["train"][index] else "no"
            findings.mend(name, f"classes with {how_many} training boxes")
    for names in spellings.values():
        if len(names) > 1:
            findings.mend(" / ".join(names), "classes that may be one, spelled differently")
    return findings.mended


def _repeated_boxes(dataset: Dataset) -> dict[str, list[str]]:
    findings = Findings()
    for part in dataset.splits.values():
        rows, counts = np.unique(
            np.column_stack([part.box_images, part.classes, part.boxes]), axis=0, return_counts=True
        )
        paths = part.file_names
        for image in rows[counts > 1, 0].astype(int):
            findings.mend(os.path.relpath(paths[image], dataset.root), "boxes labelled twice")
    return findings.mended
