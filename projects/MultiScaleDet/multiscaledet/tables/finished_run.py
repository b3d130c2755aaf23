"""A finished run's folder, read without loading its model."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from ..data.records import Dataset
from ..data.splits import protocol_splits
from ..errors import InputError
from ..evaluation.score import read_rows
from ..evaluation.scoring import Scoring


class RunDetections(NamedTuple):
    """A run's detections on today's labels of the images that it was scored on."""

    dataset: Dataset
    split: str
    rows: np.ndarray  # (N, 7): position in the split, class, score, x1, y1, x2, y2

    @property
    def files(self) -> list[str]:
        return self.dataset.splits[self.split].file_names

    def on(self, files: Collection[str]) -> "RunDetections":
        """The part on these images, in the order of their names, so that the images of two runs line up."""
        kept = [position for _, position in sorted((file, n) for n, file in enumerate(self.files) if file in files)]
        positions = np.full(len(self.dataset.splits[self.split]), -1)
        positions[kept] = np.arange(len(kept))
        rows = np.column_stack([positions[self.rows[:, 0].astype(int)], self.rows[:, 1:]])
        dataset = replace(self.dataset, splits={self.split: self.dataset.splits[self.split].select(kept)})
        return RunDetections(dataset, self.split, rows[rows[:, 0] >= 0])

    def scoring(self) -> Scoring:
        return Scoring(*self)


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    settings: dict[str, Any]  # settings.yaml, with dotted keys; empty for a folder that --eval-only wrote
    results: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "FinishedRun":
        for name in ("results.json", "detections.json"):
            if not (folder / name).is_file():
                raise InputError(f"{folder}: has no {name}, so it is not the folder of a finished run")
        path = folder / "results.json"
        try:
            results = json.loads(path.read_bytes())
            results = {key: results[key] for key in ("split", "images", "objects")}
            path = folder / "settings.yaml"
            return cls(folder, dict(_dotted(yaml.safe_load(path.read_bytes()))) if path.exists() else {}, results)
        except (ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
            raise InputError(f"{path}: the file is damaged, or a run did not write it") from error

    @property
    def seed(self) -> int:
        return self.settings.get("train.seed", 0)

    @property
    def data_root(self) -> Path | None:
        """The labelled folder that the run names, if it is still there."""
        root = Path(self.settings.get("data.root") or self.folder / "scenes").expanduser()
        return root.resolve() if root.exists() else None

    def detections(self, dataset: Dataset) -> RunDetections:
        dataset = protocol_splits(dataset, self.settings.get("data.protocol") or None) or dataset
        found = RunDetections(*read_rows(dataset, self.folder / "detections.json", self.results["split"], True))
        files = found.files
        if len(files) > self.results["images"]:  # images were added since, and the run never saw them
            files = [files[position] for position in np.unique(found.rows[:, 0]).astype(int)]
        return found.on(set(files))


def labels_digest(dataset: Dataset) -> str:
    """Changes when the classes, splits or boxes do, but not when the folder moves."""
    digest = hashlib.sha256(json.dumps([dataset.format, dataset.class_names]).encode())
    for split, records in dataset.splits.items():
        digest.update(split.encode())
        for name in ("encoded_ids", "box_counts", "boxes", "classes", "iscrowd", "difficult"):
            digest.update(getattr(records, name).tobytes())
    return digest.hexdigest()[:12]


def _dotted(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
