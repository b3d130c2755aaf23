"""The Detectron2 evaluator: collects a model's outputs on a split, scores them, and writes the run's files."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.dataset import Dataset
from .report import write_report
from .scoring import Scoring
from .tables import to_xywh

logger = logging.getLogger(__name__)


class DetectionEvaluator(DatasetEvaluator):
    """Each input carries its position in the split as "index"; outputs are in the original image's pixels."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self.dataset, self.split = dataset, split
        self.reset()

    def reset(self) -> None:
        self._rows: dict[int, np.ndarray] = {}  # by image, so one that a sampler repeats counts once

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            found, image = output["instances"], int(record["index"])
            columns = [found.pred_classes.float(), found.scores.float(), found.pred_boxes.tensor]
            rows = torch.column_stack(columns).numpy(force=True)
            self._rows[image] = np.column_stack([np.full(len(rows), image, dtype=np.float64), rows])

    def evaluate(self) -> dict[str, Any]:
        return self.score()

    def score(self) -> dict[str, Any]:
        """The content of results.json on the main process, and {} on the others."""
        gathered = comm.gather(self._rows, dst=0)
        if not comm.is_main_process():
            return {}
        by_image = {image: rows for part in gathered for image, rows in part.items()}
        image_count = len(self.dataset.splits[self.split])
        if len(by_image) != image_count:
            raise RuntimeError(f"Only {len(by_image)} of the {image_count} images of {self.split} were evaluated")
        rows = np.concatenate([np.empty((0, 7)), *(by_image[image] for image in range(image_count))])
        finite = np.isfinite(rows).all(axis=1)
        if not finite.all():
            logger.warning("Left out %d detections that hold NaN or infinity", np.count_nonzero(~finite))
        self._detections = rows[finite]
        self._scoring = Scoring(self.dataset, self.split, self._detections)
        return self._scoring.results

    def write_detections(self, path: str | Path) -> None:
        """The last evaluation's detections as COCO results, with the data's own ids."""
        found, records = self._detections, self._scoring.records
        category_ids = self.dataset.category_ids_of(self.split)
        # Ids can repeat between splits, and the path then tells the images apart.
        images = [
            {"image_id": image_id, "file_name": os.path.relpath(file_name, self.dataset.root)}
            for image_id, file_name in zip(records.image_ids, records.file_names, strict=True)
        ]
        columns = (*found[:, :2].T.astype(int), to_xywh(found[:, 3:]), found[:, 2])
        entries = [
            {**images[image], "category_id": category_ids[index], "bbox": box, "score": score}
            for image, index, box, score in zip(*(column.tolist() for column in columns), strict=True)
        ]
        Path(path).write_text(json.dumps(entries, separators=(",", ":")), encoding="utf-8")

    def write_report(self, path: str | Path, metrics_file: str | Path) -> None:
        """report.html for the last evaluation, with the training curves of Detectron2's metrics.json if it exists."""
        write_report(Path(path), self._scoring, Path(metrics_file))
