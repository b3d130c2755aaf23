"""The Detectron2 evaluator: it collects a model's outputs on a split, scores them, and writes the results."""

import json
import logging
import math
import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.catalog import dataset_from_catalog
from ..data.formats import coco_results
from ..data.paths import PathIndex
from ..data.records import Dataset, UserId
from ..data.scored_images import FILE_NAME, scored_images_text
from ..errors import InputError
from ..files import Outputs
from .report import report_page
from .scoring import Scoring
from .summary import HEADLINE_KEYS, format_results
from .tables import rows_by_group

logger = logging.getLogger(__name__)

_FILES = ("results.json", "detections.json", FILE_NAME, "report.html")


class DetectionEvaluator(DatasetEvaluator):
    """Scores boxes on a data set of `DatasetCatalog`, or on a split of one from `load_dataset`.

    It takes the place of `COCOEvaluator` or `PascalVOCDetectionEvaluator`. With `output_dir`, it also writes
    results.json, detections.json and report.html there.

        evaluator = DetectionEvaluator("pets_val", output_dir="output/pets/eval")
        figures = inference_on_dataset(model, build_detection_test_loader(cfg, "pets_val"), evaluator)
        print(figures["bbox"]["AP"], evaluator.results["per_class"]["cat"]["best_threshold"])
    """

    def __init__(self, dataset: Dataset | str, split: str = "val", *, output_dir: str | Path | None = None) -> None:
        self.dataset = dataset_from_catalog({split: dataset}) if isinstance(dataset, str) else dataset
        if split not in self.dataset.splits:
            raise InputError(f"{self.dataset.root}: has no split {split!r}, only {', '.join(self.dataset.splits)}")
        self.split, self.records = split, self.dataset.splits[split]
        self._paths = [Path(output_dir, name).expanduser() for name in _FILES] if output_dir else []
        self._outputs = Outputs("evaluate", dataset if isinstance(dataset, str) else [dataset.root, split], self._paths)
        self.reset()

    def reset(self) -> None:
        self._rows: dict[int, np.ndarray] = {}  # by image, so that one which a sampler repeats counts once
        self.results: dict[str, Any] = {}  # the content of results.json, on the main process, once scored

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        """Boxes are in the original image's pixels, as every Detectron2 model returns them."""
        for record, output in zip(inputs, outputs, strict=True):
            found, image = output["instances"], self._position(record)
            columns = [found.pred_classes.float(), found.scores.float(), found.pred_boxes.tensor]
            rows = torch.column_stack(columns).numpy(force=True)
            self._rows[image] = np.column_stack([np.full(len(rows), image, dtype=np.float64), rows])

    def _position(self, record: Mapping[str, Any]) -> int:
        """An input is known by its file, or else by its id. Our own loaders give its position as "index"."""
        if "index" in record:
            return int(record["index"])
        positions = self._files.find(os.fspath(record["file_name"])) if "file_name" in record else []
        if len(positions) == 1:
            return positions[0]
        if record.get("image_id") not in self._ids:
            name = record.get("file_name", record.get("image_id"))
            raise InputError(f"{name}: the loader gave this image, which is not among the {self.split} images to score")
        return self._ids[record["image_id"]]

    @cached_property
    def _files(self) -> PathIndex:
        return PathIndex(self.records.file_names, str(self.dataset.root))

    @cached_property
    def _ids(self) -> dict[UserId, int]:
        return {image_id: position for position, image_id in enumerate(self.records.image_ids)}

    def evaluate(self) -> dict[str, dict[str, float]]:
        """The figures as Detectron2's evaluators give them, {"bbox": {"AP": ..., "AP-cat": ...}}; NaN if undefined."""
        if not (results := self.score()):
            return {}
        logger.info("%s", format_results(results))
        figures = {key: results[key] for key in HEADLINE_KEYS}
        figures |= {f"AP-{name}": metrics["AP"] for name, metrics in results["per_class"].items()}
        return OrderedDict(bbox={key: math.nan if value is None else value for key, value in figures.items()})

    def score(self) -> dict[str, Any]:
        """The content of results.json on the main process, and {} on the others."""
        gathered = comm.gather(self._rows, dst=0)
        if not comm.is_main_process():
            return {}
        by_image = {image: rows for part in gathered for image, rows in part.items()}
        if len(by_image) != len(self.records):
            raise RuntimeError(f"Only {len(by_image)} of the {len(self.records)} images of {self.split} were evaluated")
        rows = np.concatenate([np.empty((0, 7)), *(by_image[image] for image in range(len(self.records)))])
        finite = np.isfinite(rows).all(axis=1)
        if not finite.all():
            logger.warning("Left out %d detections that hold NaN or infinity", np.count_nonzero(~finite))
        self.detections = rows[finite]  # (N, 7): position of the image, class, score, x1, y1, x2, y2
        if (last := int(self.detections[:, 1].max(initial=0))) >= len(self.dataset.class_names):
            raise InputError(
                f"{self.dataset.root}: the model detected class {last}, but the data has only "
                f"{len(self.dataset.class_names)} classes; it was made for other data"
            )
        self._scoring = Scoring(self.dataset, self.split, self.detections)
        self.results = self._scoring.results
        if self._paths:
            self._write_all(*self._paths)
        return self.results

    def _write_all(self, results: Path, detections: Path, images: Path, report: Path) -> None:
        self._outputs.write_text(results, json.dumps(self.results, indent=2))
        with self._outputs.writing(detections) as partial:
            self.write_detections(partial)
        self._outputs.write_text(images, scored_images_text(self.dataset, self.split))
        with self._outputs.writing(report) as partial:
            self.write_report(partial)

    def write_detections(self, path: str | Path) -> None:
        """Write the last evaluation's detections as COCO results, with the data's own ids."""
        category_ids, entries = self.dataset.category_ids_of(self.split), []
        by_image = rows_by_group(self.detections[:, 0].astype(np.int64), len(self.records))
        for image_id, file_name, rows in zip(self.records.image_ids, self.records.file_names, by_image, strict=True):
            # Ids can repeat between splits, and the path then tells the images apart.
            image = {"image_id": image_id, "file_name": os.path.relpath(file_name, self.dataset.root)}
            found = self.detections[rows]
            entries += coco_results(image, found[:, 3:], found[:, 1].astype(int), found[:, 2], category_ids)
        Path(path).write_text(json.dumps(entries, separators=(",", ":")), encoding="utf-8")

    def write_report(self, path: str | Path, metrics_file: str | Path | None = None) -> None:
        """Write the last evaluation's report, with training curves if Detectron2's metrics.json is given and exists."""
        page = report_page(self._scoring, Path(metrics_file) if metrics_file else None)
        Path(path).write_text(page, encoding="utf-8", errors="replace")  # a file's name need not be valid Unicode
