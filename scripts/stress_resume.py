"""Kill a training run with SIGKILL again and again, resuming each time; it must end as an undisturbed run does.

python scripts/stress_resume.py --kills 20 -- --config-file FILE train.max_iter=200 key=value ...
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from multiscaledet.engine.run_folder import RunFolder
from multiscaledet.weights.checkpoint import Checkpoint


def start(arguments: list[str], folder: RunFolder) -> subprocess.Popen[str]:
    command = [
        sys.executable,
        "-m",
        "multiscaledet",
        "train",
        "--resume",
        *arguments,
        f"train.output_dir={folder.path}",
    ]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True)


def wait_until(condition: Callable[[], bool], process: subprocess.Popen[str]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The run ended with status {process.returncode} before it was killed; give it more steps.")
        time.sleep(0.001)


def kill_once(arguments: list[str], folder: RunFolder, during_save: bool, delay: float) -> bool:
    """Let the run save once, and then kill it. Returns whether that left a half-written checkpoint."""

    def saving() -> bool:
        return any(folder.path.glob(".model_*.partial"))

    before, process = folder.periodic()[-1:], start(arguments, folder)
    wait_until(lambda: folder.periodic()[-1:] > before, process)
    if during_save:
        wait_until(saving, process)
    else:
        time.sleep(delay)
    process.kill()
    process.wait()
    return saving()


def stress(arguments: list[str], kills: int, root: Path) -> None:
    calm, killed, rng = RunFolder(root / "calm"), RunFolder(root / "killed"), random.Random(0)
    if start(arguments, calm).wait():
        sys.exit("The undisturbed run failed; run it by hand to see why.")
    cut_saves, resumed_from = 0, []
    for number in range(kills):
        cut_saves += kill_once(arguments, killed, during_save=number % 2 == 0, delay=rng.uniform(0, 0.3))
        resumed_from.append(killed.periodic()[-1])
    if start(arguments, killed).wait():
        sys.exit("The last resume failed.")

    log = (killed.path / "log.txt").read_text()
    if missed := [path for path in resumed_from if f"Resuming from {path}" not in log]:
        sys.exit(f"The run did not go on from {missed[0]}.")
    ours, theirs = (Checkpoint.load(folder.final) for folder in (killed, calm))
    assert ours.training and theirs.training
    for key in ("weights", "optimizer"):
        torch.testing.assert_close(ours.training[key], theirs.training[key], rtol=0, atol=0)
    torch.testing.assert_close(*(Checkpoint.load(folder.best).model for folder in (killed, calm)), rtol=0, atol=0)
    torch.testing.assert_close(ours.model, theirs.model, rtol=0, atol=0)
    print(f"{kills} kills, {cut_saves} of them during a save: the weights are identical after {ours.iteration} steps.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("arguments", nargs="+", help="those of train_net.py")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stress(options.arguments, options.kills, Path(scratch))
