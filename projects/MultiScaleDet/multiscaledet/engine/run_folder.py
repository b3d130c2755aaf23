"""A run's folder: who may write to it, and which checkpoints it keeps and resumes from."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..files import make_folder, replacing
from ..weights.checkpoint import Checkpoint, DamagedCheckpoint

logger = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        if not str(path):
            raise InputError("train.output_dir is empty; name a folder")
        self.path = Path(path).expanduser()
        self.final = self.path / "model_final.pth"
        self.best = self.path / "model_best.pth"
        self.metrics = self.path / "metrics.json"
        self._lock = FileLock(self.path / ".lock")

    def periodic(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("model_" + "[0-9]" * 7 + ".pth"))

    def holds_run(self) -> bool:
        return any(self.path.glob("model_*.pth"))

    def stored_config(self) -> dict[str, Any] | None:
        """That of any whole checkpoint. It changes nothing, so it needs no claim."""
        for path in sorted(self.path.glob("model_*.pth"), reverse=True):
            with suppress(DamagedCheckpoint):
                return Checkpoint.load(path).config
        return None

    def claim(self, resume: bool) -> None:
        """The caller must `release` it, even if this raises."""
        make_folder(self.path)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another run is writing to this folder") from None
        if self.holds_run() and not resume:
            raise InputError(
                f"{self.path} already holds a run: continue it with --resume, or set another train.output_dir"
            )
        for partial in self.path.glob(".*.partial"):  # left by a kill during a save
            partial.unlink()

    def release(self) -> None:
        self._lock.release()

    def save_periodic(self, checkpoint: Checkpoint, max_to_keep: int) -> Path:
        path = self.path / f"model_{checkpoint.iteration - 1:07d}.pth"
        checkpoint.save(path)
        for old in self.periodic()[:-max_to_keep]:
            old.unlink()
        return path

    def newest(self) -> Path | None:
        """The latest checkpoint that is whole. Damaged ones are named and set aside."""
        steps, damaged = {}, {}
        for group in (self.periodic()[::-1], [self.final] if self.final.exists() else []):
            for path in group:
                try:
                    steps[Checkpoint.load(path).iteration] = path
                    break
                except DamagedCheckpoint as error:
                    damaged[path] = error
        if damaged and not steps:
            raise InputError(f"{self.path} has no whole checkpoint to resume from. {next(iter(damaged.values()))}")
        for path, reason in damaged.items():
            logger.warning("%s; taking an earlier one.", reason)
            path.replace(path.with_suffix(".pth.damaged"))
        return steps[max(steps)] if steps else None

    def set_aside_from(self, steps: int) -> Path | None:
        """Rename the checkpoints made after that many steps or more. Returns the newest that is left."""
        while (path := self.newest()) and Checkpoint.load(path).iteration >= steps:
            path.replace(path.with_suffix(".pth.diverged"))
        return path

    def rewind_metrics(self, step: int) -> None:
        """Forget what was logged from `step` on, since those steps are about to be run again."""
        if not self.metrics.exists():
            return
        kept = []
        for line in self.metrics.read_text().splitlines():
            with suppress(json.JSONDecodeError):  # a kill can cut the last line short
                if json.loads(line)["iteration"] < step:
                    kept.append(line + "\n")
        with replacing(self.metrics) as partial:
            partial.write_text("".join(kept))
