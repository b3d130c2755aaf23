"""What a format's reader produces, the notes and errors that it collects, and the parsing that readers share."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ..errors import InputError
from .records import UserId

MAX_BOXES_PER_IMAGE = 100_000
MAX_CLASSES = 100_000
MAX_LABEL_BYTES = 64 * 2**20  # a file that labels one image
NO_AREA = "points, lines and skeletons left out, which enclose no area"
SHARED_NAME = "classes that share a name, read as one"
NO_TEST_LABELS = "test splits left out that have no labels"

_IGNORE_FIELDS = frozenset(("iscrowd", "is_crowd", "crowd", "ignore", "ignored", "isgroupof"))

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2
# Class name, x1, y1, x2, y2, iscrowd, difficult, area (0 if not stated). A plain tuple, as there may be millions.
Box = tuple[str, float, float, float, float, bool, bool, float]


class LabelledImage(NamedTuple):
    """One image's labels as they are written, before they are checked against the image."""

    split: str
    source: str  # names the labels in messages
    path: str  # absolute
    found: bool  # whether there is an image at `path`
    image_id: UserId
    stated_size: tuple[float, float]  # width, height; 0 if not stated
    boxes: list[Box]
    masks: Sequence[bytes] = ()  # a description for each box, if they were asked for; see masks.py
    label_file: str = ""  # absolute; empty if there is none


@dataclass
class Findings:
    """Notes on what was repaired or assumed, and errors. Each is cause -> files, so all can be reported at once."""

    mended: dict[str, list[str]] = field(default_factory=dict)
    refused: dict[str, list[str]] = field(default_factory=dict)

    def mend(self, source: str, kind: str) -> None:
        self.mended.setdefault(kind, []).append(source)

    def refuse(self, source: str, cause: str) -> None:
        self.refused.setdefault(cause, []).append(source)

    @contextmanager
    def reading(self, source: str) -> Iterator[None]:
        """Turn a failure to read `source` into a refusal, and go on."""
        try:
            yield
        except OSError as error:
            self.refuse(source, error.strerror or str(error))
        except UnicodeDecodeError:
            self.refuse(source, "not UTF-8 text; save it as UTF-8")
        except ValueError as error:
            self.refuse(source, str(error))

    def raise_refusals(self, root: Path | str, remarks: Sequence[str] = ()) -> None:
        lines = [f"{', '.join(dict.fromkeys(files))}: {cause}" for cause, files in self.refused.items()]
        if lines:
            raise InputError(f"Cannot read the data in {root}:\n  " + "\n  ".join([*lines, *remarks]))


def read_label_bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path costs a fifth of the reading time)
        if file.seek(0, 2) > MAX_LABEL_BYTES:
            raise ValueError(f"larger than the limit of {MAX_LABEL_BYTES >> 20} MiB for one label file")
        file.seek(0)
        return file.read()


def read_head(path: str) -> bytes:
    """Enough of a file to recognise its format, with the zero bytes of UTF-16 taken out. Empty if it is unreadable."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(2**14).replace(b"\0", b"")
    except OSError:
        return b""


def read_lines(path: str) -> list[str]:
    """The stripped lines of a text file, blank ones included."""
    return [line.strip() for line in read_label_bytes(path).decode("utf-8-sig").splitlines()]


@contextmanager
def parsing_xml(data: bytes) -> Iterator[bytes]:
    """Gives the bytes to parse, and turns the parser's errors into ValueError."""
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise ValueError("declares XML entities, which labels do not need and which are not read")
    try:
        yield data.lstrip()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"not well-formed XML ({error})") from None
    except ValueError as error:  # the parser does not know the declared encoding
        raise ValueError(f"{error}; save it as UTF-8") from None


def to_number(value: object, name: str) -> float:
    """A finite number, however it is written: 12, "12", " 12.5 ", "12,5" or "1.25e1"."""
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} is missing" if value in (None, "") else f"{name} is {value!r:.40}, not a number")
    return number


def to_size(width: object, height: object) -> tuple[float, float]:
    """The stated size of an image. A useless one is (0, 0), and the image is asked instead."""
    try:
        size = to_number(width, "width"), to_number(height, "height")
    except ValueError:
        return 0, 0
    return size if 1 < min(size) <= max(size) < 2**31 else (0, 0)


def to_flag(value: object, name: str) -> bool:
    word = str(value).strip().lower()
    if word in ("0", "", "none", "false", "no", "n", "null", "unspecified", "__undefined__"):
        return False
    return word in ("1", "true", "yes", "y") or to_number(value, name) != 0


def read_flags(fields: Mapping[str, object]) -> tuple[bool, bool]:
    """(iscrowd, difficult) from an object's fields or attributes. A region to ignore is treated as a crowd."""
    iscrowd = difficult = False
    for name, value in fields.items():
        if value and (key := name.lower()) in _IGNORE_FIELDS:
            iscrowd |= to_flag(value, name)
        elif value and key == "difficult":
            difficult |= to_flag(value, name)
    return iscrowd, difficult
