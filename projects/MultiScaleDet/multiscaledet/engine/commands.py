"""`multiscaledet train`, in each of its processes."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.utils import comm
from omegaconf import DictConfig

from .. import hardware
from ..config import import_parts, load_config, read_settings
from ..errors import InputError
from ..files import Outputs, make_folder
from ..inference.detector import Detector
from ..inference.evaluate import score_split
from ..logs import log_to_console
from ..settings import Settings, changes
from ..weights.checkpoint import Checkpoint, build_model, load_weights
from ..weights.files import local_file
from ..weights.initial import PRETRAINED
from ..weights.loading import checkpoint_for
from ..weights.stored_model import with_changes
from .launch import on_main_process
from .resuming import require_same_classes
from .run import Run, stored_run
from .run_data import Ancestor
from .run_folder import RESULT_FILES, RunFolder
from .scoring import advising_on_scoring_memory, write_results
from .trainer import Trainer

logger = logging.getLogger(__name__)


def run(config_file: str, overrides: list[str], imports: Sequence[str], resume: bool, eval_only: bool) -> None:
    log_to_console(quiet=not comm.is_main_process())
    for name in imports:  # a process that was spawned has not imported them yet
        import_parts(name)
    cfg = load_config(config_file, overrides)
    if eval_only:
        evaluate_checkpoint(cfg)
    else:
        train(cfg, resume)


def train(cfg: DictConfig, resume: bool) -> dict[str, Any]:
    """Returns the content of results.json."""
    if not resume:
        on_main_process(RunFolder(cfg.train.output_dir).require_free)  # before the data is read
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume)
    return trainer.train()


def _checkpoint_to_score(settings: Settings) -> Path:
    """The file that `train.init_checkpoint` names, or else the run's model_final.pth."""
    if settings.train.init_checkpoint not in ("", PRETRAINED):
        return local_file(settings.train.init_checkpoint)
    final = RunFolder(settings.train.output_dir).final
    if not final.exists():
        raise InputError(f"no trained checkpoint: {final} does not exist; name one with train.init_checkpoint=FILE")
    return final


def evaluate_checkpoint(cfg: DictConfig) -> None:
    settings = read_settings(cfg)
    path, run_folder = _checkpoint_to_score(settings), RunFolder(settings.train.output_dir)
    logger.info("Scoring %s.", path)
    checkpoint = checkpoint_for(cfg, path)
    run = stored_run(cfg, Ancestor(checkpoint, path, same_run=True), training=False)
    dataset, split = run.data.dataset, run.data.scored_split(settings.data.score_split)
    require_same_classes(checkpoint.class_names, dataset.class_names, path)
    config = {"model": with_changes(run.config["model"], run.conflicts), "test": run.config["test"]}
    differing = list(changes({key: checkpoint.config[key] for key in config}, config))
    for change in differing:
        logger.warning("Not as it was trained: %s", change)
    model = build_model(config["model"])
    load_weights(model, checkpoint.model, path)

    if path.resolve() == run_folder.final.resolve() and not differing and _is_own_scoring(run, checkpoint, split):
        folder, writing = run_folder.path, run_folder.writing
    else:
        job = [path, dataset.root, settings.data.val_dataset, split, config, settings.train.precision]
        folder = on_main_process(lambda: _results_folder(run_folder, path, job))
        writing = Outputs("train", job).writing

    device = hardware.choose_device(settings.train.device)
    with hardware.using(device), advising_on_scoring_memory():
        detector = Detector(
            model, run.views, dataset.class_names, device=str(device), precision=settings.train.precision
        )
        scored = score_split(detector, dataset, split)
    scored.results["steps"] = checkpoint.iteration
    if checkpoint.training:
        scored.results["skipped_training_images"] = checkpoint.training["damaged"]
    on_main_process(lambda: write_results(scored, folder, path.with_name(run_folder.metrics.name), writing))


def _is_own_scoring(run: Run, checkpoint: Checkpoint, split: str) -> bool:
    """Whether this is the split, with the same content and precision, that the checkpoint's run scored at its end."""
    if (state := checkpoint.training) is None:
        return False
    data, train = state["settings"]["data"], state["settings"]["train"]
    if split != run.data.scored_split(data["score_split"]) or train["precision"] != run.settings.train.precision:
        return False
    if "data" not in state:  # format 1 knows its data only by name
        return (Path(data["root"]), data["protocol"]) == (Path(run.settings.data.root), run.settings.data.protocol)
    return bool(state["data"].get(split) == run.data.summaries[split])


def _results_folder(run_folder: RunFolder, checkpoint: Path, job: object) -> Path:
    """The output folder itself, or if it holds a run, a subfolder that holds nobody else's results."""
    folder = run_folder.path
    if run_folder.holds_run():
        endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        owner = Outputs("train", job).owner
        folder = next(
            each
            for each in (run_folder.path / f"eval_{checkpoint.stem}{ending}" for ending in endings)
            if not each.is_file() and all(owner(each / name) != "someone else" for name in RESULT_FILES)
        )
    Outputs("train", job, [folder / name for name in RESULT_FILES])  # refuses before the work is done
    make_folder(folder)
    return folder
