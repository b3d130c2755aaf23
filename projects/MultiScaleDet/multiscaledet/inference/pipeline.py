"""Reading and writing in background threads while the model runs, with a bound on the images in memory."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

MOST_IMAGES = 16  # in one batch
_MOST_PIXELS = 16_000_000  # a batch ends with the image that reaches this


def batches[T](items: Iterable[T], pixels: Callable[[T], int], most: int = MOST_IMAGES) -> Iterator[list[T]]:
    """Lists of up to `most` items, and of fewer if their images are large."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += pixels(item)
        if len(batch) >= most or total >= _MOST_PIXELS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def read_ahead[T](lists: Iterator[list[T]]) -> Generator[list[T], None, None]:
    """The same lists. The next one is made in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, lists, None)
        while (ready := coming.result()) is not None:
            coming = thread.submit(next, lists, None)
            yield ready


@contextmanager
def write_behind() -> Iterator[Callable[[Callable[[], None]], Future[None]]]:
    """Give a function that starts a task in a thread, once the task before it has ended.

    A task's error is raised by the next call, or when the block ends. Python delivers Ctrl-C to the main thread only,
    so a task that has started is always finished.
    """
    running: list[Future[None]] = []

    def start(task: Callable[[], None]) -> Future[None]:
        if running:
            running.pop().result()
        running.append(thread.submit(task))
        return running[0]

    with ThreadPoolExecutor(1) as thread:
        try:
            yield start
        finally:
            if running:
                running.pop().result()
