"""Two gloo processes on loopback against one."""

import json
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from detectron2.utils import comm

from multiscaledet.cli import main
from multiscaledet.data.scenes import write_scenes
from multiscaledet.engine.launch import _join_and_run
from multiscaledet.weights.checkpoint import Checkpoint
from scripts.stress_resume import wait_until
from tests.helpers import train_arguments

COMMAND = [sys.executable, "-m", "multiscaledet"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "multiscaledet"]


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """One training image of four has boxes, so one process has none. 19 validation images fill two batches."""
    root = tmp_path_factory.mktemp("sparse")
    write_scenes(root, 4, 19)
    file = root / "annotations/instances_train.json"
    labels = json.loads(file.read_text())
    labels["annotations"] = [box for box in labels["annotations"] if box["image_id"] == labels["images"][0]["id"]]
    file.write_text(json.dumps(labels))
    return root


def assert_one_process_scores_the_same(arguments, folder):
    before = [json.loads((folder / name).read_text()) for name in ("results.json", "detections.json")]
    assert main([*arguments, "--eval-only"]) == 0
    after = [json.loads((folder / name).read_text()) for name in ("results.json", "detections.json")]
    assert len({entry["image_id"] for entry in before[1]}) == 19
    assert before[0] == after[0]
    assert sorted(map(str, before[1])) == sorted(map(str, after[1]))


def test_mfsmnet_gets_the_gradients_and_scores_of_one_process(sparse, tmp_path):
    settings = [
        "train.max_iter=1",
        "train.batch_size=4",
        "train.precision=fp32",
        "optimizer.name=sgd",
        "optimizer.max_grad_norm=null",
    ]
    one, two = (train_arguments("mfsmnet", sparse, tmp_path / name, *settings) for name in ("one", "two"))
    assert main(one) == 0
    subprocess.run([*COMMAND, *two, "--num-gpus", "2"], check=True)
    # After one step, SGD's momentum is the gradient.
    gradients = [Checkpoint.load(tmp_path / name / "model_final.pth").training["optimizer"] for name in ("one", "two")]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
    assert_one_process_scores_the_same(two, tmp_path / "two")


def test_faster_rcnn_under_torchrun_with_accumulation(sparse, tmp_path):
    arguments = train_arguments(
        "rcnn", sparse, tmp_path, "train.max_iter=2", "train.batch_size=4", "train.images_per_pass=1"
    )
    subprocess.run([*TORCHRUN, *arguments], check=True)
    assert_one_process_scores_the_same(arguments, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the processes in /proc")
def test_a_dead_rank_ends_the_job(sparse, tmp_path):
    arguments = train_arguments("mfsmnet", sparse, tmp_path, "train.max_minutes=5", "train.checkpointer.period=1")
    with subprocess.Popen([*COMMAND, *arguments, "--num-gpus", "2"]) as job:
        wait_until(lambda: any(tmp_path.glob("model_0*.pth")), job)
        children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        ranks = [int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()]
        os.kill(ranks[1], signal.SIGKILL)
        assert job.wait(timeout=120) != 0
    assert not Path(f"/proc/{ranks[0]}").exists()


def test_the_group_and_its_threads_end_before_python_does(tmp_path):
    groups = []

    def job():
        cycle = [comm._get_global_gloo_group()]  # as a trainer and its hooks hold it
        cycle.append(cycle)
        groups.append(weakref.ref(cycle[0]))

    _join_and_run(job, 0, False, init_method=(tmp_path / "store").as_uri(), world_size=1, rank=0)
    assert groups[0]() is None


def test_a_refusal_is_said_once(sparse, tmp_path):
    (tmp_path / "model_final.pth").touch()
    done = subprocess.run(
        [*COMMAND, *train_arguments("mfsmnet", sparse, tmp_path), "--num-gpus", "2"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert done.stderr.count("already holds a run") == 1
    assert "--resume" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
