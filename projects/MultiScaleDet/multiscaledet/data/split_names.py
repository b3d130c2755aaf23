"""The split that the name of a file or folder stands for, and which of those readings are guesses."""

import re
from collections import defaultdict
from functools import lru_cache
from posixpath import basename, splitext

from .labels import Findings

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset", "valminusminival"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# Words that may stand beside a split's name without casting doubt on it.
_PLAIN_WORD = re.compile(
    r"(instance|annotation|anno|label|image|img|set|data|dataset|split|list|gt|json|xml|txt|coco|voc|yolo|obj)s?"
)
_LABEL_SUFFIXES = (".json", ".xml", ".txt")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


@lru_cache(maxsize=4096)
def split_of(path: str) -> str | None:
    """The split in the innermost part of a path that names one: "valid/x.json" and "instances_val2017" are val."""
    words = (word for part in reversed(path.split("/")) for word in _words(part))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def plainest_lists(paths: list[str]) -> list[str]:
    """Where a split has a list of just its name (train.txt), its other lists (train_old.txt) do not count."""
    plain = [path for path in paths if splitext(basename(path))[0].lower() in SPLIT_WORDS]
    covered = {split_of(basename(path)) for path in plain}
    return [path for path in paths if path in plain or split_of(basename(path)) not in covered]


class SplitNames:
    """Gives each label file, list or folder its split, and afterwards reports the doubtful ones."""

    def __init__(self) -> None:
        self._seen: dict[str, str | None] = {}

    def of(self, path: str) -> str:
        self._seen[path] = split = split_of(path)
        return split or "train"

    @property
    def any_named(self) -> bool:
        return any(self._seen.values())

    def report(self, findings: Findings) -> None:
        unnamed = [path for path, split in self._seen.items() if not split]
        if len(unnamed) < len(self._seen) or sum(path.lower().endswith(_LABEL_SUFFIXES) for path in unnamed) > 1:
            for path in unnamed:
                findings.mend(path or ".", "taken as train, because the name is not that of a split")
        # pets_train beside pets_val is plain, but test_tubes on its own may be no split at all.
        others = {path: _other_words(path) for path, split in self._seen.items() if split}
        splits_with = defaultdict(set)
        for path, words in others.items():
            splits_with[words].add(self._seen[path])
        for path, words in others.items():
            named = {SPLIT_WORDS[word] for word in _words(path) if word in SPLIT_WORDS}
            if len(named) > 1 or (words and len(splits_with[words]) == 1):
                findings.mend(path, f"taken as {self._seen[path]}, by a word in the name")


def _other_words(path: str) -> tuple[str, ...]:
    part = next(part for part in reversed(path.split("/")) if split_of(part))
    return tuple(word for word in _words(part) if word not in SPLIT_WORDS and not _PLAIN_WORD.fullmatch(word))
