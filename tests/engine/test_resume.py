import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from detectron2.engine import HookBase

from multiscaledet.cli import main
from multiscaledet.engine.run_folder import RunFolder
from multiscaledet.engine.trainer import Trainer
from multiscaledet.weights.checkpoint import Checkpoint
from scripts.stress_resume import stress, wait_until
from tests.helpers import TINY, tiny_config, train_arguments

BUSY = ["train.workers=1", "augmentation.mosaic=0.5", "train.checkpointer.period=3", "train.eval_period=4"]


def final_weights(folder):
    return Checkpoint.load(folder / "model_final.pth").model


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert main(train_arguments("mfsmnet", scenes, folder, "train.max_iter=14", *BUSY)) == 0
    return folder


@pytest.mark.parametrize("kind", TINY)
def test_a_killed_run_ends_with_the_same_weights(kind, scenes, tmp_path, capsys):
    stress(train_arguments(kind, scenes, "unused", "train.max_iter=14", *BUSY)[1:], 1, tmp_path)
    assert "identical after 14 steps" in capsys.readouterr().out


def test_the_run_folder(finished):
    names = {path.name for path in finished.iterdir()}
    assert {"model_final.pth", "model_best.pth", "results.json", "report.html", "detections.json", "log.txt"} <= names
    assert [path.name for path in RunFolder(finished).periodic()] == [f"model_{step:07d}.pth" for step in (5, 8, 11)]
    assert any(name.startswith("events.out.tfevents") for name in names)
    lines = [json.loads(line) for line in (finished / "metrics.json").read_text().splitlines()]
    assert [line["iteration"] for line in lines if "val/loss" in line] == [3, 7, 11, 13]
    best = Checkpoint.load(finished / "model_best.pth")
    assert best.validation["score"] == max(line["val/AP"] for line in lines if "val/AP" in line)


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_taken(damage, finished, scenes, tmp_path, capsys):
    folder = shutil.copytree(finished, tmp_path / "run")
    (folder / "model_final.pth").unlink()
    content = bytearray((folder / "model_0000011.pth").read_bytes())
    middle = len(content) // 2
    content[middle : middle + 999] = bytes(255 - byte for byte in content[middle : middle + 999])
    (folder / "model_0000011.pth").write_bytes({"cut": content[:middle], "flipped": content, "empty": b""}[damage])
    assert main(train_arguments("mfsmnet", scenes, folder, "train.max_iter=14", *BUSY, "--resume")) == 0
    messages = capsys.readouterr().err
    assert "model_0000011.pth: the" in messages
    assert f"Resuming from {folder / 'model_0000008.pth'}" in messages
    torch.testing.assert_close(final_weights(folder), final_weights(finished), rtol=0, atol=0)
    steps = [json.loads(line)["iteration"] for line in (folder / "metrics.json").read_text().splitlines()]
    assert steps == [3, 7, 11, 13]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_saves_first(number, scenes, tmp_path):
    arguments = train_arguments("mfsmnet", scenes, tmp_path, "train.max_minutes=5", "train.workers=1")
    command = [sys.executable, "-m", "multiscaledet", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        metrics = tmp_path / "metrics.json"
        wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0, process)
        os.killpg(process.pid, number)
        messages = process.communicate()[1]
    assert process.returncode == 128 + number
    assert "--resume" in messages
    assert "Traceback" not in messages
    assert Checkpoint.load(RunFolder(tmp_path).periodic()[-1]).iteration >= 20


def test_a_validation_cut_short_by_a_signal_is_made_up(finished, scenes, tmp_path):
    class Interrupt(HookBase):
        def after_step(self):
            if self.trainer.steps == 8:
                signal.raise_signal(signal.SIGTERM)

    class Interrupted(Trainer):
        def build_hooks(self):
            return [Interrupt(), *super().build_hooks()]

    settings = ["train.max_iter=14", *BUSY]
    trainer = Interrupted(tiny_config("mfsmnet", f"data.root={scenes}", f"train.output_dir={tmp_path}", *settings))
    trainer.resume_or_load(False)
    with pytest.raises(SystemExit):
        trainer.train()
    assert (trainer.steps, trainer.validation.last_step) == (8, 4)
    assert main(train_arguments("mfsmnet", scenes, tmp_path, *settings, "--resume")) == 0
    ours, theirs = (
        Checkpoint.load(folder / "model_final.pth").training["hooks"]["Validation"] for folder in (tmp_path, finished)
    )
    assert ours | {"seconds": 0} == theirs | {"seconds": 0}
    torch.testing.assert_close(final_weights(tmp_path), final_weights(finished), rtol=0, atol=0)


def test_time_used_counts_after_a_resume(finished, scenes, tmp_path):
    checkpoint = Checkpoint.load(finished / "model_0000011.pth")
    checkpoint.training["seconds"] = 600 - 1e-6
    checkpoint.save(tmp_path / "model_0000011.pth")
    assert main(train_arguments("mfsmnet", scenes, tmp_path, "train.max_minutes=10", "--resume")) == 0
    assert Checkpoint.load(tmp_path / "model_final.pth").iteration == 13


def test_a_finished_run_can_be_lengthened(finished, scenes, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    assert main(train_arguments("mfsmnet", scenes, folder, "train.max_iter=16", "--resume")) == 0
    assert "model_final.pth, after step 14" in (folder / "log.txt").read_text()
    assert Checkpoint.load(folder / "model_final.pth").iteration == 16
