"""`multiscaledet review`: detect in a labelled folder, rank its suspect labels, and write the page."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.dataset import load_dataset
from ...data.records import Dataset, Records
from ...data.splits import scoring_splits
from ...errors import InputError
from ...files import Outputs
from ...inference.detector import Detector
from ...inference.evaluate import EvaluationBatches, detect_inputs
from ...inference.evaluate_folder import seen_images
from ...progress import progress_bar
from .findings import Finding, find_errors
from .page import review_page

logger = logging.getLogger(__name__)

SHOWN = 200  # entries on the page; review.json has all of them


def review_labels(
    data: str | Path,
    detector: Detector | str | Path,
    output: str | Path | None = None,
    split: str | None = None,
    *,
    shown: int = SHOWN,
) -> list[dict[str, Any]]:
    """Rank the labels of a folder that are most likely wrong, and return the content of review.json.

    `detector` is a `Detector` or a checkpoint file. `split` is "train", "val", "test" or "all". By default it is val,
    or all for data that has no val. With `output`, review.html and review.json are written there. No label is changed.

        for entry in review_labels("my_folder", "output/custom/model_best.pth", "output/review")[:10]:
            print(entry["kind"], entry["file_name"], entry["bbox"])
    """
    if not isinstance(detector, Detector):
        detector = Detector.from_checkpoint(detector)
    dataset = load_dataset(data).with_intensity(detector.intensity)
    paths = [Path(output, name).expanduser() for name in ("review.json", "review.html")] if output else []
    outputs = Outputs("review", [dataset.root, split, detector.source], paths)
    if not (shared := [name for name in dataset.class_names if name in detector.class_names]):
        raise InputError(
            f"{dataset.root}: the detector has none of its classes, such as {dataset.class_names[0]!r}; "
            f"it knows {', '.join(detector.class_names[:100])}"
        )
    if unknown := [name for name in dataset.class_names if name not in shared]:
        logger.warning("The detector has no class %s, so those labels are not reviewed.", ", ".join(unknown))

    parts = _chosen_splits(dataset, split, detector)
    findings: list[Finding] = []
    for records in parts.values():  # each on its own, since a model is surer of the images that it was trained on
        records, rows = _detect(detector.only(shared), records, dataset.class_names)
        is_unknown = np.isin(records.classes, [dataset.class_names.index(name) for name in unknown])
        findings += find_errors(replace(records, difficult=records.difficult | is_unknown), rows, dataset.class_names)
    findings.sort(key=lambda finding: -finding.score)

    entries = [finding.as_entry() for finding in findings]
    if paths:
        outputs.write_text(paths[0], json.dumps(entries, indent=1))
        outputs.write_text(paths[1], review_page(dataset, parts, findings, shown))
    return entries


def _chosen_splits(dataset: Dataset, split: str | None, detector: Detector) -> dict[str, Records]:
    split = split or ("val" if "val" in dataset.splits else "all")
    if split == "all":
        return dataset.splits
    splits = dataset.splits
    if split == "val" and split not in splits:  # the images that training held out
        splits = scoring_splits(dataset, None, seen_images(detector, dataset)).splits
    if split not in splits:
        raise InputError(f"{dataset.root}: has no split {split!r}, only {', '.join(splits)}")
    return {split: splits[split]}


def _detect(detector: Detector, records: Records, class_names: list[str]) -> tuple[Records, np.ndarray]:
    """The images that could be read, and (N, 7) detections on them: position, class, score, x1, y1, x2, y2."""
    classes = np.array([class_names.index(name) for name in detector.class_names])
    by_image = dict(sorted(_detections_by_image(detector, records), key=lambda pair: pair[0]))
    rows = np.vstack([np.empty((0, 7)), *(np.insert(found, 0, n, axis=1) for n, found in enumerate(by_image.values()))])
    rows[:, 1] = classes[rows[:, 1].astype(int)]
    return records.select(by_image), rows[np.isfinite(rows).all(axis=1)]


def _detections_by_image(detector: Detector, records: Records) -> Iterator[tuple[int, np.ndarray]]:
    for batch in progress_bar(EvaluationBatches(records), "Reviewing", leave=False):
        for item, output in zip(batch, detect_inputs(detector, batch), strict=True):
            if "error" in item:
                logger.warning("Not reviewed: %s", item["error"])
                continue
            found = output["instances"].to("cpu")
            columns = found.pred_classes, found.scores.float(), found.pred_boxes.tensor
            yield item["index"], np.column_stack([column.numpy() for column in columns])
