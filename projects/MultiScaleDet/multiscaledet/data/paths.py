"""Matching a path, as some other program wrote it, to the files that are here."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename, splitext
from urllib.parse import unquote

from .images import IMAGE_SUFFIXES


def fold(path: str) -> str:
    """A path without what differs between Windows, macOS and Linux: slashes, case and the composing of accents."""
    return unicodedata.normalize("NFC", path).lower().replace("\\", "/")


def is_image(path: str) -> bool:
    return splitext(path)[1].lower() in IMAGE_SUFFIXES


def without_image_suffix(path: str) -> str:
    return splitext(path)[0] if is_image(path) else path


def tails(path: str) -> list[str]:
    """a/b/c -> a/b/c, b/c, c."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def spellings(written: str) -> Iterator[str]:
    """The path as it is, then as a URL: unescaped, and without its query."""
    yield written.replace("\\", "/")
    if "%" in written or "?" in written:
        yield from (unquote(text).replace("\\", "/") for text in (written, written.partition("?")[0]))


def name_likeness(path: str, written: str) -> tuple[bool, bool, bool]:
    """A sort key among files whose names differ only in suffix or case."""
    name, wanted = basename(path), basename(written)
    return name == wanted, fold(name) == fold(wanted), splitext(name)[0] == without_image_suffix(wanted)


class PathIndex:
    """Finds images by the longest ending of a path, whatever its slashes, case and image suffix.

    >>> PathIndex(["train/1.jpg", "val/1.jpg"]).find("C:/old/val/1.png")
    [1]

    `root` is a folder that the paths start with. Leaving it out of the index saves time and memory.
    """

    def __init__(self, paths: Sequence[str], root: str = "") -> None:
        self.paths = paths
        prefix = f"{root}/" if root else ""
        by_tail = defaultdict(list)
        for position, path in enumerate(paths):
            key = fold(without_image_suffix(path.removeprefix(prefix)))
            for tail in ("/" + key, *tails(key)):
                by_tail[tail].append(position)
        self._by_tail = dict(by_tail)

    def ending_in(self, tail: str) -> list[int]:
        """Positions of the paths with this ending, which is folded and has no suffix. "/a/b" means exactly a/b."""
        return self._by_tail.get(tail, [])

    def find(self, written: str) -> list[int]:
        """Positions of the paths that match best: none, one, or several that match equally well."""
        for spelling in spellings(written):
            for tail in tails(fold(without_image_suffix(spelling))):
                if found := self.ending_in("/" + tail) or self.ending_in(tail):
                    ranks = [name_likeness(self.paths[position], spelling) for position in found]
                    best = max(ranks)
                    return [position for position, rank in zip(found, ranks, strict=True) if rank == best]
        return []
