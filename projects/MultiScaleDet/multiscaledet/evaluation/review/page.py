"""review.html: a crop for each suspected error, with the label, the detection and the file to fix."""

import os
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ...data.drawing import draw_boxes
from ...data.records import Dataset, Records
from ..pages import DETECTION_COLOUR, LABEL_COLOUR, data_url, pixels_or_grey, render, resized
from .findings import Finding
from .ranking import KINDS

_CROP = np.array([400, 300])  # width and height on the page
_CONTEXT, _MOST_ZOOM = 1.8, 4  # a crop is that many times as large as its boxes
_OTHER_LABELS_COLOUR = (235, 235, 235)


def review_page(dataset: Dataset, splits: dict[str, Records], findings: list[Finding], shown: int) -> str:
    by_image = defaultdict(list)
    for rank, finding in enumerate(findings[:shown]):
        by_image[finding.file_name].append(rank)
    cards: dict[int, dict[str, Any]] = {}
    for ranks in by_image.values():  # each image is decoded once, and only one is held at a time
        first = findings[ranks[0]]
        image = first.records.select([first.image])
        pixels = pixels_or_grey(image[0])
        cards |= {rank: _card(findings[rank], image, pixels, dataset) for rank in ranks}
    counts = Counter(finding.kind for finding in findings[:shown])
    return render(
        "review.html",
        data_name=dataset.root.resolve().name,
        sizes={name: len(records) for name, records in splits.items()},
        total=len(findings),
        counts={kind: counts[kind] for kind in KINDS},
        cards=[cards[rank] for rank in sorted(cards)],
    )


def _card(finding: Finding, image: Records, pixels: np.ndarray, dataset: Dataset) -> dict[str, Any]:
    label_file = image.label_files[0]
    return {
        "finding": finding,
        "picture": data_url(_crop(finding, image, pixels)),
        "image_file": os.path.relpath(finding.file_name, dataset.root),
        "label_file": label_file and os.path.relpath(label_file, dataset.root),
    }


def _crop(finding: Finding, image: Records, pixels: np.ndarray) -> np.ndarray:
    """The surroundings of the finding, with its label and detection, and the image's other labels in grey."""
    corners = np.array([box.corners for box in finding.boxes])
    low, high, size = corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0), np.array(pixels.shape[1::-1])
    window = np.minimum(np.ceil(_CROP * max((_CONTEXT * (high - low) / _CROP).max(), 1 / _MOST_ZOOM)), size)
    start = ((low + high - window) / 2).round().clip(0, size - window)
    (left, top), (right, bottom) = start.astype(int), (start + window).astype(int)
    scale = (_CROP / window).min()
    crop = resized(pixels[top:bottom, left:right], scale)

    def placed(boxes: np.ndarray) -> np.ndarray:
        return (boxes - np.tile(start, 2)) * scale

    others = image.boxes[((image.boxes[:, :2] < start + window) & (image.boxes[:, 2:] > start)).all(axis=1)]
    crop = draw_boxes(crop, placed(others), [_OTHER_LABELS_COLOUR] * len(others), text_size=7)
    colours = [LABEL_COLOUR if box.score is None else DETECTION_COLOUR for box in finding.boxes]
    return draw_boxes(crop, placed(corners), colours, [box.name for box in finding.boxes], text_size=14)
