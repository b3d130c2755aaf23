"""`multiscaledet train`, in each of its processes."""

import logging
from pathlib import Path

import yaml
from detectron2.utils import comm
from omegaconf import DictConfig

from ..config import adopt_plan, load_config
from ..errors import InputError
from ..files import make_folder, replacing
from ..inference.detector import Detector
from ..logs import log_to_console, log_to_file
from ..weights.checkpoint import config_to_store
from ..weights.files import local_file
from ..weights.initial import PRETRAINED
from ..weights.loading import checkpoint_for
from .launch import on_main_process
from .resuming import differences, require_same_classes
from .run_data import prepare_dataset, scored_split
from .run_folder import RunFolder
from .trainer import Trainer
from .validation import evaluate, write_results

logger = logging.getLogger(__name__)


def run(config_file: str, overrides: list[str], resume: bool, eval_only: bool) -> None:
    log_to_console(quiet=not comm.is_main_process())
    cfg = load_config(config_file, overrides)
    if eval_only:
        evaluate_checkpoint(cfg)
    else:
        train(cfg, resume)


def train(cfg: DictConfig, resume: bool) -> None:
    with log_to_file() as start_log:
        trainer = Trainer(cfg)
        trainer.resume_or_load(resume)
        if comm.is_main_process():
            start_log(trainer.folder.path / "log.txt")
            with replacing(trainer.folder.path / "settings.yaml") as partial:
                partial.write_text(yaml.safe_dump(trainer.settings(), sort_keys=False, default_flow_style=None))
        trained = sum(parameter.numel() for parameter in trainer.model.parameters() if parameter.requires_grad)
        logger.info("Training %.2f M parameters on %s in %s.", trained / 1e6, trainer.device, trainer.detector.dtype)
        trainer.train()


def trained_checkpoint(cfg: DictConfig) -> Path:
    """The file that `train.init_checkpoint` names, or else the run's model_final.pth."""
    if cfg.train.init_checkpoint not in ("", PRETRAINED):
        return local_file(cfg.train.init_checkpoint)
    final = RunFolder(cfg.train.output_dir).final
    if not final.exists():
        raise InputError(f"no trained checkpoint: {final} does not exist; name one with train.init_checkpoint=FILE")
    return final


def evaluate_checkpoint(cfg: DictConfig) -> None:
    path, run_folder = trained_checkpoint(cfg), RunFolder(cfg.train.output_dir)
    checkpoint = checkpoint_for(cfg, path)
    adopt_plan(cfg, checkpoint.config)
    folder = run_folder.path
    is_own_final = path.resolve() == run_folder.final.resolve()
    if run_folder.holds_run() and not is_own_final:  # a run's own results.json always scores its model_final.pth
        folder /= f"eval_{path.stem}"
    on_main_process(lambda: make_folder(folder))
    dataset = prepare_dataset(cfg, training=False)
    require_same_classes(checkpoint.class_names, dataset.class_names, path)
    detector = Detector.with_weights(cfg, checkpoint, path)
    for change in differences(checkpoint.config, config_to_store(cfg)):
        logger.warning("Not as it was trained: %s", change)
    split = scored_split(cfg, dataset)
    evaluator = Trainer.build_evaluator(dataset, split)
    results = evaluate(detector, Trainer.build_test_loader(dataset, split), evaluator)
    assert results is not None  # nothing interrupts it
    results |= {"steps": checkpoint.iteration}
    if checkpoint.training:
        results["skipped_training_images"] = checkpoint.training["damaged"]
    on_main_process(lambda: write_results(results, evaluator, folder, path.with_name(run_folder.metrics.name)))
