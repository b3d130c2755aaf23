"""Where the commands' messages go."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path

_logger = logging.getLogger("multiscaledet")


def log_to_console(quiet: bool = False) -> None:
    _logger.handlers = [logging.StreamHandler()]
    _logger.setLevel(logging.ERROR if quiet else logging.INFO)
    _logger.propagate = False


@contextmanager
def log_to_file() -> Iterator[Callable[[Path], None]]:
    """Gives a function that names the file. Messages wait until then, so a refused run writes nothing."""
    waiting = MemoryHandler(capacity=1)

    def start(path: Path) -> None:
        file = logging.FileHandler(path, encoding="utf-8")
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        cleanup.callback(file.close)
        waiting.setTarget(file)

    with ExitStack() as cleanup:
        _logger.addHandler(waiting)
        cleanup.callback(_logger.removeHandler, waiting)
        yield start
