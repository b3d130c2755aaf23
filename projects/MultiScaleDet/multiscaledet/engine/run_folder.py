"""A run's folder: who may write to it, and which checkpoints it keeps and resumes from."""

import itertools
import json
import logging
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from ..data.scenes import write_scenes
from ..errors import InputError
from ..files import Outputs, make_folder, replacing
from ..weights.checkpoint import Checkpoint, DamagedCheckpoint

logger = logging.getLogger(__name__)

RESULT_FILES = ("detections.json", "scored_images.json", "report.html", "results.json")
_REPLACED_FILES = ("settings.yaml", "metrics.json", "detectron2.yaml", *RESULT_FILES)  # log.txt is only appended to


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        if not str(path):
            raise InputError("train.output_dir is empty; name a folder")
        self.path = Path(path).expanduser()
        self.final = self.path / "model_final.pth"
        self.best = self.path / "model_best.pth"
        self.metrics = self.path / "metrics.json"
        self.settings = self.path / "settings.yaml"
        self.log = self.path / "log.txt"
        self._outputs = Outputs("train", "the folder's own run")
        self._lock = FileLock(self.path / ".lock")
        self._read: dict[tuple[Path, int, int], Checkpoint] = {}

    def periodic(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("model_" + "[0-9]" * 7 + ".pth"))

    def holds_run(self) -> bool:
        return any(self.path.glob("model_*.pth"))

    def require_free(self) -> None:
        if self.holds_run():
            raise InputError(
                f"{self.path} already holds a run: continue it with --resume (in Python, resume=True), "
                "or set another train.output_dir"
            )

    def claim(self, resume: bool) -> None:
        """Lock the folder. The caller must `release` it, even if this raises."""
        make_folder(self.path)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another run is writing to this folder") from None
        if not resume:
            self.require_free()
        for partial in self.path.glob(".*.partial"):  # left by a kill during a save
            partial.unlink()

    def release(self) -> None:
        self._lock.release()
        self.forget()

    def refuse_foreign_files(self) -> None:
        """A new run does not start among a user's files that have the names of its own."""
        if not (self.holds_run() or self._was_started()):
            Outputs("train", "the folder's own run", [self.path / name for name in _REPLACED_FILES])

    def _was_started(self) -> bool:
        """By a run that may have ended before its first checkpoint."""
        with suppress(OSError, yaml.YAMLError, TypeError):
            return self.log.exists() and {"model", "data", "train"} <= set(yaml.safe_load(self.settings.read_bytes()))
        return False

    def writing(self, path: Path) -> AbstractContextManager[Path]:
        """Write one of the run's files. Whatever else has come to bear its name is kept under another."""
        if self._outputs.owner(path) == "someone else":
            names = (path.with_stem(f"{path.stem}.earlier-{number}") for number in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            logger.info("The earlier %s is kept as %s.", path.name, kept.name)
        return self._outputs.writing(path)

    def generate_scenes(self, count: int) -> Path:
        """The folder of that many generated training images, which is written unless it is already there."""
        root = self.path / "scenes"
        note, text = root / "README.txt", f"{count} training images that MultiScaleDet generated.\n"
        outputs = Outputs("train", "generated scenes")
        if outputs.owner(note) == "this job":
            if note.read_text(encoding="utf-8") == text:
                return root
        elif root.exists() and (root.is_file() or any(root.iterdir())):
            if self._was_started() and (root / "annotations/instances_train.json").exists():
                return root  # format 1 runs left no note
            raise InputError(f"{root}: generated scenes would overwrite this; move it, or set another train.output_dir")
        outputs.write_text(note, "MultiScaleDet is generating images here.\n")
        write_scenes(root, count, max(count // 8, 1))
        outputs.write_text(note, text)
        return root

    def load(self, path: Path) -> Checkpoint:
        """A checkpoint, read only once until `forget` while the file stays the same."""
        with suppress(OSError):
            key = path, path.stat().st_mtime_ns, path.stat().st_size
            if key not in self._read:
                self._read[key] = Checkpoint.load(path)
            return self._read[key]
        return Checkpoint.load(path)  # it says what is wrong

    def forget(self) -> None:
        self._read = {}

    def save_periodic(self, checkpoint: Checkpoint, max_to_keep: int, spared: Collection[str] = ()) -> Path:
        """Save, and delete the oldest periodic checkpoints but for the `spared` file names."""
        path = self.path / f"model_{checkpoint.iteration - 1:07d}.pth"
        checkpoint.save(path)
        for old in [each for each in self.periodic() if each.name not in spared][:-max_to_keep]:
            old.unlink()
        return path

    def _survey(self) -> tuple[Path | None, dict[Path, DamagedCheckpoint]]:
        """The latest checkpoint that is whole, and the damaged ones that were met on the way."""
        steps, damaged = {}, {}
        for group in (self.periodic()[::-1], [self.final] if self.final.exists() else []):
            for path in group:
                try:
                    steps[self.load(path).iteration] = path
                    break
                except DamagedCheckpoint as error:
                    damaged[path] = error
        return steps[max(steps)] if steps else None, damaged

    def peek(self) -> tuple[Path, Checkpoint] | None:
        """The checkpoint that the run would resume from, or else its best one. It changes nothing in the folder."""
        with suppress(InputError):  # claiming or resuming will refuse the folder
            path = self._survey()[0] or self.best
            return (path, self.load(path)) if path.exists() else None
        return None

    def newest(self) -> Path | None:
        """The latest checkpoint that is whole. Damaged ones are named and set aside."""
        path, damaged = self._survey()
        if damaged and not path:
            raise InputError(f"{self.path} has no whole checkpoint to resume from. {next(iter(damaged.values()))}")
        for file, reason in damaged.items():
            logger.warning("%s; taking an earlier one.", reason)
            file.replace(file.with_suffix(".pth.damaged"))
        return path

    def set_aside_from(self, steps: int) -> Path | None:
        """Rename the checkpoints made after that many steps or more. Returns the newest that is left."""
        while (path := self.newest()) and self.load(path).iteration >= steps:
            path.replace(path.with_suffix(".pth.diverged"))
        return path

    def rewind_metrics(self, step: int) -> None:
        """Forget what was logged from `step` on, since those steps are about to be run again."""
        if not self.metrics.exists():
            return
        kept = []
        for line in self.metrics.read_text(encoding="utf-8").splitlines():
            with suppress(json.JSONDecodeError):  # a kill can cut the last line short
                if json.loads(line)["iteration"] < step:
                    kept.append(line + "\n")
        with replacing(self.metrics) as partial:
            partial.write_text("".join(kept), encoding="utf-8")
