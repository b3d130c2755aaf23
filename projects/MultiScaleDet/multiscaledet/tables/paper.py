"""A table's paper.yaml: the order of its rows, their baselines, and the figures that the paper prints."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ..errors import InputError
from ..evaluation.summary import HEADLINE_KEYS


@dataclass(frozen=True)
class Paper:
    """Each of the `rows` is a config's name, with a figure for each of the `columns`."""

    title: str
    setting: str = ""  # what the figures were measured on
    columns: list[str] = field(default_factory=lambda: list(HEADLINE_KEYS))
    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    baseline: str | dict[str, str] = ""  # one row for the whole table, or one for each row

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
            named = content.get("baseline") or ""
            baseline = {str(row): str(base) for row, base in named.items()} if isinstance(named, dict) else str(named)
            return cls(str(content["title"]), str(content["setting"]), columns, rows, baseline)
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: it needs a title, a setting, columns, and rows with a number for each column ({error})"
            ) from error

    def baselines(self, rows: list[str]) -> dict[str, str]:
        """The row that each row is compared with. By default that is the one named "baseline", or else the first."""
        if isinstance(self.baseline, dict):
            return {row: self.baseline[row] for row in rows if row in self.baseline}
        shared = self.baseline or ("baseline" if "baseline" in rows else rows[0])
        return {row: shared for row in rows if row != shared}
