"""Running a function in one process or in many, on GPUs with NCCL or on CPUs with gloo."""

import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed
import torch.multiprocessing as multiprocessing
from detectron2.utils import comm

from .. import hardware
from ..errors import InputError

logger = logging.getLogger(__name__)


def on_main_process[T](action: Callable[[], T]) -> T:
    """Run `action` once. Every process gets its result, or its refusal."""
    outcome: Any = None
    if comm.is_main_process():
        try:
            outcome = action()
        except InputError as error:
            outcome = error
    outcome = comm.all_gather(outcome)[0]
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _join_and_run(main: Callable[[], None], local_rank: int, use_gpu: bool, **group: Any) -> None:
    if use_gpu:
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if use_gpu else "gloo", timeout=timedelta(hours=1), **group)
    try:
        main()
    finally:
        distributed.destroy_process_group()
        # Gloo's threads end with the group's last reference. One that is still at work when Python exits aborts it.
        comm._get_global_gloo_group.cache_clear()
        gc.collect()


def _worker(
    local_rank: int, main: Callable[[], None], use_gpu: bool, group: dict[str, Any], threads: int, refusals: Any
) -> None:
    torch.set_num_threads(threads)
    try:
        _join_and_run(main, local_rank, use_gpu, **{**group, "rank": group["rank"] + local_rank})
    except InputError as error:
        refusals.put(error)
        sys.exit(2)


def launch(main: Callable[[], None], device: str, processes: int, machines: int, machine_rank: int, url: str) -> None:
    """The arguments are Detectron2's --num-gpus, --num-machines, --machine-rank and --dist-url."""
    use_gpu = device in ("auto", "cuda") and torch.cuda.is_available()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return _join_and_run(main, int(os.environ["LOCAL_RANK"]), use_gpu)
    if processes < 1 or not 0 <= machine_rank < machines:
        raise InputError("--num-gpus must be at least 1, and --machine-rank from 0 to --num-machines less 1")
    if processes * machines == 1:
        return main()
    if device.startswith("cuda:") or (use_gpu and processes > torch.cuda.device_count()):
        raise InputError(f"--num-gpus {processes} needs train.device=cuda and that many GPUs, or train.device=cpu")
    if not use_gpu and hardware.choose_device(device).type != "cpu":
        raise InputError(f"--num-gpus {processes} needs CUDA GPUs or train.device=cpu")
    if url == "auto":
        if machines > 1:
            raise InputError("--num-machines above 1 needs --dist-url tcp://FIRST_MACHINE:PORT")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"

    group = {"init_method": url, "world_size": processes * machines, "rank": machine_rank * processes}
    refusals = multiprocessing.get_context("spawn").SimpleQueue()
    arguments = (main, use_gpu, group, max(torch.get_num_threads() // processes, 1), refusals)
    context: Any = multiprocessing.start_processes(_worker, arguments, processes, join=False)

    def pass_on(number: int, _: object) -> None:
        for process in context.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    try:
        while not context.join(grace_period=5):  # one process's death ends the others
            pass
    except multiprocessing.ProcessExitedException as error:
        if not refusals.empty():
            raise refusals.get() from None
        if error.exit_code < 128:
            logger.error("The job has ended because its %s.", error)
        sys.exit(max(error.exit_code, 1))
