"""A table's measured figures beside the paper's, as Markdown, CSV and a plot."""

import csv
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock
from tabulate import tabulate

from ..evaluation.intervals import Difference
from ..evaluation.resampling import RESAMPLES
from ..files import Outputs
from .paper import Paper
from .plot import HEADINGS, plot_table

FILES = ("table.md", "table.csv", "table.png")
_ALWAYS_COMPARED = ("AP", "AP50", "AP75", "APs")
_DECIMALS = {"parameters": 2, "seconds": 3}


@dataclass(frozen=True)
class Table:
    paper: Paper
    outcomes: dict[str, list[dict[str, Any]]]  # each row's finished runs
    overrides: list[str]
    data_name: str = "the data"
    differences: dict[str, dict[str, Difference]] = field(default_factory=dict)  # by row, then by metric

    @property
    def columns(self) -> list[str]:
        speed = "seconds" if "seconds" in self.paper.columns else "FPS"
        return list(dict.fromkeys([*self.paper.columns, "parameters", speed]))

    def measured(self, row: str, column: str) -> list[float]:
        values = (outcome["figures"].get(column) for outcome in self.outcomes[row])
        return [value for value in values if value is not None]

    def published(self, row: str, column: str) -> float | None:
        return self.paper.rows.get(row, {}).get(column)

    def difference(self, row: str, column: str) -> Difference | None:
        return self.differences.get(row, {}).get(column)

    @property
    def measured_on(self) -> str:
        return f"{self.data_name}: {self._distinct('scored_on')}"

    def _distinct(self, key: str) -> str:
        return "; ".join(dict.fromkeys(outcome[key] for row in self.outcomes.values() for outcome in row))

    def write(self, folder: Path, outputs: Outputs) -> None:
        markdown, sheet, plot = (folder / name for name in FILES)
        with FileLock(folder / ".table.lock"):  # another command may be training other rows
            outputs.write_text(markdown, self.markdown())
            with outputs.writing(sheet) as partial, partial.open("w", newline="", encoding="utf-8-sig") as file:
                csv.writer(file).writerows(self._csv_lines())
            with outputs.writing(plot) as partial:
                plot_table(self).savefig(partial, format="png", dpi=130)

    def markdown(self) -> str:
        lines = []
        for row, outcomes in self.outcomes.items():
            source = f"measured, n = {len(outcomes)}" if outcomes else "not run"
            lines.append([_as_text(row), source, *(self._with_spread(row, column) for column in self.columns)])
            if self.paper.rows.get(row):
                figures = (self.published(row, column) for column in self.columns)
                lines.append(["", "*paper*", *("" if figure is None else f"*{figure}*" for figure in figures)])
        headings = ["Row", "Source", *(HEADINGS.get(column) or _as_text(column) for column in self.columns)]
        alignment = ["left"] * 2 + ["right"] * len(self.columns)
        table = tabulate(lines, headings, "pipe", disable_numparse=True, colalign=alignment)
        notes = "\n".join(f"- {_as_text(note)}" for note in self._notes())
        return f"# {_as_text(self.paper.title)}\n\n{table}\n\n{notes}\n{self._differences_section()}"

    @property
    def _compared(self) -> list[str]:
        columns = dict.fromkeys([*_ALWAYS_COMPARED, *self.paper.columns])
        return [column for column in columns if any(column in row for row in self.differences.values())]

    def _differences_section(self) -> str:
        if not self.differences:
            return ""
        baselines, lines = self.paper.baselines(list(self.outcomes)), []
        for row, changes in self.differences.items():
            over = "seeds and images" if changes["AP"].covers_seeds else "images only"
            cells = (_bold_if_clear(changes.get(column)) for column in self._compared)
            lines.append([_as_text(row), _as_text(baselines[row]), over, *cells])
        headings = ["Row", "Baseline", "Interval over", *map(_as_text, self._compared)]
        alignment = ["left"] * 3 + ["right"] * len(self._compared)
        return (
            "\n## Differences from the baseline\n\n"
            f"{tabulate(lines, headings, 'pipe', disable_numparse=True, colalign=alignment)}\n\n"
            f"- In brackets is a paired 95% interval, over the seeds and {RESAMPLES:,} resamples of the images. "
            "It is bold where it excludes zero. With one seed, it leaves out the luck of training.\n"
        )

    def _with_spread(self, row: str, column: str) -> str:
        values, decimals = self.measured(row, column), _DECIMALS.get(column, 1)
        if not values:
            return "-"
        spread = f" ± {statistics.stdev(values):.{decimals}f}" if len(values) > 1 and column != "parameters" else ""
        return f"{statistics.fmean(values):.{decimals}f}{spread}"

    def _notes(self) -> list[str]:
        notes = []
        if any(self.outcomes.values()):
            notes += [
                f"Measured: the mean ± the standard deviation of n seeds, in percent, on {self.measured_on}.",
                f"Parameters are the trained ones. Speed is for one image at a time, on {self._distinct('timed_on')}.",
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
        headings = ["row", "metric", "seeds", "measured_mean", "measured_std", "paper"]
        lines: list[list[Any]] = [[*headings, "baseline", "difference", "difference_low", "difference_high"]]
        baselines = self.paper.baselines(list(self.outcomes))
        for row in self.outcomes:
            for column in dict.fromkeys([*self.columns, *self._compared]):
                values = self.measured(row, column)
                mean = round(statistics.fmean(values), 4) if values else None
                spread = round(statistics.stdev(values), 4) if len(values) > 1 else None
                compared: list[Any] = [None] * 4
                if change := self.difference(row, column):
                    compared = [
                        _as_cell(baselines[row]),
                        *(round(x, 4) for x in (change.mean, change.low, change.high)),
                    ]
                figures = [len(values), mean, spread, self.published(row, column)]
                lines.append([_as_cell(row), _as_cell(column), *figures, *compared])
        return lines


def _bold_if_clear(change: Difference | None) -> str:
    return "-" if change is None else f"**{change}**" if change.excludes_zero else str(change)


def _as_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return re.sub(r"^(?=[=+\-@\t\r])", "'", text)


def _as_text(text: str) -> str:
    """Text with Markdown's and HTML's special characters escaped. An underscore inside a word is not special."""
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
