"""Writing files safely: never half a file, and never over a file that belongs to someone else."""

import hashlib
import itertools
import json
import logging
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from .errors import InputError

logger = logging.getLogger(__name__)

RECORD = ".multiscaledet-outputs"  # in each output folder; a line is [name, SHA-256, command, job] as JSON
_UNFINISHED = ""  # stands for the checksum while a file is written in place

Owner = Literal["nobody", "this job", "another job", "someone else"]


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot write to this folder: {error.strerror}") from error


@contextmanager
def replacing(path: Path, *, tag: str = "", sync: bool = True) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` once it is complete.

    Writers that may run at the same time need different tags. With `sync`, the content is on disk before the swap.
    """
    partial = path.with_name(f".{path.name}{tag}.partial")
    try:
        yield partial
        if sync:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: could not be written: {error.strerror}; earlier files are whole") from error
    finally:
        partial.unlink(missing_ok=True)


class Outputs:
    """The files that one job of a command writes. It never destroys a file that the same job did not write.

    | The path holds | What happens |
    |---|---|
    | nothing, or this job's earlier result | It is written. |
    | this command's result for another job | That is kept as `name.earlier-1.ext`, and the path is written. |
    | anything else, or a result that was edited since | `InputError`, and nothing changes. |

    `job` says what the files are made from, as JSON values and paths. `paths` are checked at once, so that a refusal
    comes before the work. A hidden file in each folder records who wrote what.

        outputs = Outputs("export", [checkpoint], [target])
        with outputs.writing(target) as partial:
            partial.write_bytes(content)
    """

    def __init__(self, command: str, job: object, paths: Iterable[Path] = (), *, inputs: Iterable[Path] = ()) -> None:
        self.command, self.job = command, _job_id(job)
        self._records: dict[Path, dict[tuple[str, str], tuple[str, str]]] = {}
        self._record_sizes: dict[Path, int] = {}
        self._lock = threading.RLock()
        self._set_aside = 0
        existing = [path for path in paths if os.path.lexists(path)]
        if existing and (both := {path.resolve() for path in existing} & {path.resolve() for path in inputs}):
            raise InputError(f"{min(both)}: the output would overwrite this input; choose another output")
        for path in existing:
            self._checked_owner(path, None)

    def owner(self, path: Path, job: object = None) -> Owner:
        """Whose file is at `path`. Here and below, `job` stands in for the whole command's job for this one file."""
        if not os.path.lexists(path):
            return "nobody"
        if not path.is_file():
            return "someone else"
        if not path.stat().st_size:
            return "nobody"
        key = (path.name, _checksum(path))
        with self._lock:
            if key not in self._records.get(path.parent, {}):
                self._refresh(path.parent)
            record = self._records.get(path.parent, {})
            # A file whose writer was killed cannot be told from one put there later, so it is kept.
            command, its_job = record.get(key) or (record.get((path.name, _UNFINISHED), ("", ""))[0], "")
        if command != self.command:
            return "someone else"
        return "this job" if its_job == self._id(job) else "another job"

    @contextmanager
    def writing(self, path: Path, job: object = None, *, sync: bool = True) -> Iterator[Path]:
        """Give a temporary path to write to, which takes the place of `path` once it is complete."""
        if not path.parent.is_dir():
            make_folder(path.parent)
        with replacing(path, tag=f".{os.getpid()}", sync=sync) as partial:
            yield partial
            self._make_room(path, job)
            self._note(path, _checksum(partial), job)

    def write_text(self, path: Path, text: str) -> None:
        with self.writing(path) as partial:
            partial.write_text(text, encoding="utf-8", errors="replace")  # a file's name need not be valid Unicode

    @contextmanager
    def streaming(self, path: Path) -> Iterator[None]:
        """For a file that grows in place at `path`. What has been written stays, however the block ends."""
        make_folder(path.parent)
        self._make_room(path, None)
        path.unlink(missing_ok=True)  # writing through a link would change the file at its other end
        self._note(path, _UNFINISHED, None)
        path.touch()
        made = path.stat()
        try:
            yield
        finally:
            with suppress(OSError):  # on a full disk, the file stays recorded as unfinished
                if os.path.samestat(made, path.stat()):  # a job that started later may have set it aside
                    self._note(path, _checksum(path), None)

    def _refresh(self, folder: Path) -> None:
        """Read the folder's record again if it has grown, as when another process writes there too."""
        with suppress(FileNotFoundError):
            if (size := (folder / RECORD).stat().st_size) != self._record_sizes.get(folder):
                self._records[folder], self._record_sizes[folder] = _read_record(folder), size

    def _id(self, job: object) -> str:
        return self.job if job is None else _job_id(job)

    def _checked_owner(self, path: Path, job: object) -> Owner:
        if (owner := self.owner(path, job)) == "someone else":
            raise InputError(
                f"{path}: `{self.command}` did not write this file, or it has been changed since, so it will not "
                "overwrite it; move it away, or choose another output"
            )
        return owner

    def _make_room(self, path: Path, job: object) -> None:
        if self._checked_owner(path, job) != "another job":
            return
        names = (path.with_stem(f"{path.stem}.earlier-{number}") for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        self._note(kept, _checksum(kept), kept.name)
        self._set_aside += 1
        if self._set_aside <= 3:
            logger.info("%s was the result of another job, and is kept as %s", path, kept.name)
        elif self._set_aside == 4:
            logger.info("More results of other jobs are kept in the same way.")

    def _note(self, path: Path, checksum: str, job: object) -> None:
        line = [path.name, checksum, self.command, self._id(job)]
        with self._lock:
            record = self._records.setdefault(path.parent, {})
            if record.get((path.name, checksum)) != (line[2], line[3]) or (path.name, _UNFINISHED) in record:
                with (path.parent / RECORD).open("a", encoding="utf-8") as file:
                    file.write(f"\n{json.dumps(line)}")  # the line before may have been cut short
                _enter(record, *line)


def _job_id(job: object) -> str:
    text = json.dumps(job, sort_keys=True, default=lambda path: str(Path(path).expanduser().resolve()))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _enter(record: dict[tuple[str, str], tuple[str, str]], name: str, checksum: str, command: str, job: str) -> None:
    record.pop((name, _UNFINISHED), None)
    record[name, checksum] = (command, job)


def _read_record(folder: Path) -> dict[tuple[str, str], tuple[str, str]]:
    """The command and job for each name and checksum."""
    record: dict[tuple[str, str], tuple[str, str]] = {}
    with (folder / RECORD).open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                _enter(record, *json.loads(line))
    return record
