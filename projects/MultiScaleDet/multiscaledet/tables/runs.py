"""One row of a table at one seed: whether it is finished, and finishing it."""

import hashlib
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from ..config import load_config, plain
from ..data.dataset import load_dataset
from ..data.images import read_image
from ..engine.commands import train
from ..engine.resuming import differences
from ..engine.run_data import prepare_dataset, scored_split
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..evaluation.summary import HEADLINE_KEYS
from ..files import make_folder, replacing
from ..inference.detector import Detector
from ..modeling.parts import describe

_FREE_TO_CHANGE = ("output_dir", "device", "workers", "compile", "checkpointer")  # of `train`
_WARM_UP_IMAGES, _TIMED_IMAGES = 2, 20


def labels_digest(root: str) -> str:
    """Changes when the classes, splits or boxes do, and not when the folder moves."""
    dataset = load_dataset(root)
    digest = hashlib.sha256(json.dumps([dataset.format, dataset.class_names]).encode())
    for split, records in dataset.splits.items():
        digest.update(split.encode())
        for name in ("encoded_ids", "box_counts", "boxes", "classes", "iscrowd", "difficult"):
            digest.update(getattr(records, name).tobytes())
    return digest.hexdigest()[:12]


class Run:
    """Its folder's row.json holds the `settings` that it was started with and, once finished, its `outcome`."""

    def __init__(
        self, config: Path, overrides: list[str], number: int, table: Path, digest: Callable[[str], str]
    ) -> None:
        self.cfg = cfg = load_config(config, overrides)
        cfg.train.seed += number
        self.folder = RunFolder(table / config.stem / f"seed{cfg.train.seed}")
        cfg.train.output_dir = str(self.folder.path).replace("${", r"\${")
        self.settings = _settings(cfg, digest)
        self.outcome: dict[str, Any] | None = None
        self._record = self.folder.path / "row.json"
        saved = self._read_record()
        if saved.get("outcome") or self.folder.holds_run():
            changes = list(differences(saved["settings"], self.settings)) if saved else ["no table started it"]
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
            partial.write_text(json.dumps({"settings": self.settings, "outcome": self.outcome}, indent=2))

    def finish(self) -> None:
        """Train, or go on from the last checkpoint; then count and time the final model."""
        make_folder(self.folder.path)
        self._write_record()
        train(self.cfg, resume=True)
        results = json.loads((self.folder.path / "results.json").read_bytes())
        settings = self.cfg.train
        detector = Detector.from_checkpoint(self.folder.final, device=settings.device, precision=settings.precision)
        seconds = _seconds_an_image(detector, self.cfg)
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


def _settings(cfg: DictConfig, digest: Callable[[str], str]) -> dict[str, Any]:
    """All that decides a run's figures."""
    settings = {name: plain(cfg[name]) for name in ("data", "augmentation", "test", "optimizer", "schedule", "train")}
    for key in _FREE_TO_CHANGE:
        del settings["train"][key]
    if root := settings["data"].pop("root"):
        settings["data"]["labels"] = digest(root)
    if (weights := Path(cfg.train.init_checkpoint).expanduser()).is_file():
        settings["train"]["init_checkpoint"] = f"a file with SHA-256 {hashlib.sha256(weights.read_bytes()).hexdigest()}"
    return json.loads(json.dumps({"model": describe(cfg.model), **settings}))


def _seconds_an_image(detector: Detector, cfg: DictConfig) -> float:
    """The median for one image at a time, from decoded pixels to boxes."""
    dataset = prepare_dataset(cfg)
    seconds: list[float] = []
    for record in dataset.splits[scored_split(cfg, dataset)]:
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
        raise InputError(f"{dataset.root}: none of the scored images can be read")
    return statistics.median(seconds)


def _hardware(detector: Detector) -> str:
    precision = str(detector.dtype).removeprefix("torch.")
    if detector.device.type == "cuda":
        return f"{torch.cuda.get_device_name(detector.device)}, {precision}"
    return f"{detector.device.type.upper()}, {torch.get_num_threads()} thread(s), {precision}"
