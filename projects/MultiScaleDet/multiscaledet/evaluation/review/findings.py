"""Suspected label errors, with all that is needed to show and to fix each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...data.records import Records
from ..matching import UNMATCHED
from ..tables import Detections, Objects
from .ranking import KINDS, rank_suspects


class NamedBox(NamedTuple):
    name: str
    corners: np.ndarray  # x1, y1, x2, y2
    score: float | None = None  # of a detection


@dataclass(frozen=True)
class Finding:
    kind: str  # one of KINDS
    score: float  # from 0 to 1; higher is more suspect
    records: Records
    image: int  # the position in `records`
    file_name: str
    label: NamedBox | None  # None for a missing label
    detection: NamedBox | None  # None for a spurious label

    @property
    def boxes(self) -> list[NamedBox]:
        return [box for box in (self.label, self.detection) if box]

    @property
    def bbox(self) -> list[float]:
        """x, y, width and height of the label, or of the detection where the label is missing."""
        x1, y1, x2, y2 = self.boxes[0].corners.tolist()
        return [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]

    def as_entry(self) -> dict[str, Any]:
        """Its entry in review.json."""
        return {"file_name": self.file_name, "kind": self.kind, "bbox": self.bbox, "score": round(self.score, 6)}


def find_errors(records: Records, rows: np.ndarray, class_names: list[str]) -> list[Finding]:
    """The suspected errors, most suspect first. `rows` is (N, 7): image, class, score, x1, y1, x2, y2."""
    objects, found, files = Objects.from_records(records), Detections.from_rows(rows), records.file_names
    suspects = rank_suspects(objects, found, np.column_stack([records.widths, records.heights]), len(class_names))
    findings = []
    for kind, score, row, found_row in zip(*(column.tolist() for column in suspects), strict=True):
        label = detection = None
        if found_row != UNMATCHED:
            image = found.images[found_row]
            detection = NamedBox(class_names[found.classes[found_row]], found.boxes[found_row], found.scores[found_row])
        if row != UNMATCHED:
            image, label = objects.images[row], NamedBox(class_names[objects.classes[row]], objects.boxes[row])
        findings.append(Finding(KINDS[kind], score, records, int(image), files[image], label, detection))
    return findings
