"""The loss and accuracy curves of a run, from Detectron2's metrics.json."""

import json
import logging
import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from .charts import Axis, Chart

logger = logging.getLogger(__name__)

_MAX_POINTS = 300


def history_charts(metrics_file: Path) -> list[Chart]:
    """There are none if the file is absent, as after an evaluation without training."""
    series = _read_series(metrics_file) if metrics_file.exists() else {}
    losses = ["total_loss", "val/loss", *sorted(key for key in series if key.startswith("loss_"))]
    charts = []
    for title, unit, keys in (("Loss", "loss", losses), ("Validation accuracy", "%", ["val/AP50", "val/AP"])):
        lines = {key: _thinned(series[key]) for key in keys if key in series}
        if lines:
            x = Axis.from_zero("iteration", max(xs.max() for xs, _ in lines.values()), integer=True)
            y = Axis.from_zero(unit, max(ys.max() for _, ys in lines.values()))
            charts.append(Chart(title, x, y, lines))
    return charts


def _read_series(metrics_file: Path) -> dict[str, dict[int, float]]:
    """Each key's values by iteration. A resumed run repeats iterations, and its values replace the earlier ones."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for number, line in enumerate(metrics_file.read_text(encoding="utf-8").splitlines(), 1):
        try:
            entry = json.loads(line)
        except ValueError:  # a run that was killed leaves half a line
            logger.warning("%s: line %d is cut off, and is left out of the curves", metrics_file, number)
            continue
        for key, value in entry.items():
            if isinstance(value, int | float) and math.isfinite(value):
                series[key][entry["iteration"]] = value
    return series


def _thinned(values: dict[int, float]) -> tuple[np.ndarray, np.ndarray]:
    """Iterations and values, averaged over neighbours where there are more than a chart can show."""
    groups = np.array_split(np.array(sorted(values.items())), min(len(values), _MAX_POINTS))
    means = np.array([group.mean(axis=0) for group in groups])
    return means[:, 0], means[:, 1]
