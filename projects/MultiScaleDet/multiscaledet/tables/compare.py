"""`multiscaledet compare`: runs on one data set side by side, with an interval for each difference."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ..data.dataset import load_dataset
from ..data.records import Dataset
from ..errors import InputError
from ..evaluation.charts import PERCENT, Axis, Chart
from ..evaluation.curves import COCO_RECALLS
from ..evaluation.history import compared_history_charts
from ..evaluation.intervals import Difference, differences
from ..evaluation.pages import render
from ..evaluation.resampling import RESAMPLES, Samples, image_weights, resampled_metrics
from ..evaluation.summary import HEADLINE_KEYS, text_table
from ..files import Outputs
from .finished_run import FinishedRun, labels_digest

logger = logging.getLogger(__name__)

_NOT_COMPARED = ("train.output_dir", "train.seed")


@dataclass
class _Row:
    """One run, or several that differ only in their seed."""

    runs: list[FinishedRun]
    name: str = ""
    samples: dict[int, Samples] = field(default_factory=dict)  # by seed
    precisions: list[np.ndarray] = field(default_factory=list)  # of each run and class, at COCO_RECALLS
    differences: dict[str, Difference] = field(default_factory=dict)  # from the first row

    def mean(self, key: str) -> float:
        return fmean(samples[key][0] for samples in self.samples.values())


def compare_runs(
    runs: Sequence[str | Path], output: str | Path, data: str | Path | None = None
) -> list[dict[str, Any]]:
    """Compare finished runs with the first one, write compare.html and compare.json, and return the latter's content.

    Runs that differ only in their seed are averaged. `data` is the labelled folder, by default the one that they name.

        rows = compare_runs(["output/plain", "output/tiles"], "output/compared")
        print(rows[1]["differences"]["AP"])  # {"mean": ..., "low": ..., "high": ..., "covers_seeds": ...}
    """
    finished = _read_runs([Path(run).expanduser() for run in runs])
    page, summary = (Path(output, name).expanduser() for name in ("compare.html", "compare.json"))
    outputs = Outputs("compare", [run.folder for run in finished], [page, summary])
    dataset = load_dataset(data, require_images=False) if data else _shared_dataset(finished)
    rows = _rows(finished)
    setting, notes = _score(rows, dataset)
    for row in rows[1:]:
        row.differences = differences(row.samples, rows[0].samples)
    if not all(row.differences["AP"].covers_seeds for row in rows[1:]):
        notes.append("With one run on each side, an interval covers the choice of images but not the luck of training.")
    for note in notes:
        logger.warning("%s", note)

    keys = list(next(iter(rows[0].samples.values())))
    content = [
        {
            "name": row.name,
            "runs": [str(run.folder) for run in row.runs],
            "metrics": {key: row.mean(key) for key in keys},
            "differences": {key: asdict(difference) for key, difference in row.differences.items()},
        }
        for row in rows
    ]
    outputs.write_text(summary, json.dumps(content, indent=2))
    outputs.write_text(page, _page(rows, dataset, keys, setting, notes))
    return content


def format_comparison(content: list[dict[str, Any]]) -> str:
    """What `compare_runs` returns, as text for a terminal."""
    keys, lines = [key for key in ("AP", "AP50", "AP75", "APs") if key in content[0]["metrics"]], []
    for row in content:
        lines.append([row["name"], str(len(row["runs"])), *(f"{row['metrics'][key]:.1f}" for key in keys)])
        if row["differences"]:
            lines.append(["  difference, 95%", "", *(str(Difference(**row["differences"][key])) for key in keys)])
    return text_table(lines, ["run", "seeds", *keys], text_columns=1)


def _read_runs(folders: list[Path]) -> list[FinishedRun]:
    """A table's row, which holds a folder for each seed, stands for all of them."""
    expanded = [
        seed.resolve()
        for folder in folders
        for seed in sorted(path.parent for path in folder.glob("seed*/results.json")) or [folder]
    ]
    if len(expanded) < 2:
        raise InputError("compare needs at least two runs")
    return [FinishedRun.read(folder) for folder in expanded]


def _shared_dataset(runs: list[FinishedRun]) -> Dataset:
    by_root = {run.data_root: run for run in reversed(runs) if run.settings}
    if not by_root or None in by_root:
        run = by_root.get(None, runs[0])
        raise InputError(f"{run.folder}: cannot find the labelled folder that it was scored on; name it with --data")
    datasets = [load_dataset(root, require_images=False) for root in reversed(by_root) if root]
    for other in datasets[1:]:
        if labels_digest(other) != labels_digest(datasets[0]):
            raise InputError(
                f"The runs are on different data: {datasets[0].root} and {other.root}. "
                "If those hold the same images, name the labels to score both on with --data"
            )
    return datasets[0]


def _compared_settings(run: FinishedRun) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if key not in _NOT_COMPARED}


def _rows(runs: list[FinishedRun]) -> list[_Row]:
    rows: list[_Row] = []
    for run in runs:
        for row in rows:
            is_alike = run.settings and _compared_settings(run) == _compared_settings(row.runs[0])
            if is_alike and run.seed not in [other.seed for other in row.runs]:
                row.runs.append(run)
                break
        else:
            rows.append(_Row([run]))
    if len(rows) == 1:  # then it is the seeds that are being compared
        rows = [_Row([run]) for run in runs]
    shared = os.path.commonpath([run.folder.parent for run in runs])
    for number, row in enumerate(rows, 1):
        row.name = ", ".join(run.folder.relative_to(shared).as_posix() for run in row.runs)
        if row.name in [other.name for other in rows[: number - 1]]:
            row.name += f" ({number})"
    return rows


def _score(rows: list[_Row], dataset: Dataset) -> tuple[str, list[str]]:
    """Score every run on the images that all share. Returns a description of those, and notes for the reader."""
    found = {run.folder: run.detections(dataset) for row in rows for run in row.runs}
    files = set.intersection(*(set(detections.files) for detections in found.values()))
    if not files:
        splits = ", ".join(f"{folder.name} on {detections.split}" for folder, detections in found.items())
        raise InputError(
            f"The runs were scored on different images ({splits}); score them on one split with --eval-only"
        )
    weights, notes = image_weights(len(files)), []
    for row in rows:
        for run in row.runs:
            scoring = found[run.folder].on(files).scoring()
            if not scoring.curves:
                raise InputError(f"{dataset.root}: the {len(files):,} images that the runs share have no objects")
            row.samples[run.seed] = resampled_metrics(scoring, weights)
            row.precisions += [curve.precision_at(COCO_RECALLS) for curve in scoring.curves.values()]
            if any(scoring.results[key] != run.results[key] for key in ("images", "objects")):
                before = "{images:,} images with {objects:,} objects".format_map(run.results)
                notes.append(f"{run.folder} was scored on {before}, so its results.json has other figures than these.")
    return "{images:,} {split} images with {objects:,} objects, by {protocol}".format_map(scoring.results), notes


def _page(rows: list[_Row], dataset: Dataset, keys: list[str], setting: str, notes: list[str]) -> str:
    settings = [_compared_settings(row.runs[0]) | {"train.seed": [run.seed for run in row.runs]} for row in rows]
    values = {key: [own.get(key) for own in settings] for row_settings in settings for key in row_settings}
    precision = {row.name: (100 * COCO_RECALLS, 100 * np.mean(row.precisions, axis=0)) for row in rows}
    axes = Axis("recall, %", PERCENT), Axis("precision, %", PERCENT)
    classes = [name for name in dataset.class_names if f"AP {name}" in keys]
    return render(
        "compare.html",
        data_name=dataset.root.resolve().name,
        setting=setting,
        notes=notes,
        resamples=RESAMPLES,
        rows=rows,
        headline_keys=[key for key in HEADLINE_KEYS if key in keys],
        settings={
            key: ["-" if value is None else json.dumps(value, ensure_ascii=False) for value in row_values]
            for key, row_values in values.items()
            if any(value != row_values[0] for value in row_values)
        },
        charts=[
            *compared_history_charts({row.name: [run.folder / "metrics.json" for run in row.runs] for row in rows}),
            Chart("Precision and recall at IoU 0.5, mean of the classes", *axes, precision),
        ],
        classes=sorted(classes, key=lambda name: rows[1].differences[f"AP {name}"].mean),
    )
