"""Through the command line: exit 2, the cause in the last lines, and no traceback."""

import errno
import io
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from multiscaledet import InputError
from multiscaledet.cli import main
from multiscaledet.engine.run_folder import RunFolder
from multiscaledet.engine.trainer import Trainer
from multiscaledet.weights.checkpoint import Checkpoint
from tests.helpers import tiny_config, train_arguments


@pytest.fixture(scope="module")
def trained(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    assert main(train_arguments("mfsmnet", scenes, folder, "train.max_iter=4", "train.checkpointer.period=2")) == 0
    return folder


@pytest.fixture
def refusal(scenes, tmp_path, capsys):
    def run(*more):
        assert main(train_arguments("mfsmnet", scenes, tmp_path / "run", "train.max_iter=8", *more)) == 2
        messages = capsys.readouterr().err
        assert "Traceback" not in messages
        return "\n".join(messages.splitlines()[-2:])

    return run


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("train.epoch=1", "did you mean train.epochs"),
        ("data.root=nowhere", "nowhere"),
        ("data.root=", "data.root=FOLDER"),
        ("train.init_checkpoint=missing.pth", "missing.pth: no such"),
        ("train.device=abacus", "'abacus' cannot be used"),
        ("model.nms.method=soft", "hard, linear, gaussian"),
        ("--eval-only", "no trained checkpoint"),
    ],
)
def test_mistakes(refusal, tmp_path, argument, cause):
    assert cause in refusal(argument)
    assert not RunFolder(tmp_path / "run").holds_run()


def test_an_unwritable_folder(refusal, tmp_path):
    (tmp_path / "file").touch()
    assert "file/run: cannot write" in refusal(f"train.output_dir={tmp_path}/file/run")


def test_an_unreachable_hub(scenes, tmp_path):
    with socket.socket() as closed:  # bound and not listening, so it refuses at once
        closed.bind(("127.0.0.1", 0))
        environment = {
            **os.environ,
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
        }
        arguments = train_arguments("mfsmnet", scenes, tmp_path / "run", "train.init_checkpoint=pretrained")
        done = subprocess.run(
            [sys.executable, "-m", "multiscaledet", *arguments], env=environment, capture_output=True, text=True
        )
    assert done.returncode == 2
    assert "did not load from the model hub" in done.stderr.splitlines()[-2]
    assert "Traceback" not in done.stderr


def test_a_folder_that_holds_a_run(refusal, trained):
    before = {path: path.stat().st_mtime_ns for path in trained.glob("[!.]*")}
    assert "--resume" in refusal(f"train.output_dir={trained}")
    assert before == {path: path.stat().st_mtime_ns for path in trained.glob("[!.]*")}


def test_a_refused_start_leaves_the_folder_free(trained, scenes):
    refused = Trainer(tiny_config("mfsmnet", f"data.root={scenes}", f"train.output_dir={trained}"))
    with pytest.raises(InputError, match="already holds a run"):
        refused.resume_or_load(resume=False)
    second = RunFolder(trained)
    second.claim(resume=True)
    second.release()


def test_a_folder_in_use(refusal, tmp_path):
    other = RunFolder(tmp_path / "run")
    other.claim(resume=False)
    assert "another run" in refusal("--resume")


@pytest.mark.parametrize("override", ["train.batch_size=4", "model.head.depth=2"])
def test_resuming_as_another_run(refusal, trained, override):
    assert f"{override.split('=')[0]} was" in refusal(f"train.output_dir={trained}", override, "--resume")


@pytest.mark.parametrize("mode", ["--eval-only", "--resume"])
def test_other_classes(refusal, trained, scenes, tmp_path, mode):
    data = shutil.copytree(scenes, tmp_path / "data")
    for labels in (data / "annotations").iterdir():
        labels.write_text(labels.read_text().replace("star", "comet"))
    message = refusal(f"train.output_dir={trained}", f"data.root={data}", mode)
    assert "only in the checkpoint: star; only in the data: comet" in message


@pytest.mark.parametrize(("mode", "cause"), [(["--eval-only"], "do not fit"), ([], "trunk is not this model's")])
def test_weights_of_another_trunk(refusal, trained, mode, cause):
    assert cause in refusal(f"train.init_checkpoint={trained}/model_final.pth", "trunk=resnet10t", *mode)


@pytest.mark.parametrize("content", [{}, {"model": {}}, {"conv1.weight": torch.zeros(1)}])
@pytest.mark.parametrize("mode", [[], ["--eval-only"]])
def test_files_without_the_weights(refusal, tmp_path, content, mode):
    torch.save(content, tmp_path / "odd.pth")
    assert "odd.pth" in refusal(f"train.init_checkpoint={tmp_path}/odd.pth", *mode)


def test_divergence_names_the_step_and_keeps_the_checkpoint(refusal, trained, tmp_path):
    shutil.copytree(trained, tmp_path / "run")
    message = refusal("--resume", "optimizer.lr=1e30", "train.checkpointer.period=1")
    assert all(words in message for words in ("diverged at step 6", "loss_cls is nan", "scene_00", ".pth is kept"))
    newest = Checkpoint.load(RunFolder(tmp_path / "run").newest())
    assert newest.iteration == 4


def test_a_full_disk_leaves_earlier_checkpoints_whole(refusal, trained, tmp_path, monkeypatch):
    class Full(io.FileIO):
        def write(self, content):
            if self.tell() > 10_000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(content)

    folder, real_open = shutil.copytree(trained, tmp_path / "run"), Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", *a, **k: Full(path, "w") if mode == "wb" else real_open(path, mode, *a, **k),
    )
    assert "No space left" in refusal("--resume", "train.checkpointer.period=2")
    assert [Checkpoint.load(path).iteration for path in RunFolder(folder).periodic()] == [2, 4]
    assert not list(folder.glob(".*.partial"))
    assert json.loads((folder / "results.json").read_text())["steps"] == 4
