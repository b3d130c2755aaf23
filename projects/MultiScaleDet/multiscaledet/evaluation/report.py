"""report.html: one file with no scripts and no links, in which the template escapes every name."""

import base64
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from ..data.images import read_image
from ..errors import InputError
from . import charts
from .charts import Axis, Chart
from .coco_ap import SIZE_EDGES
from .curves import Curve
from .diagnosis import Diagnosis, Outcome, diagnose
from .history import history_charts
from .scoring import F1_SCORE_THRESHOLD, SIZE_KEYS, Scoring
from .summary import CLASS_KEYS, HEADLINE_KEYS, format_metric

_MATRIX_CLASSES = 30
_WORST_IMAGES = 12
_THUMBNAIL_SIDE = 560
_BOXES_DRAWN = 300  # of each kind on an image
_FALSE_ALARMS = {
    Outcome.DUPLICATE: ("Duplicate", "on an object that was already found"),
    Outcome.WRONG_CLASS: ("Wrong class", "IoU above 0.5 with an object of another class"),
    Outcome.POOR_BOX: ("Poor box", "the right class, at IoU 0.1 to 0.5"),
    Outcome.WRONG_CLASS_AND_BOX: ("Wrong class and box", "another class, at IoU 0.1 to 0.5"),
    Outcome.BACKGROUND: ("Background", "near no labelled object"),
}


def write_report(path: Path, scoring: Scoring, metrics_file: Path) -> None:
    results = scoring.results
    # A model's scores can all lie below 0.5, so errors are shown where it works best.
    threshold = F1_SCORE_THRESHOLD if results["best_threshold"] is None else results["best_threshold"]
    diagnosis = diagnose(scoring.objects, scoring.detections, scoring.matching, threshold, len(scoring.records))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(metric=format_metric, WIDTH=charts.WIDTH, HEIGHT=charts.HEIGHT)
    page = environment.get_template("report.html").render(
        data_name=scoring.dataset.root.resolve().name,
        results=results,
        headline_keys=HEADLINE_KEYS,
        class_keys=CLASS_KEYS,
        history=history_charts(metrics_file),
        class_charts=_class_charts(scoring.curves),
        sizes=_sizes(scoring),
        threshold=threshold,
        correct=np.count_nonzero(diagnosis.outcomes == Outcome.CORRECT),
        errors=_error_counts(diagnosis),
        matrix=_confusion_matrix(diagnosis, scoring.dataset.class_names),
        worst=_worst_images(scoring, diagnosis),
    )
    path.write_text(page, encoding="utf-8", errors="replace")  # a file's name need not be valid Unicode


def _class_charts(curves: dict[str, Curve]) -> list[Chart]:
    percent = range(0, 101, 20)
    recalls, rates = np.linspace(0, 1, 101), np.logspace(-2, 1, 49)
    precision = {name: (100 * recalls, 100 * curve.precision_at(recalls)) for name, curve in curves.items()}
    miss_rate = {name: (rates, 100 * curve.miss_rate_at(rates)) for name, curve in curves.items()}
    rate_axis = Axis("false alarms per image", [0.01, 0.1, 1, 10], logarithmic=True)
    return [
        Chart("Precision and recall", Axis("recall, %", percent), Axis("precision, %", percent), precision),
        Chart("Miss rate", rate_axis, Axis("miss rate, %", percent), miss_rate),
    ]


def _sizes(scoring: Scoring) -> list[tuple[str, str, int]]:
    counts = np.histogram(scoring.objects.areas[~scoring.objects.ignored], SIZE_EDGES)[0]
    labels = ("Small, under 32² pixels", "Medium, 32² to 96²", "Large, over 96²")
    return list(zip(labels, SIZE_KEYS, counts.tolist(), strict=True))


def _error_counts(diagnosis: Diagnosis) -> list[tuple[str, str, int]]:
    counts = np.bincount(diagnosis.outcomes, minlength=len(Outcome)).tolist()
    false_alarms = [(name, meaning, counts[outcome]) for outcome, (name, meaning) in _FALSE_ALARMS.items()]
    return [("Missed", "an object with no correct detection", int(diagnosis.missed.sum())), *false_alarms]


def _confusion_matrix(diagnosis: Diagnosis, class_names: list[str]) -> dict[str, Any]:
    """Labelled classes by detected classes, then "none". Past a readable size, the classes with most errors."""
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
    try:
        pixels = read_image(record)
    except InputError:  # damaged since the data was read; its misses are shown on grey
        pixels = np.full((record["height"], record["width"], 3), 128, np.uint8)
    scale = _THUMBNAIL_SIDE / max(pixels.shape[:2])
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    if scale < 1:
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 70])[1]

    def box(kind: str, corners: np.ndarray, index: int, detail: str) -> dict[str, Any]:
        x1, y1, x2, y2 = np.rint(corners * scale).astype(int).tolist()
        name = scoring.dataset.class_names[index]
        return dict(kind=kind, x=x1, y=y1, width=max(x2 - x1, 2), height=max(y2 - y1, 2), name=name, detail=detail)

    def rows(mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask)[:_BOXES_DRAWN]

    boxes = [
        box("correct", found.boxes[row], found.classes[row], f"{found.scores[row]:.2f}")
        for row in rows((found.images == image) & (diagnosis.outcomes == Outcome.CORRECT))
    ]
    for row in rows((found.images == image) & (diagnosis.outcomes > Outcome.IGNORED)):
        detail = f"{found.scores[row]:.2f}, {_FALSE_ALARMS[diagnosis.outcomes[row]][0].lower()}"
        boxes.append(box("false-alarm", found.boxes[row], found.classes[row], detail))
    for row in rows((objects.images == image) & diagnosis.missed):
        boxes.append(box("miss", objects.boxes[row], objects.classes[row], "missed"))
    return {
        "name": Path(record["file_name"]).name,
        "width": width,
        "height": height,
        "jpeg": base64.b64encode(jpeg.tobytes()).decode(),
        "boxes": boxes,
        "misses": diagnosis.misses_by_image[image],
        "false_alarms": diagnosis.false_alarms_by_image[image],
    }
