"""`multiscaledet table`: every config in a folder, trained and scored, beside the paper's figures."""

import gc
import logging
from functools import cache
from pathlib import Path

from ..config import find_config, load_config
from ..engine.run_folder import RunFolder
from ..errors import InputError, require_choice
from ..files import make_folder
from .report import Paper, Table
from .runs import Run, labels_digest

logger = logging.getLogger(__name__)

_OUTPUT_KEY = "train.output_dir="


def run_table(folder: Path, overrides: list[str], seeds: int, rows: str | None, output: Path | None) -> str:
    """Finish the runs that are not finished, writing table.md, table.csv and table.png after each.

    `rows` names those to train, with commas between. The others are shown as far as they are finished.
    """
    folder = find_config(folder).resolve()
    configs = {path.stem: path for path in sorted(folder.glob("[!_.]*.py"))}
    if not configs:
        raise InputError(f"{folder}: not a folder of configs, such as configs/mfsmnet/table1")
    if seeds < 1:
        raise InputError(f"--seeds must be 1 or more, not {seeds}")
    paper = Paper.read(folder)
    configs = {name: configs[name] for name in (*paper.rows, *configs) if name in configs}
    chosen = [name.strip().removesuffix(".py") for name in rows.split(",")] if rows else list(configs)
    for name in chosen:
        require_choice("a row", name, configs)
    output = output or _default_output(folder, configs[chosen[0]], overrides)

    # Everything that can be refused is refused before the first run starts.
    digest = cache(labels_digest)
    runs: dict[str, list[Run]] = {name: [] for name in configs}
    for name, config in configs.items():
        try:
            runs[name] = [Run(config, overrides, number, output, digest) for number in range(seeds)]
        except InputError as error:
            if name in chosen:
                raise
            logger.info("Leaving out %s: %s", name, str(error).splitlines()[0])
    make_folder(output)

    def current() -> Table:
        outcomes = {name: [run.outcome for run in row if run.outcome] for name, row in runs.items()}
        return Table(paper, outcomes, [text for text in overrides if not text.startswith(_OUTPUT_KEY)])

    failures = []
    # Seed by seed, so that a whole table exists as early as it can.
    waiting = [runs[name][number] for number in range(seeds) for name in configs if name in chosen]
    for position, run in enumerate(waiting, 1):
        logger.info("Run %d of %d: %s%s", position, len(waiting), run.folder.path, " is finished" * bool(run.outcome))
        if not run.outcome:
            try:
                run.finish()
            except InputError as error:  # one row's divergence should not cost the others their night
                logger.error("%s failed: %s", run.folder.path, error)
                failures.append(f"{run.folder.path}: {error}")
            gc.collect()  # a trainer and its hooks refer to each other, and hold the device's memory
            current().write(output)
    current().write(output)
    if failures:
        raise InputError(f"{len(failures)} of {len(waiting)} runs failed, and are not in {output}. {failures[0]}")
    return f"{current().markdown()}\nWrote table.md, table.csv and table.png to {output}"


def _default_output(folder: Path, config: Path, overrides: list[str]) -> Path:
    if not any(text.startswith(_OUTPUT_KEY) for text in overrides):
        return Path("output", folder.parent.name, folder.name)
    return RunFolder(load_config(config, overrides).train.output_dir).path
