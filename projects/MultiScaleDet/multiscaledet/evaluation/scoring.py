"""Scores detections on one split, and gives the content of results.json."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from ..data.records import Dataset
from ..errors import InputError
from .curves import Curve
from .protocols import AT_50, AT_75, OFFICIAL_MAX_DETECTIONS, Outcomes, coco_outcomes, voc_outcomes, within_official_cap
from .tables import Detections, Objects, coco_ties, voc_ties

F1_SCORE_THRESHOLD = 0.5
OBJECTS_FOR_OWN_THRESHOLD = 20
MAX_PAIRS_PER_IMAGE = 10**8  # objects x detections, each pair of which may overlap
SIZE_KEYS = ("APs", "APm", "APl")
_COMMON_KEYS = ("AP", "AP50", "AP75", *SIZE_KEYS, "F1", "LAMR", "precision", "recall")
_ALL_POINT_KEYS = ("AP_all_point", "AP50_all_point", "AP75_all_point")


class Scoring:
    """Detections matched to a split's objects. `results` is the content of results.json.

    `found` is (N, 7): the image's position in the split, class, score, x1, y1, x2, y2.
    """

    def __init__(self, dataset: Dataset, split: str, found: np.ndarray) -> None:
        self.dataset, self.split, self.records = dataset, split, dataset.splits[split]
        self.is_voc = dataset.format == "voc"
        self.objects = Objects.from_records(self.records)
        self.detections = Detections.from_rows(found, coco_ties(found, self.records.image_ids))
        self._refuse_overcrowding()
        counted = within_official_cap(self.detections) if dataset.is_official_coco else self.detections
        self.outcomes, *self.size_outcomes = coco_outcomes(self.objects, counted)
        if self.is_voc:
            self.outcomes = voc_outcomes(self.objects, Detections.from_rows(found, voc_ties(found)))
        self.detections, self.matching = self.outcomes.detections, self.outcomes.matching

        self.curves: dict[str, Curve] = {}  # at IoU 0.5, for the classes that have objects
        keys = _COMMON_KEYS + (_ALL_POINT_KEYS if self.is_voc else ())
        per_class = self._per_class(keys)
        total = sum(metrics["objects"] for metrics in per_class.values())
        pooled = next(self.outcomes.curves(slice(None), total, len(self.records)))
        self.results: dict[str, Any] = {
            **{key: _mean([metrics[key] for metrics in per_class.values()]) for key in keys},
            **(_best_f1(pooled) if total else dict.fromkeys(("best_F1", "best_threshold"))),
            "split": split,
            "protocol": self._protocol(),
            "images": len(self.records),
            "objects": total,
            "detections": len(self.detections.scores),
            "per_class": per_class,
        }
        self.results["thresholds"] = _class_thresholds(per_class, self.results["best_threshold"])

    def _per_class(self, keys: tuple[str, ...]) -> dict[str, dict[str, Any]]:
        names = self.dataset.class_names
        counts = np.bincount(self.detections.classes, minlength=len(names)).tolist()
        per_class: dict[str, dict[str, Any]] = {
            name: dict.fromkeys((*keys, "best_F1", "best_threshold")) | {"objects": 0, "detections": count}
            for name, count in zip(names, counts, strict=True)
        }
        for name, curves in self._class_curves(self.outcomes):
            self.curves[name] = curve = curves[AT_50]
            per_class[name] |= self._class_metrics(curves) | _best_f1(curve) | {"objects": curve.object_count}
        for key, outcomes in zip(SIZE_KEYS, self.size_outcomes, strict=True):
            for name, curves in self._class_curves(outcomes):
                per_class[name][key] = _percent(fmean(curve.ap_101_point() for curve in curves))
        return per_class

    def _class_curves(self, outcomes: Outcomes) -> Iterator[tuple[str, list[Curve]]]:
        names = self.dataset.class_names
        for index, object_images, rows in outcomes.class_rows(len(names)):
            yield names[index], list(outcomes.curves(rows, len(object_images), len(self.records)))

    def _refuse_overcrowding(self) -> None:
        object_counts = self.records.box_counts
        detection_counts = np.bincount(self.detections.images, minlength=len(object_counts))
        image = (object_counts * detection_counts).argmax()
        if object_counts[image] * detection_counts[image] > MAX_PAIRS_PER_IMAGE:
            raise InputError(
                f"{self.records.file_names[image]}: {object_counts[image]:,} objects x {detection_counts[image]:,} "
                f"detections is more than the limit of {MAX_PAIRS_PER_IMAGE:,} pairs an image"
            )

    def _class_metrics(self, curves: list[Curve]) -> dict[str, float]:
        metrics = _over_ious([curve.ap_11_point() if self.is_voc else curve.ap_101_point() for curve in curves])
        if self.is_voc:
            metrics |= _over_ious([curve.ap_all_point() for curve in curves], "_all_point")
        metrics |= zip(("precision", "recall", "F1"), curves[AT_50].at_score(F1_SCORE_THRESHOLD), strict=True)
        metrics["LAMR"] = curves[AT_50].log_average_miss_rate()
        return {key: _percent(value) for key, value in metrics.items()}

    def _protocol(self) -> str:
        if self.is_voc:
            return "VOC2007 11-point AP (by size: COCO AP)"
        if self.dataset.is_official_coco:
            return f"COCO AP, at most {OFFICIAL_MAX_DETECTIONS} detections of a class on an image"
        return "COCO AP, no cap on detections"


def _over_ious(ap: list[float], suffix: str = "") -> dict[str, float]:
    return {f"AP{suffix}": fmean(ap), f"AP50{suffix}": ap[AT_50], f"AP75{suffix}": ap[AT_75]}


def _best_f1(curve: Curve) -> dict[str, float | None]:
    f1, threshold = curve.best_f1()
    return {"best_F1": _percent(f1), "best_threshold": threshold}


def _class_thresholds(per_class: dict[str, dict[str, Any]], overall: float | None) -> dict[str, float]:
    """Each class's score threshold: its own best one, or the overall one where its objects are too few to tell."""
    if overall is None:
        return {}
    return {
        name: overall if own["objects"] < OBJECTS_FOR_OWN_THRESHOLD or not own["best_F1"] else own["best_threshold"]
        for name, own in per_class.items()
    }


def _percent(fraction: float) -> float:
    return round(100 * float(fraction), 6)


def _mean(percents: list[float | None]) -> float | None:
    defined = [percent for percent in percents if percent is not None]
    return round(sum(defined) / len(defined), 6) if defined else None
