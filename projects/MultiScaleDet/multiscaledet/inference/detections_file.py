"""detections.json, written as the detections arrive."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError
from ..files import Outputs

NAME = "detections.json"
_ENDING = b"]\n"


class DetectionsFile:
    """A JSON list that is complete after every `add`, so a job that is killed keeps what it had found."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self._end = 0  # where the closing bracket is
        self._append(b"[")

    @classmethod
    @contextmanager
    def open(cls, outputs: Outputs, path: Path) -> Iterator["DetectionsFile"]:
        with outputs.streaming(path), path.open("wb", buffering=0) as file:
            yield cls(path, file)

    def add(self, entries: Sequence[Mapping[str, object]]) -> None:
        if entries:
            text = json.dumps(entries, separators=(",", ":"))[1:-1]
            self._append(f"{',' if self._end > 1 else ''}\n{text}".encode())

    def _append(self, content: bytes) -> None:
        try:
            self._write_at_end(content + _ENDING)
        except OSError as error:
            with suppress(OSError):  # go back to the last complete list
                self._write_at_end(_ENDING)
                self._file.truncate()
            raise InputError(f"{self.path}: could not be written: {error.strerror}; it is incomplete") from error
        self._end += len(content)

    def _write_at_end(self, content: bytes) -> None:
        self._file.seek(self._end)
        while content:  # an unbuffered write may take only a part
            content = content[self._file.write(content) :]
