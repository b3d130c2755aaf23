"""Training from Python in one call."""

import os
import signal
from collections.abc import Iterable

from .config import load_config, with_values
from .engine import commands
from .engine.run_folder import RunFolder
from .inference.detector import Detector


def train(
    folder: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] = "custom.py",
    overrides: Iterable[str] = (),
    resume: bool = False,
) -> Detector:
    """Train on a labelled folder, and return the detector that did best on its validation images.

    It does what `multiscaledet train` does, and leaves the same files in `output`. `minutes` and `output` default to
    the config's, and `overrides` are the command's `key=value` words. With `resume`, it continues the run in `output`.
    An interrupt saves a checkpoint before it raises `KeyboardInterrupt`.

    Example:
        detector = train("my_folder", minutes=10, output="output/pets")
        found = detector("photo.jpg")
    """
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    cfg = load_config(config, overrides if minutes is None else [*overrides, f"train.max_minutes={minutes}"])
    paths = {"data.root": folder, "train.output_dir": output}
    cfg = with_values(cfg, {key: os.fspath(path) for key, path in paths.items() if path is not None})
    try:
        commands.train(cfg, resume)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    best = RunFolder(cfg.train.output_dir).best
    return Detector.from_checkpoint(best, device=cfg.train.device, precision=cfg.train.precision)
