"""`train_net.py --config-file X.yaml`: Detectron2's optimizer, schedule, data pipeline and loop."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import verify_results
from detectron2.utils import comm

from .. import hardware
from ..config import import_parts
from ..engine.launch import launch, on_main_process
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..files import Outputs
from ..logs import log_to_console, log_to_file
from ..modeling.stock.keys import changed
from ..weights.files import local_file, read_weights
from ..weights.initial import PRETRAINED
from . import checkpoints
from .checkpoints import RUN_STATE
from .folder_data import register_folder
from .run import YamlRun, build_seeded_model
from .run_config import load_yaml_config, parse_overrides, resolve
from .scoring import RESULTS, check_test_data, score

logger = logging.getLogger(__name__)


def launch_yaml(
    config_file: str,
    overrides: Sequence[str],
    *,
    resume: bool = False,
    eval_only: bool = False,
    processes: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
    imports: Sequence[str] = (),
) -> None:
    """Train or score a YAML config. Each process first imports `imports`, which may register data sets and parts.

    Example:
        launch_yaml("yaml/mfsmnet.yaml", ["DATASETS.ROOT", "my_folder", "SOLVER.MAX_ITER", "1000"])
    """
    given = parse_overrides(overrides)
    device = load_yaml_config(config_file, given).MODEL.DEVICE
    main = partial(_run, config_file, given, resume, eval_only, imports)
    launch(main, device, processes, machines, machine_rank, url)


def _run(config_file: str, overrides: Mapping[str, str], resume: bool, eval_only: bool, imports: Sequence[str]) -> None:
    log_to_console(quiet=not comm.is_main_process())
    for name in imports:
        import_parts(name)
    cfg = load_yaml_config(config_file, overrides)
    with _showing_detectron2s_messages():
        if eval_only:
            evaluate(cfg, overrides)
        else:
            train(cfg, overrides, resume)


@contextmanager
def _showing_detectron2s_messages() -> Iterator[None]:
    """Send them where ours go, but for the traceback that its loop logs before it raises an error again."""
    theirs, loop = logging.getLogger("detectron2"), logging.getLogger("detectron2.engine.train_loop")
    before = theirs.parent, theirs.propagate, theirs.handlers, theirs.level
    theirs.parent, theirs.propagate, theirs.handlers = logger, True, []
    theirs.setLevel(logging.NOTSET)
    loop.disabled = True
    try:
        yield
    finally:
        theirs.parent, theirs.propagate, theirs.handlers, level = before
        theirs.setLevel(level)
        loop.disabled = False


def _weights_to_score(cfg: CfgNode, overrides: Mapping[str, str], folder: RunFolder) -> Path:
    """MODEL.WEIGHTS, or the run's final model if the config only names the weights that the run started from."""
    source = cfg.MODEL.WEIGHTS
    if source in ("", PRETRAINED):
        if not folder.final.exists():
            raise InputError(f"no trained checkpoint: {folder.final} does not exist; name one with MODEL.WEIGHTS FILE")
        return folder.final
    may_be_start = "MODEL.WEIGHTS" not in overrides and folder.final.exists()
    if may_be_start and read_weights(folder.final).get(RUN_STATE, {}).get("started_from") == source:
        return folder.final
    return local_file(source)


def evaluate(cfg: CfgNode, overrides: Mapping[str, str]) -> None:
    folder = RunFolder(cfg.OUTPUT_DIR)
    path = _weights_to_score(cfg, overrides, folder)
    if cfg.DATASETS.ROOT:
        register_folder(
            cfg.DATASETS.ROOT, read_weights(path), path, masks=cfg.MODEL.MASK_ON, training=False, same_run=True
        )
    cfg = resolve(cfg, overrides, str(hardware.choose_device(cfg.MODEL.DEVICE)), None, training=False)
    check_test_data(cfg)
    model = build_seeded_model(cfg)
    checkpoints.load_trained(model, path, cfg.MODEL.CLASS_NAMES)
    target = folder.path / f"eval_{path.stem}" if folder.holds_run() else folder.path
    job = [path, {key: value for key, value in changed(cfg).items() if key != "SEED"}]
    outputs = Outputs("eval", job, [target / RESULTS])
    results = score(cfg, model, target, outputs)
    logger.info("Scored %s; the results are in %s.", path, target / RESULTS)
    if comm.is_main_process():
        verify_results(cfg, results)


def train(cfg: CfgNode, overrides: Mapping[str, str], resume: bool) -> None:
    folder = RunFolder(cfg.OUTPUT_DIR)
    if folder.holds_run() and not resume:
        raise InputError(f"{folder.path} already holds a run: continue it with --resume, or set another OUTPUT_DIR")
    with ExitStack() as cleanup:
        start_log = cleanup.enter_context(log_to_file())
        cleanup.callback(folder.release)
        on_main_process(lambda: folder.claim(resume))
        saved = checkpoints.newest(folder) if resume else None
        device = hardware.choose_device(cfg.MODEL.DEVICE)
        about_data = _register_training_folder(cfg, saved) if cfg.DATASETS.ROOT else {}
        seed = saved[RUN_STATE]["settings"]["SEED"] if saved else None
        cfg = resolve(cfg, overrides, str(device), seed, training=True)
        if cfg.SOLVER.AMP.ENABLED and device.type != "cuda":
            raise InputError("SOLVER.AMP.ENABLED is True, but Detectron2's mixed precision needs a CUDA GPU")
        check_test_data(cfg)
        run = YamlRun(cfg, folder, saved, about_data)
        if comm.is_main_process():
            start_log(folder.path / "log.txt")
            folder.rewind_metrics(run.start)
            run.outputs.write_text(folder.path / "config.yaml", cfg.dump())
        run.train()


def _register_training_folder(cfg: CfgNode, saved: dict[str, Any] | None) -> dict[str, Any]:
    path = None if saved or cfg.MODEL.WEIGHTS in ("", PRETRAINED) else local_file(cfg.MODEL.WEIGHTS)
    weights = read_weights(path) if path else saved
    return register_folder(
        cfg.DATASETS.ROOT, weights, path, masks=cfg.MODEL.MASK_ON, training=True, same_run=bool(saved)
    )
