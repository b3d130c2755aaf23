"""Where messages and progress bars go."""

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


class RunLog:
    """A run's log.txt. Messages wait until the file is named, so a run that is refused writes nothing."""

    def __init__(self) -> None:
        self._waiting = MemoryHandler(capacity=1)

    def start(self, path: Path) -> None:
        file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace", delay=True)
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._waiting.setTarget(file)
        self._waiting.flush()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Take the package's messages within the block. A program that has set up no logging also sees them."""
        if self._waiting in _logger.handlers:
            yield
            return
        with ExitStack() as cleanup:
            if _logger.level == logging.NOTSET:
                _logger.setLevel(min(_logger.getEffectiveLevel(), logging.INFO))
                cleanup.callback(_logger.setLevel, logging.NOTSET)
            for handler in [self._waiting] if _logger.hasHandlers() else [self._waiting, logging.StreamHandler()]:
                _logger.addHandler(handler)
                cleanup.callback(_logger.removeHandler, handler)
            cleanup.callback(self._close_file)
            yield

    def _close_file(self) -> None:
        if self._waiting.target:
            self._waiting.target.close()  # the next message opens it again


@contextmanager
def log_to_file() -> Iterator[Callable[[Path], None]]:
    """Record messages as `RunLog` does. It gives the function that names the file."""
    log = RunLog()
    with log.recording():
        yield log.start
