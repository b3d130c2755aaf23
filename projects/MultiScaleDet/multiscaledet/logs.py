"""Where the commands' messages go."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_logger = logging.getLogger("multiscaledet")


def log_to_console(quiet: bool = False) -> None:
    _logger.handlers = [logging.StreamHandler()]
    _logger.setLevel(logging.ERROR if quiet else logging.INFO)
    _logger.propagate = False


@contextmanager
def log_to_file(path: Path | None) -> Iterator[None]:
    handler = logging.NullHandler() if path is None else logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        handler.close()
