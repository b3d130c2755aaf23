"""The loss and accuracy curves of a run, from Detectron2's metrics.json."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import numpy as np

from .charts import Axis, Chart

logger = logging.getLogger(__name__)

_MAX_POINTS = 300

Series = dict[int, float]  # values by iteration


def history_charts(metrics_file: Path) -> list[Chart]:
    """One run's losses and validation accuracy. There are none if the file is absent, as after --eval-only."""
    series = _read_series(metrics_file)
    losses = ["total_loss", "val/loss", *sorted(key for key in series if key.startswith("loss_"))]
    groups = (("Loss", "loss", losses), ("Validation accuracy", "%", ["val/AP50", "val/AP"]))
    return _charts((title, unit, {key: series[key] for key in keys}) for title, unit, keys in groups)


def compared_history_charts(metrics_files: dict[str, list[Path]]) -> list[Chart]:
    """A line for each name in each chart. Several runs under one name are averaged."""
    runs = {name: list(map(_read_series, files)) for name, files in metrics_files.items()}
    groups = (("Training loss", "loss", "total_loss"), ("Validation AP", "%", "val/AP"))
    return _charts(
        (title, unit, {name: _mean([run[key] for run in named]) for name, named in runs.items()})
        for title, unit, key in groups
    )


def _charts(groups: Iterable[tuple[str, str, dict[str, Series]]]) -> list[Chart]:
    charts = []
    for title, unit, series in groups:
        if lines := {name: _thinned(values) for name, values in series.items() if values}:
            x = Axis.from_zero("iteration", max(xs.max() for xs, _ in lines.values()), integer=True)
            y = Axis.from_zero(unit, max(ys.max() for _, ys in lines.values()))
            charts.append(Chart(title, x, y, lines))
    return charts


def _mean(runs: list[Series]) -> Series:
    iterations = set().union(*runs)
    return {iteration: fmean(run[iteration] for run in runs if iteration in run) for iteration in iterations}


def _read_series(metrics_file: Path) -> dict[str, Series]:
    """Each key's values. Where a resumed run repeats an iteration, the later value counts."""
    series: dict[str, Series] = defaultdict(dict)
    lines = metrics_file.read_text(encoding="utf-8").splitlines() if metrics_file.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            entry = json.loads(line)
        except ValueError:  # a run that was killed leaves half a line
            logger.warning("%s: line %d is cut off, and is left out of the curves", metrics_file, number)
            continue
        for key, value in entry.items():
            if isinstance(value, int | float) and math.isfinite(value):
                series[key][entry["iteration"]] = value
    return series


def _thinned(values: Series) -> tuple[np.ndarray, np.ndarray]:
    """Iterations and values, averaged over neighbours where there are more than a chart can show."""
    groups = np.array_split(np.array(sorted(values.items())), min(len(values), _MAX_POINTS))
    means = np.array([group.mean(axis=0) for group in groups])
    return means[:, 0], means[:, 1]
