"""Scores detections on one split, and gives the content of results.json."""

from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError
from .coco_ap import OFFICIAL_MAX_DETECTIONS, coco_ap
from .curves import Curve
from .matching import MATCH_IOU, hits_and_false_alarms, match_coco, match_voc
from .tables import Detections, Objects, rows_by_class

IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
F1_SCORE_THRESHOLD = 0.5
OBJECTS_FOR_OWN_THRESHOLD = 20
MAX_PAIRS_PER_IMAGE = 10**8  # objects x detections; the COCO library holds an IoU for each pair
SIZE_KEYS = ("APs", "APm", "APl")
_COMMON_KEYS = ("AP", "AP50", "AP75", *SIZE_KEYS, "F1", "LAMR", "precision", "recall")
_ALL_POINT_KEYS = ("AP_all_point", "AP50_all_point", "AP75_all_point")


class Scoring:
    """Detections matched to a split's objects: `results`, and the matching and curves that the report draws."""

    def __init__(self, dataset: Dataset, split: str, found: np.ndarray) -> None:
        """`found` is (N, 7): position in the split, class, score, x1, y1, x2, y2."""
        self.is_voc, class_count = dataset.format == "voc", len(dataset.class_names)
        detections = Detections.from_rows(found, voc_ties=self.is_voc)
        self.dataset, self.split, self.detections = dataset, split, detections
        self.records = dataset.splits[split]
        self.objects = objects = Objects.from_records(self.records)
        self._refuse_overcrowding()
        # (T, N): VOC's AP needs every IoU threshold; COCO's comes from the library.
        matches = (
            match_voc(objects, detections, IOU_THRESHOLDS) if self.is_voc else match_coco(objects, detections)[None]
        )
        self.matching = matches[0]
        self._hit, self._false_alarm = hits_and_false_alarms(objects, matches)

        object_counts = np.bincount(objects.classes[~objects.ignored], minlength=class_count).tolist()
        class_rows = rows_by_class(detections.classes, class_count)
        size_ap = coco_ap(objects, detections, self.records.image_ids, class_count, capped=dataset.is_official_coco)

        self.curves: dict[str, Curve] = {}  # at IoU 0.5, for the classes that have objects
        keys = _COMMON_KEYS + (_ALL_POINT_KEYS if self.is_voc else ())
        per_class: dict[str, dict[str, Any]] = {}
        for name, count, rows, ap in zip(dataset.class_names, object_counts, class_rows, size_ap, strict=True):
            per_class[name] = dict.fromkeys((*keys, "best_F1", "best_threshold"))
            if count:
                curves = self._curves(rows, count)
                self.curves[name] = curves[0]
                per_class[name] |= self._class_metrics(curves, ap) | _best_f1(curves[0])
            per_class[name] |= {"objects": count, "detections": len(rows)}

        total = sum(object_counts)
        pooled = self._curves(slice(None), total)[0]
        self.results: dict[str, Any] = {
            **{key: _mean([metrics[key] for metrics in per_class.values()]) for key in keys},
            **(_best_f1(pooled) if total else dict.fromkeys(("best_F1", "best_threshold"))),
            "split": split,
            "protocol": self._protocol(),
            "images": len(self.records),
            "objects": total,
            "detections": len(detections.scores),
            "per_class": per_class,
        }
        self.results["thresholds"] = _class_thresholds(per_class, self.results["best_threshold"])

    def _refuse_overcrowding(self) -> None:
        object_counts = self.records.box_counts
        detection_counts = np.bincount(self.detections.images, minlength=len(object_counts))
        image = (object_counts * detection_counts).argmax()
        if object_counts[image] * detection_counts[image] > MAX_PAIRS_PER_IMAGE:
            raise InputError(
                f"{self.records.file_names[image]}: {object_counts[image]:,} objects x {detection_counts[image]:,} "
                f"detections is more than the limit of {MAX_PAIRS_PER_IMAGE:,} pairs an image"
            )

    def _curves(self, rows: np.ndarray | slice, object_count: int) -> list[Curve]:
        """One for each IoU threshold that was matched."""
        return [
            Curve.from_outcomes(self.detections.scores[rows], hit, false_alarm, object_count, len(self.records))
            for hit, false_alarm in zip(self._hit[:, rows], self._false_alarm[:, rows], strict=True)
        ]

    def _class_metrics(self, curves: list[Curve], size_ap: np.ndarray) -> dict[str, float | None]:
        metrics = dict(zip(SIZE_KEYS, size_ap[1:].mean(axis=1), strict=True))
        if self.is_voc:
            metrics |= _over_ious(np.array([curve.ap_11_point() for curve in curves]))
            metrics |= _over_ious(np.array([curve.ap_all_point() for curve in curves]), "_all_point")
        else:
            metrics |= _over_ious(size_ap[0])
        metrics |= zip(("precision", "recall", "F1"), curves[0].at_score(F1_SCORE_THRESHOLD), strict=True)
        metrics["LAMR"] = curves[0].log_average_miss_rate()
        return {key: _percent(value) for key, value in metrics.items()}

    def _protocol(self) -> str:
        if self.is_voc:
            return "VOC2007 11-point AP (by size: COCO AP)"
        if self.dataset.is_official_coco:
            return f"COCO AP, at most {OFFICIAL_MAX_DETECTIONS} detections of a class on an image"
        return "COCO AP, no cap on detections"


def _over_ious(ap: np.ndarray, suffix: str = "") -> dict[str, float]:
    at_iou = dict(zip(IOU_THRESHOLDS, ap, strict=True))
    return {f"AP{suffix}": ap.mean(), f"AP50{suffix}": at_iou[MATCH_IOU], f"AP75{suffix}": at_iou[0.75]}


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


def _percent(fraction: float) -> float | None:
    return None if np.isnan(fraction) else round(100 * float(fraction), 6)


def _mean(percents: list[float | None]) -> float | None:
    defined = [percent for percent in percents if percent is not None]
    return round(sum(defined) / len(defined), 6) if defined else None
