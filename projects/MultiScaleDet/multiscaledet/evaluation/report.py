"""report.html: a scored split's metrics, curves, kinds of error and worst images."""

from pathlib import Path
from typing import Any

import numpy as np

from ..data.drawing import draw_boxes
from .charts import PERCENT, Axis, Chart
from .curves import Curve
from .diagnosis import Diagnosis, Outcome, diagnose
from .history import history_charts
from .pages import CORRECT_COLOUR, DETECTION_COLOUR, LABEL_COLOUR, data_url, pixels_or_grey, render, resized
from .protocols import SIZE_EDGES
from .scoring import F1_SCORE_THRESHOLD, OBJECTS_FOR_OWN_THRESHOLD, SIZE_KEYS, Scoring
from .summary import CLASS_KEYS, HEADLINE_KEYS

_MATRIX_CLASSES = 30
_WORST_IMAGES = 12
_THUMBNAIL_SIDE = 560
_BOXES_DRAWN = 300  # of each kind on an image
_MOST_NAMED_ERRORS = 10  # more names on an image would hide it

_FALSE_ALARMS = {
    Outcome.DUPLICATE: ("Duplicate", "on an object that was already found"),
    Outcome.WRONG_CLASS: ("Wrong class", "IoU above 0.5 with an object of another class"),
    Outcome.POOR_BOX: ("Poor box", "the right class, at IoU 0.1 to 0.5"),
    Outcome.WRONG_CLASS_AND_BOX: ("Wrong class and box", "another class, at IoU 0.1 to 0.5"),
    Outcome.BACKGROUND: ("Background", "near no labelled object"),
}


def report_page(scoring: Scoring, metrics_file: Path | None) -> str:
    results = scoring.results
    # A model's scores can all lie below 0.5, so errors are shown where it works best.
    threshold = F1_SCORE_THRESHOLD if results["best_threshold"] is None else results["best_threshold"]
    diagnosis = diagnose(scoring.objects, scoring.detections, scoring.matching, threshold, len(scoring.records))
    return render(
        "report.html",
        data_name=scoring.dataset.root.resolve().name,
        results=results,
        headline_keys=HEADLINE_KEYS,
        class_keys=CLASS_KEYS,
        history=history_charts(metrics_file) if metrics_file else [],
        class_charts=_class_charts(scoring.curves),
        threshold_charts=_threshold_charts(scoring),
        least_objects=OBJECTS_FOR_OWN_THRESHOLD,
        sizes=_sizes(scoring),
        threshold=threshold,
        correct=np.count_nonzero(diagnosis.outcomes == Outcome.CORRECT),
        errors=_error_counts(diagnosis),
        matrix=_confusion_matrix(diagnosis, scoring.dataset.class_names),
        worst=_worst_images(scoring, diagnosis),
    )


def _class_charts(curves: dict[str, Curve]) -> list[Chart]:
    recalls, rates = np.linspace(0, 1, 101), np.logspace(-2, 1, 49)
    precision = {name: (100 * recalls, 100 * curve.precision_at(recalls)) for name, curve in curves.items()}
    miss_rate = {name: (rates, 100 * curve.miss_rate_at(rates)) for name, curve in curves.items()}
    rate_axis = Axis("false alarms per image", [0.01, 0.1, 1, 10], logarithmic=True)
    return [
        Chart("Precision and recall", Axis("recall, %", PERCENT), Axis("precision, %", PERCENT), precision),
        Chart("Miss rate", rate_axis, Axis("miss rate, %", PERCENT), miss_rate),
    ]


def _threshold_charts(scoring: Scoring) -> list[Chart]:
    """For each class with a detection, precision, recall and F1 against the score threshold."""
    thresholds = np.linspace(0, 1, 101)
    axes = Axis("score threshold", np.linspace(0, 1, 6).tolist()), Axis("%", PERCENT)
    charts = []
    for name, curve in scoring.curves.items():
        if len(curve.scores):
            precision, recall, f1 = 100 * curve.at_score(thresholds)
            reached = thresholds <= curve.scores[0]  # above the best score, precision is undefined
            lines = {
                "precision": (thresholds[reached], precision[reached]),
                "recall": (thresholds, recall),
                "F1": (thresholds, f1),
            }
            charts.append(Chart(name, *axes, lines, mark=scoring.results["thresholds"].get(name)))
    return charts


def _sizes(scoring: Scoring) -> list[tuple[str, str, int]]:
    counts = np.histogram(scoring.objects.areas[~scoring.objects.ignored], SIZE_EDGES)[0]
    labels = ("Small, under 32² pixels", "Medium, 32² to 96²", "Large, over 96²")
    return list(zip(labels, SIZE_KEYS, counts.tolist(), strict=True))


def _error_counts(diagnosis: Diagnosis) -> list[tuple[str, str, int]]:
    counts = np.bincount(diagnosis.outcomes, minlength=len(Outcome)).tolist()
    false_alarms = [(name, meaning, counts[outcome]) for outcome, (name, meaning) in _FALSE_ALARMS.items()]
    return [("Missed", "an object with no correct detection", int(diagnosis.missed.sum())), *false_alarms]


def _confusion_matrix(diagnosis: Diagnosis, class_names: list[str]) -> dict[str, Any]:
    """Counts of labelled against detected classes, with a last row and column for "none".

    If there are too many classes to read, those with the fewest errors are merged.
    """
    pairs = diagnosis.confusions + 1  # 0 is none
    appearances = np.bincount(pairs.ravel(), minlength=len(class_names) + 1)[1:]
    errors = np.bincount(pairs[pairs[:, 0] != pairs[:, 1]].ravel(), minlength=len(class_names) + 1)[1:]
    ranked = np.lexsort((-appearances, -errors))[: np.count_nonzero(appearances)]
    shown = np.sort(ranked[:_MATRIX_CLASSES])
    names = [class_names[index] for index in shown] + ["other classes"] * (len(ranked) > len(shown))
    position = np.full(len(class_names) + 1, len(shown))
    position[shown], position[-1] = np.arange(len(shown)), len(names)
    counts = np.zeros((len(names) + 1, len(names) + 1), dtype=int)
    np.add.at(counts, tuple(position[diagnosis.confusions].T), 1)
    return {"names": names, "counts": counts.tolist()}


def _worst_images(scoring: Scoring, diagnosis: Diagnosis) -> list[dict[str, Any]]:
    errors = diagnosis.misses_by_image + diagnosis.false_alarms_by_image
    worst = np.argsort(-errors, kind="stable")[:_WORST_IMAGES]
    return [_drawn_image(scoring, diagnosis, image) for image in worst.tolist() if errors[image]]


def _drawn_image(scoring: Scoring, diagnosis: Diagnosis, image: int) -> dict[str, Any]:
    record, objects, found = scoring.records[image], scoring.objects, diagnosis.detections
    names = scoring.dataset.class_names
    misses, false_alarms, correct = (
        np.flatnonzero(mask)[:_BOXES_DRAWN]
        for mask in (
            (objects.images == image) & diagnosis.missed,
            (found.images == image) & (diagnosis.outcomes > Outcome.IGNORED),
            (found.images == image) & (diagnosis.outcomes == Outcome.CORRECT),
        )
    )
    labels = [names[index] for index in (*objects.classes[misses], *found.classes[false_alarms])]
    details = ["missed"] * len(misses)
    details += [f"{found.scores[row]:.2f}, {_FALSE_ALARMS[diagnosis.outcomes[row]][0].lower()}" for row in false_alarms]

    pixels = pixels_or_grey(record)
    scale = _THUMBNAIL_SIDE / max(pixels.shape[:2])
    picture = draw_boxes(
        resized(pixels, scale),
        scale * np.vstack([objects.boxes[misses], found.boxes[false_alarms], found.boxes[correct]]),
        [LABEL_COLOUR] * len(misses) + [DETECTION_COLOUR] * len(false_alarms) + [CORRECT_COLOUR] * len(correct),
        labels + [""] * len(correct) if len(labels) <= _MOST_NAMED_ERRORS else None,
        text_size=16,
    )
    return {
        "name": Path(record["file_name"]).name,
        "picture": data_url(picture),
        "errors": [f"{label}: {detail}" for label, detail in zip(labels, details, strict=True)],
        "misses": diagnosis.misses_by_image[image],
        "false_alarms": diagnosis.false_alarms_by_image[image],
    }
