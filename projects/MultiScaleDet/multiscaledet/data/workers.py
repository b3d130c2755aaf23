"""Preparing training batches ahead of the training step.

The workers are threads. Decoding and OpenCV, which are nearly all of the work, release Python's lock, and threads need
no start-up, shared memory, file descriptors or `__main__` guard. Users' transforms and mappers draw from global random
generators, which threads would share, so those run in forked processes.
"""

import itertools
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import torch

from ..errors import InputError


def in_threads[Key, Result](
    compute: Callable[[Key], Result], keys: Iterable[Key], workers: int
) -> Generator[Result, None, None]:
    """`map(compute, keys)`, in order and a few keys ahead."""
    keys, pool = iter(keys), ThreadPoolExecutor(workers, thread_name_prefix="loader")
    try:
        ahead = deque(pool.submit(compute, key) for key in itertools.islice(keys, workers + 1))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(pool.submit(compute, key) for key in itertools.islice(keys, 1))
    finally:
        pool.shutdown(cancel_futures=True)


def in_processes[Key, Result](
    compute: Callable[[Key], Result], keys: Iterable[Key], workers: int
) -> Generator[Result, None, None]:
    """The same in forked processes, which inherit `compute`, so it need not be picklable or importable.

    Forking is safe only on Linux. Elsewhere the work is done here, when it is asked for.
    """
    if sys.platform != "linux":
        yield from map(compute, keys)
        return
    loader = torch.utils.data.DataLoader(
        _Pickled(compute),
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        collate_fn=bytes,
        worker_init_fn=_start_process,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # else it would draw from the trainer's
    )
    iterator: Any = iter(loader)
    try:
        for content in iterator:
            if isinstance(result := pickle.loads(content), InputError):
                raise result
            yield result
    finally:
        iterator._shutdown_workers()  # they ignore the signal that would end them at exit


class _Pickled(torch.utils.data.Dataset):
    """Results as bytes: tensors would go through /dev/shm, and hold a file descriptor for as long as they are kept."""

    def __init__(self, compute: Callable[[Any], object]) -> None:
        self.compute = compute

    def __getitem__(self, key: object) -> bytes:
        try:
            return pickle.dumps(self.compute(key))
        except InputError as error:  # a DataLoader would bury the message in a traceback
            return pickle.dumps(error)


def _start_process(_: int) -> None:
    cv2.setNumThreads(0)
    for number in (signal.SIGINT, signal.SIGTERM):  # the trainer saves first, and then ends its workers
        signal.signal(number, signal.SIG_IGN)
