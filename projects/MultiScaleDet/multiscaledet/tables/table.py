"""`multiscaledet table`: every config in a folder, trained and scored, beside the paper's figures."""

import gc
import logging
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..config import find_config, load_config
from ..data.dataset import load_dataset
from ..engine.run_folder import RunFolder
from ..errors import InputError, require_choice
from ..evaluation.intervals import Difference, differences
from ..files import RECORD, Outputs, make_folder
from .finished_run import labels_digest
from .paper import Paper
from .report import FILES, Table
from .runs import Run

logger = logging.getLogger(__name__)

_OUTPUT_KEY = "train.output_dir="


def run_table(
    folder: Path, overrides: list[str], seeds: int, rows: str | None, output: Path | None, baseline: str | None = None
) -> str:
    """Finish the runs that are not finished, writing table.md, table.csv and table.png after each.

    `rows` names those to train, separated by commas. The others are shown as far as they are finished.
    `baseline` is the row to compare the others with, in place of the one that paper.yaml names.
    """
    folder = find_config(folder).resolve()
    configs = {path.stem: path for path in sorted(folder.glob("[!_.]*.py"))}
    if not configs:
        raise InputError(f"{folder}: not a folder of configs, such as configs/mfsmnet/table1")
    if seeds < 1:
        raise InputError(f"--seeds must be 1 or more, not {seeds}")
    paper = Paper.read(folder)
    paper = replace(paper, baseline=baseline.removesuffix(".py")) if baseline else paper
    configs = {name: configs[name] for name in (*paper.rows, *configs) if name in configs}
    chosen = [name.strip().removesuffix(".py") for name in rows.split(",")] if rows else list(configs)
    for name in chosen:
        require_choice("a row", name, configs)
    baselines = paper.baselines(list(configs))
    for name in baselines.values():
        require_choice("the baseline", name, configs)
    output = output or _default_output(folder, configs[chosen[0]], overrides)

    # Everything that can be refused is refused before the first run starts.
    digest = cache(lambda root: labels_digest(load_dataset(root)))
    runs: dict[str, list[Run]] = {name: [] for name in configs}
    for name, config in configs.items():
        try:
            runs[name] = [Run(config, overrides, number, output, digest) for number in range(seeds)]
        except InputError as error:
            if name in chosen:
                raise
            logger.info("Leaving out %s: %s", name, str(error).splitlines()[0])
    make_folder(output)
    outputs = _table_outputs(folder, output)

    def current() -> Table:
        outcomes = {name: [run.outcome for run in row if run.outcome] for name, row in runs.items()}
        shown = [text for text in overrides if not text.startswith(_OUTPUT_KEY)]
        data_name = ", ".join(dict.fromkeys(run.data_name for row in runs.values() for run in row if run.outcome))
        changes = {name: change for name, base in baselines.items() if (change := _differences(runs[name], runs[base]))}
        return Table(paper, outcomes, shown, data_name, changes)

    failures = []
    # Seed by seed, so that every row has a figure as early as possible.
    waiting = [runs[name][number] for number in range(seeds) for name in configs if name in chosen]
    for position, run in enumerate(waiting, 1):
        logger.info("Run %d of %d: %s%s", position, len(waiting), run.folder.path, " is finished" * bool(run.outcome))
        if not run.outcome:
            try:
                run.finish()
            except InputError as error:  # if one row diverges, the others should still run
                logger.error("%s failed: %s", run.folder.path, error)
                failures.append(f"{run.folder.path}: {error}")
            gc.collect()  # a trainer and its hooks refer to each other, and hold the device's memory
            current().write(output, outputs)
    current().write(output, outputs)
    if failures:
        raise InputError(f"{len(failures)} of {len(waiting)} runs failed, and are not in {output}. {failures[0]}")
    return f"{current().markdown()}\nWrote table.md, table.csv and table.png to {output}"


def _differences(row: list[Run], baseline: list[Run]) -> dict[str, Difference]:
    """There are none until both have a finished run, or if they were scored on different images."""
    finished = [[run for run in side if run.outcome] for side in (row, baseline)]
    if not all(finished):
        return {}
    sides = [{run.seed: run.resampled for run in side if run.resampled} for side in finished]
    if not all(sides) or len({resampled.images for side in sides for resampled in side.values()}) > 1:
        return {}
    return differences(*({seed: resampled.samples for seed, resampled in side.items()} for side in sides))


def _table_outputs(folder: Path, output: Path) -> Outputs:
    paths = [output / name for name in FILES]
    if not (output / RECORD).exists() and any(output.glob("*/seed*/row.json")):
        # This table was made before the writers of files were recorded. Its files may have been edited, so they stay.
        for path in filter(Path.exists, paths):
            if not (kept := path.with_stem("table.earlier-0")).exists():
                path.rename(kept)
    return Outputs("table", folder, paths)


def _default_output(folder: Path, config: Path, overrides: list[str]) -> Path:
    if not any(text.startswith(_OUTPUT_KEY) for text in overrides):
        return Path("output", folder.parent.name, folder.name)
    return RunFolder(load_config(config, overrides).train.output_dir).path
