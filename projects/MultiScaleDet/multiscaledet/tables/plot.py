"""table.png: a panel for each metric, with the measured figures, the paper's, and the differences from the baseline."""

import statistics
import textwrap
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from ..data.fonts import font_for
from ..evaluation.summary import HEADLINE_KEYS

if TYPE_CHECKING:
    from .report import Table

HEADINGS = {"parameters": "Parameters (M)", "seconds": "Seconds an image", "FPS": "Images a second"}


def plot_table(table: "Table") -> Figure:
    rows = list(table.outcomes)
    columns = [column for column in table.columns if column in HEADLINE_KEYS or column in HEADINGS]
    tiers = 2 if table.differences else 1
    figure = Figure(figsize=(2 + 2.2 * len(columns), 1.6 + tiers * (0.6 + 0.35 * len(rows))), layout="constrained")
    panels = figure.subplots(tiers, len(columns), sharey=True, squeeze=False)
    for panel, column in zip(panels[0], columns, strict=True):
        _plot_figures(panel, table, column)
    for panel, column in zip(panels[1], columns, strict=True) if table.differences else ():
        _plot_differences(panel, table, column)
    for panel in panels[:, 0]:
        panel.set_yticks(range(len(rows)), rows, parse_math=False, fontproperties=_font("".join(rows)))
    panels[0, 0].set_ylim(len(rows) - 0.5, -0.5)

    # The two kinds of mark usually come from different data, so the legend names the data of each.
    marks = {
        label: mark for panel in panels.flat for mark, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    labels = [textwrap.fill(label, int(12 * figure.get_figwidth())) for label in marks]
    if marks:
        legend = figure.legend(marks.values(), labels, loc="outside lower center", prop=_font(" ".join(marks)))
        for text in legend.get_texts():
            text.set_parse_math(False)
    figure.suptitle(table.paper.title, parse_math=False, fontproperties=_font(table.paper.title, 12))
    return figure


def _font(text: str, size: int = 10) -> FontProperties:
    return FontProperties(fname=font_for(text), size=size)


def _plot_figures(panel: Axes, table: "Table", column: str) -> None:
    rows = list(enumerate(table.outcomes))
    if measured := {y: values for y, row in rows if (values := table.measured(row, column))}:
        means = list(map(statistics.fmean, measured.values()))
        spreads = [statistics.stdev(values) if len(values) > 1 else 0 for values in measured.values()]
        label = f"Measured here, ± 1 standard deviation, on {table.measured_on}"
        panel.errorbar(means, list(measured), xerr=spreads, fmt="o", capsize=3, label=label)
    if published := {y: value for y, row in rows if (value := table.published(row, column)) is not None}:
        label = f"The paper's, not measured here, on {table.paper.setting}"
        panel.plot(list(published.values()), list(published), "D", c="grey", mfc="none", label=label)
    panel.set_xlabel(HEADINGS.get(column, f"{column} (%)"))
    panel.grid(axis="y", alpha=0.3)


def _plot_differences(panel: Axes, table: "Table", column: str) -> None:
    changes = {y: change for y, row in enumerate(table.outcomes) if (change := table.difference(row, column))}
    if not changes:
        panel.set_axis_off()
        return
    means, widths = [change.mean for change in changes.values()], [c.high - c.mean for c in changes.values()]
    label = "Measured difference from the baseline, with its 95% interval"
    panel.errorbar(means, list(changes), xerr=widths, fmt="s", c="tab:orange", capsize=3, label=label)
    panel.axvline(0, c="black", lw=0.8)
    panel.set_xlabel(f"Difference in {column}")
    panel.grid(axis="y", alpha=0.3)
