"""Saving a trainer's state as a `Checkpoint` and restoring it, behind the interface of Detectron2's checkpointer."""

import io
import logging
import warnings
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from fvcore.common.checkpoint import Checkpointer

from ..errors import InputError
from ..weights.checkpoint import Checkpoint, load_weights
from ..weights.detectron2_yaml import write_detectron2_yaml
from ..weights.initial import InitialWeights
from .optimization import Schedule, optimizer_state, restore_optimizer
from .resuming import data_differences, differences, require_same_classes

if TYPE_CHECKING:
    from .trainer import Trainer

logger = logging.getLogger(__name__)


class RunCheckpointer(Checkpointer):
    """`trainer.checkpointer`. Whatever it saves is a whole checkpoint, which can detect and resume.

    Example:
        trainer.register_hooks([hooks.PeriodicCheckpointer(trainer.checkpointer, period=1000)])
    """

    def __init__(self, trainer: "Trainer") -> None:
        super().__init__(trainer.model, str(trainer.folder.path), save_to_disk=comm.is_main_process())
        self.trainer = cast("Trainer", weakref.proxy(trainer))
        self.requested: set[str] = set()  # the files that hooks or the user saved; the trainer never deletes those
        self._last_saved: Path | None = None

    def save(self, name: str, **extra: Any) -> None:
        """Write NAME.pth in the run's folder. `extra` must be tensors or plain data."""
        if self.save_to_disk:
            path = self.trainer.folder.path / f"{name}.pth"
            self.requested.add(path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            extra.pop("iteration", None)  # Detectron2's hooks count from 0, and a checkpoint counts the steps done
            self.write(self.snapshot(extra=extra), path)
            self._last_saved = path

    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        """Save it, and keep detectron2.yaml pointed at model_best.pth, or at model_final.pth until there is one."""
        checkpoint.save(path)
        folder = self.trainer.folder
        if path == folder.best or (path == folder.final and not folder.best.exists()):
            write_detectron2_yaml(checkpoint, path)

    def snapshot(self, resumable: bool = True, extra: dict[str, Any] | None = None) -> Checkpoint:
        trainer = self.trainer
        dataset = trainer.dataset
        return Checkpoint(
            model=trainer.detector.model.state_dict(),
            config=trainer.run.config,
            class_names=dataset.class_names,
            category_ids=dataset.category_ids,
            iteration=trainer.steps,
            validation=trainer.validation.latest,
            training=self._training_state(extra or {}) if resumable else None,
            class_thresholds=trainer.validation.class_thresholds,
            trained_images=trainer.run.data.seen.state(),
            intensity=dataset.intensity.state(),
        )

    def _training_state(self, extra: dict[str, Any]) -> dict[str, Any]:
        trainer = self.trainer
        return {
            "settings": trainer.settings(),
            "data": trainer.run.data.summaries,
            "weights": trainer.model.state_dict(),  # stored once where they are also the weights to detect with
            "optimizer": optimizer_state(trainer.optimizer, trainer.model),
            "scaler": trainer.loss_scale.state_dict() if trainer.loss_scale else {},
            "hooks": _loadable(TrainerBase.state_dict(trainer).get("hooks", {})),
            "seconds": trainer.seconds,
            "damaged": sorted(trainer.damaged),
            "images_per_pass": trainer.images_per_pass,
            "requested": sorted(self.requested),
            "extra": _loadable({name: each.state_dict() for name, each in self.checkpointables.items()} | extra),
        }

    def restore(self, checkpoint: Checkpoint, path: Path) -> None:
        """Put the trainer where the checkpoint's run was, and name what has changed since."""
        trainer = self.trainer
        if (state := checkpoint.training) is None:
            raise InputError(f"{path}: it holds no training state; start from it with train.init_checkpoint instead")
        require_same_classes(checkpoint.class_names, trainer.dataset.class_names, path)
        if conflicts := trainer.run.conflicts:
            raise InputError(f"{path}: cannot resume with other settings: {conflicts[0]}. Leave that override out")
        saved = {"test": checkpoint.config["test"], **state["settings"]}
        trainer.hub_revision = trainer.run.settings.train.hub_revision or saved["train"].get("hub_revision", "")
        summaries = trainer.run.data.summaries
        for change in (
            *differences(saved, trainer.settings()),
            *data_differences(state.get("data", summaries), summaries),
        ):
            logger.warning("Changed since the checkpoint: %s", change)

        load_weights(trainer.detector.model, checkpoint.model, path)
        load_weights(trainer.model, state["weights"], path)
        restore_optimizer(trainer.optimizer, trainer.model, state["optimizer"])
        if not isinstance(trainer.scheduler, Schedule):  # a subclass's scheduler is stepped to where it was
            with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped yet
                for _ in range(checkpoint.iteration):
                    trainer.scheduler.step()
        if trainer.loss_scale and state["scaler"]:
            trainer.loss_scale.load_state_dict(state["scaler"])
        TrainerBase.load_state_dict(trainer, {"iteration": checkpoint.iteration - 1, "hooks": state["hooks"]})
        trainer.steps, trainer.seconds, trainer.damaged = checkpoint.iteration, state["seconds"], set(state["damaged"])
        if saved["train"]["images_per_pass"] == trainer.run.settings.train.images_per_pass:
            trainer.images_per_pass = min(
                trainer.images_per_pass, state.get("images_per_pass", trainer.images_per_pass)
            )
        self.requested |= set(state.get("requested", ()))
        for name, each in self.checkpointables.items():
            if name in state.get("extra", ()):
                each.load_state_dict(state["extra"][name])

    def load(self, path: str, checkpointables: list[str] | None = None) -> dict[str, Any]:
        """Load a file's weights as `train.init_checkpoint` would. Only `resume_or_load` restores a run's state."""
        initial = InitialWeights.read(path)
        for model in {self.trainer.model, self.trainer.detector.model}:
            initial.load_into(model, self.trainer.dataset.class_names)
        checkpoint = initial.checkpoint
        return {"iteration": checkpoint.iteration - 1} if checkpoint else {}

    def resume_or_load(self, path: str, *, resume: bool = True) -> dict[str, Any]:
        if not (resume and self.has_checkpoint()):
            return self.load(path)
        self.trainer.resume_or_load(resume=True)
        return {"iteration": self.trainer.steps - 1}

    def has_checkpoint(self) -> bool:
        return bool(self.get_checkpoint_file())

    def get_checkpoint_file(self) -> str:
        """The file that `save` wrote last, or else the run's latest."""
        folder = self.trainer.folder
        files = [path for path in (*folder.periodic(), folder.final) if path.exists()]
        return str(self._last_saved or max(files, key=lambda path: path.stat().st_mtime_ns, default=""))


def _loadable(states: dict[str, Any]) -> dict[str, Any]:
    """The states that hold only tensors and plain data. Any other would make the whole checkpoint unreadable."""
    kept = {}
    for name, state in states.items():
        try:
            torch.save(state, file := io.BytesIO())
            torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)
            kept[name] = state
        except Exception:  # pickling raises nearly any kind
            logger.warning("The state of %s holds more than tensors and plain data, so it is not saved.", name)
    return kept
