"""One row of a table at one seed: whether it is finished, and finishing it."""

import hashlib
import json
import logging
import os
import statistics
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from omegaconf import DictConfig

from ..config import described, load_config, with_values
from ..data.images import read_image
from ..data.records import Records
from ..engine.commands import train
from ..engine.resuming import differences
from ..engine.run_data import read_dataset
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..evaluation.resampling import Samples, image_weights, resampled_metrics
from ..evaluation.summary import HEADLINE_KEYS
from ..files import make_folder, replacing
from ..inference.detector import Detector
from ..modeling.parts import describe
from .finished_run import FinishedRun

logger = logging.getLogger(__name__)

_GROUPS = ("data", "augmentation", "test", "optimizer", "schedule", "train")
_FREE_TO_CHANGE = ("output_dir", "device", "workers", "compile", "checkpointer")  # of `train`
_WARM_UP_IMAGES, _TIMED_IMAGES = 2, 20


class Resampled(NamedTuple):
    images: str  # a digest of the scored images; only runs with the same one can be paired
    samples: Samples


class Run:
    """A run whose row.json holds the `settings` that it was started with and, once finished, its `outcome`."""

    def __init__(
        self, config: Path, overrides: list[str], number: int, table: Path, digest: Callable[[str], str]
    ) -> None:
        cfg = load_config(config, overrides)
        self.seed: int = cfg.train.seed + number
        self.folder = RunFolder(table / config.stem / f"seed{self.seed}")
        self.cfg = cfg = with_values(cfg, {"train.seed": self.seed, "train.output_dir": str(self.folder.path)})
        self.settings = _settings(cfg, digest)
        self.outcome: dict[str, Any] | None = None
        self._record = self.folder.path / "row.json"
        self._resamples = self.folder.path / "resamples.npz"
        saved = self._read_record()
        if saved.get("outcome") or self.folder.holds_run():
            changes = ["no table started it"]
            if saved:
                changes = list(differences(_without_unset(saved["settings"]), _without_unset(self.settings)))
            if changes:
                raise InputError(
                    f"{self.folder.path} holds a run with other settings: {changes[0]}\n"
                    "Repeat the earlier settings, name another folder with --output, or remove that run"
                )
            self.outcome = saved["outcome"]

    def _read_record(self) -> dict[str, Any]:
        if not self._record.exists():
            return {}
        try:
            saved = json.loads(self._record.read_bytes())
            return {key: saved[key] for key in ("settings", "outcome")}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._record}: the file is damaged; remove its folder to train again") from error

    def _write_record(self) -> None:
        with replacing(self._record) as partial:
            partial.write_text(json.dumps({"settings": self.settings, "outcome": self.outcome}, indent=2), "utf-8")

    def finish(self) -> None:
        """Train, or continue from the last checkpoint. Then count the final model's parameters and time it."""
        make_folder(self.folder.path)
        self._write_record()
        self._resamples.unlink(missing_ok=True)
        train(self.cfg, resume=True)
        results = json.loads((self.folder.path / "results.json").read_bytes())
        settings = self.cfg.train
        detector = Detector.from_checkpoint(self.folder.final, device=settings.device, precision=settings.precision)
        found = FinishedRun.read(self.folder.path).detections(read_dataset(self.cfg))
        seconds = _seconds_an_image(detector, found.dataset.splits[found.split], found.dataset.root)
        self.outcome = {
            "figures": {
                **{key: results[key] for key in HEADLINE_KEYS},
                **{f"AP50 {name}": metrics["AP50"] for name, metrics in results["per_class"].items()},
                "parameters": sum(p.numel() for p in detector.model.parameters() if p.requires_grad) / 1e6,
                "seconds": seconds,
                "FPS": 1 / seconds,
            },
            "scored_on": "the {images:,} {split} images, by {protocol}".format_map(results),
            "timed_on": _hardware(detector),
        }
        self._write_record()

    @property
    def data_name(self) -> str:
        data = self.cfg.data
        return (
            Path(data.root).expanduser().resolve().name if data.root else data.get("val_dataset") or "generated scenes"
        )

    @cached_property
    def resampled(self) -> Resampled | None:
        """A finished run's metrics on resampled images. They are kept in its folder, as a large split takes a while."""
        with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), np.load(self._resamples) as kept:
            return Resampled(str(kept["images"]), dict(zip(kept["keys"].tolist(), kept["values"], strict=True)))
        try:
            scoring = FinishedRun.read(self.folder.path).detections(read_dataset(self.cfg)).scoring()
        except InputError as error:
            logger.warning("No interval for %s: %s", self.folder.path, error)
            return None
        images = hashlib.sha256(scoring.records.encoded_ids.tobytes()).hexdigest()
        samples = resampled_metrics(scoring, image_weights(len(scoring.records)))
        with replacing(self._resamples, tag=f".{os.getpid()}") as partial, partial.open("wb") as file:
            np.savez(file, images=images, keys=list(samples), values=list(samples.values()))
        return Resampled(images, samples)


def _settings(cfg: DictConfig, digest: Callable[[str], str]) -> dict[str, Any]:
    """Every setting that can change a run's figures."""
    settings = {name: described(cfg[name]) for name in _GROUPS}
    for key in _FREE_TO_CHANGE:
        del settings["train"][key]
    if root := settings["data"].pop("root"):
        settings["data"]["labels"] = digest(root)
    if (weights := Path(cfg.train.init_checkpoint).expanduser()).is_file():
        settings["train"]["init_checkpoint"] = f"a file with SHA-256 {hashlib.sha256(weights.read_bytes()).hexdigest()}"
    return json.loads(json.dumps({"model": describe(cfg.model), **settings}))


def _without_unset(settings: dict[str, Any]) -> dict[str, Any]:
    """An empty setting equals an absent one, so that a version with a new option still reuses earlier runs."""
    return {name: {key: value for key, value in group.items() if value != ""} for name, group in settings.items()}


def _seconds_an_image(detector: Detector, records: Records, root: Path) -> float:
    """The median for one image at a time, from decoded pixels to boxes."""
    seconds: list[float] = []
    for record in records:
        try:
            pixels = read_image(record)
        except InputError:  # results.json lists it
            continue
        for _ in range(0 if seconds else _WARM_UP_IMAGES):
            detector(pixels)
        started = time.perf_counter()
        detector(pixels).scores.cpu()  # waits for a GPU
        seconds.append(time.perf_counter() - started)
        if len(seconds) == _TIMED_IMAGES:
            break
    if not seconds:
        raise InputError(f"{root}: none of the scored images can be read")
    return statistics.median(seconds)


def _hardware(detector: Detector) -> str:
    precision = str(detector.dtype).removeprefix("torch.")
    if detector.device.type == "cuda":
        return f"{torch.cuda.get_device_name(detector.device)}, {precision}"
    return f"{detector.device.type.upper()}, {torch.get_num_threads()} thread(s), {precision}"
