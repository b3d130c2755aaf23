"""A table's measured figures beside the paper's, as Markdown, CSV and a plot."""

import csv
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock
from matplotlib.figure import Figure
from tabulate import tabulate

from ..errors import InputError
from ..evaluation.summary import HEADLINE_KEYS
from ..files import replacing

_HEADINGS = {"parameters": "Parameters (M)", "seconds": "Seconds an image", "FPS": "Images a second"}
_DECIMALS = {"parameters": 2, "seconds": 3}


@dataclass(frozen=True)
class Paper:
    """A folder's paper.yaml. Each of its `rows` is a config's name and a figure for each of the `columns`."""

    title: str
    setting: str = ""  # what the figures were measured on
    columns: list[str] = field(default_factory=lambda: list(HEADLINE_KEYS))
    rows: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Paper":
        path = folder / "paper.yaml"
        if not path.exists():
            return cls(folder.name)
        try:
            content = yaml.safe_load(path.read_bytes())
            columns = list(map(str, content["columns"]))
            rows = {
                str(name): dict(zip(columns, map(float, figures), strict=True)) if figures else {}
                for name, figures in content["rows"].items()
            }
            return cls(str(content["title"]), str(content["setting"]), columns, rows)
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: it needs a title, a setting, columns, and rows with a number for each column ({error})"
            ) from error


@dataclass(frozen=True)
class Table:
    paper: Paper
    outcomes: dict[str, list[dict[str, Any]]]  # each row's finished runs
    overrides: list[str]

    @property
    def columns(self) -> list[str]:
        speed = "seconds" if "seconds" in self.paper.columns else "FPS"
        return list(dict.fromkeys([*self.paper.columns, "parameters", speed]))

    def measured(self, row: str, column: str) -> list[float]:
        values = (outcome["figures"].get(column) for outcome in self.outcomes[row])
        return [value for value in values if value is not None]

    def published(self, row: str, column: str) -> float | None:
        return self.paper.rows.get(row, {}).get(column)

    def write(self, folder: Path) -> None:
        with FileLock(folder / ".table.lock"):  # another command may be training other rows
            with replacing(folder / "table.md") as partial:
                partial.write_text(self.markdown(), encoding="utf-8")
            with replacing(folder / "table.csv") as path, path.open("w", newline="", encoding="utf-8-sig") as file:
                csv.writer(file).writerows(self._csv_lines())
            with replacing(folder / "table.png") as partial:
                self._plot().savefig(partial, format="png", dpi=130)

    def markdown(self) -> str:
        lines = []
        for row, outcomes in self.outcomes.items():
            source = f"measured, n = {len(outcomes)}" if outcomes else "not run"
            lines.append([_as_text(row), source, *(self._with_spread(row, column) for column in self.columns)])
            if self.paper.rows.get(row):
                figures = (self.published(row, column) for column in self.columns)
                lines.append(["", "*paper*", *("" if figure is None else f"*{figure}*" for figure in figures)])
        headings = ["Row", "Source", *(_HEADINGS.get(column) or _as_text(column) for column in self.columns)]
        alignment = ["left"] * 2 + ["right"] * len(self.columns)
        table = tabulate(lines, headings, "pipe", disable_numparse=True, colalign=alignment)
        notes = "\n".join(f"- {_as_text(note)}" for note in self._notes())
        return f"# {_as_text(self.paper.title)}\n\n{table}\n\n{notes}\n"

    def _with_spread(self, row: str, column: str) -> str:
        values, decimals = self.measured(row, column), _DECIMALS.get(column, 1)
        if not values:
            return "-"
        spread = f" ± {statistics.stdev(values):.{decimals}f}" if len(values) > 1 and column != "parameters" else ""
        return f"{statistics.fmean(values):.{decimals}f}{spread}"

    def _notes(self) -> list[str]:
        def distinct(key: str) -> str:
            return "; ".join(dict.fromkeys(outcome[key] for row in self.outcomes.values() for outcome in row))

        notes = []
        if any(self.outcomes.values()):
            notes += [
                f"Measured: the mean ± the standard deviation of n seeds, in percent, on {distinct('scored_on')}.",
                f"Parameters are the trained ones. Speed is for one image at a time, on {distinct('timed_on')}.",
            ]
        if self.overrides:
            notes.append(f"Overrides: {' '.join(self.overrides)}")
        if any(self.paper.rows.values()):
            notes.append(
                f"Paper: copied from it, not measured here. Its setting is {self.paper.setting}; "
                "figures from another setting do not compare with it."
            )
        return notes

    def _csv_lines(self) -> list[list[Any]]:
        lines: list[list[Any]] = [["row", "metric", "seeds", "measured_mean", "measured_std", "paper"]]
        for row in self.outcomes:
            for column in self.columns:
                values = self.measured(row, column)
                mean = round(statistics.fmean(values), 4) if values else None
                spread = round(statistics.stdev(values), 4) if len(values) > 1 else None
                names = [re.sub(r"^(?=[=+\-@\t\r])", "'", name) for name in (row, column)]  # never a formula
                lines.append([*names, len(values), mean, spread, self.published(row, column)])
        return lines

    def _plot(self) -> Figure:
        rows = list(self.outcomes)
        columns = [column for column in self.columns if column in HEADLINE_KEYS or column in _HEADINGS]
        figure = Figure(figsize=(2 + 2.2 * len(columns), 1.8 + 0.35 * len(rows)), layout="constrained")
        panels = figure.subplots(1, len(columns), sharey=True)
        for panel, column in zip(panels, columns, strict=True):
            measured = {y: values for y, row in enumerate(rows) if (values := self.measured(row, column))}
            published = {y: value for y, row in enumerate(rows) if (value := self.published(row, column)) is not None}
            means = list(map(statistics.fmean, measured.values()))
            spreads = [statistics.stdev(values) if len(values) > 1 else 0 for values in measured.values()]
            panel.errorbar(means, list(measured), xerr=spreads, fmt="o", capsize=3, label="measured, ± 1 s.d.")
            if any(self.paper.rows.values()):
                panel.plot(list(published.values()), list(published), "D", c="grey", mfc="none", label="the paper's")
            panel.set_xlabel(_HEADINGS.get(column, f"{column} (%)"))
            panel.grid(axis="y", alpha=0.3)
        panels[0].set_yticks(range(len(rows)), rows, parse_math=False)
        panels[0].set_ylim(len(rows) - 0.5, -0.5)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.suptitle(self.paper.title, parse_math=False)
        return figure


def _as_text(text: str) -> str:
    """With Markdown's and HTML's signs escaped. An underscore inside a word is no sign."""
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
