"""Splits and image lists for Pascal VOC and LabelMe, which have a label file for each image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from posixpath import basename, dirname, splitext

from .folder import Folder
from .labels import NO_TEST_LABELS, Findings, read_lines
from .paths import fold, tails, without_image_suffix
from .split_names import SPLIT_WORDS, SplitNames, plainest_lists, split_of

_IMAGE_SET = re.compile(r"(?P<base>(?:.*/)?)imagesets/(?P<task>main/|segmentation/)?(?P<name>[^/]+)\.txt")

Lists = dict[str, str]  # the list's folded name -> its file
Names = dict[str, list[str]]  # each ending of a label file's folded path, without suffix -> the files


def has_image_sets(folder: Folder) -> bool:
    return bool(_image_sets(folder))


def report_unused_images(folder: Folder, used: set[str | None], kind: str, findings: Findings) -> None:
    """`used` holds absolute paths."""
    for path in folder.images:
        if folder.absolute(path) not in used:
            findings.mend(path, f"images left out that have no {kind} file")


def assign_splits(
    folder: Folder, files: list[str], kind: str, findings: Findings, splits: SplitNames
) -> Iterator[tuple[str, str]]:
    """(split, label file): by the lists in ImageSets, else by train.txt and the like, else by the folders' names.

    `kind` names the label files in messages: "XML" or "JSON".
    """
    for strict, found in ((True, _image_sets(folder)), (False, _loose_lists(folder, files))):
        for base, lists in sorted(found.items(), reverse=True):  # inner folders first
            inside = {path: splitext(key[len(base) :])[0] for path in files if (key := fold(path)).startswith(base)}
            members = _read_lists(folder, lists, inside, kind, findings, strict=strict)
            listed = {path for paths in members.values() for path in paths}
            if not listed:
                continue
            in_val = {path for name, paths in members.items() if split_of(name) == "val" for path in paths}
            pairs = (
                (splits.of(basename(lists[name])), path)
                for name, paths in members.items()
                for path in paths
                if not (name.endswith(("trainval", "train_val")) and path in in_val)
            )
            yield from dict.fromkeys(pairs)
            # A lone val.txt says what to hold out, not what to train on.
            complete = strict or any(split_of(name) == "train" for name in members)
            for path in inside if complete else []:
                if path not in listed:
                    findings.mend(path, f"{kind} files left out that no list{' in ImageSets' * strict} names")
            files = [path for path in files if path not in (inside if complete else listed)]
    for path in files:
        yield splits.of(dirname(path)), path


def _image_sets(folder: Folder) -> dict[str, Lists]:
    """By folder. Lists of one class (cat_train.txt), or of segmented images, count only where there are no others."""
    main: dict[str, Lists] = defaultdict(dict)
    segmented: dict[str, Lists] = defaultdict(dict)
    for path in folder.ending_in(".txt"):
        if match := _IMAGE_SET.fullmatch(fold(path)):
            (segmented if match["task"] == "segmentation/" else main)[match["base"]][match["name"]] = path
    found = {}
    for base, lists in (segmented | main).items():
        named = {name: path for name, path in lists.items() if split_of(name) or name == "default"}
        whole = {name: path for name, path in named.items() if "_" not in name or name == "train_val"}
        covered = set(map(split_of, whole))
        chosen = {name: path for name, path in named.items() if name in whole or split_of(name) not in covered}
        if list(chosen) != ["default"]:  # CVAT's list of everything, which says nothing of splits
            found[base] = chosen or lists
    return found


def _loose_lists(folder: Folder, files: list[str]) -> dict[str, Lists]:
    """By the nearest folder above each list that holds labels."""
    found = defaultdict(list)
    label_folders = {f"{fold(directory)}/" for directory in set(map(dirname, files))}
    for path in folder.ending_in(".txt"):
        key = fold(path)
        if split_of(basename(path)) and not _IMAGE_SET.fullmatch(key) and not folder.has_image_named(path):
            base = dirname(key)
            while base and not any(directory.startswith(f"{base}/") for directory in label_folders):
                base = dirname(base)
            found[f"{base}/" if base else ""].append(path)
    return {base: {fold(basename(path))[:-4]: path for path in plainest_lists(paths)} for base, paths in found.items()}


def _read_lists(
    folder: Folder, lists: Lists, inside: dict[str, str], kind: str, findings: Findings, *, strict: bool
) -> dict[str, list[str]]:
    """Each list's label files. Unless `strict`, a text file that names none is no list, and gaps are only noted."""
    names: Names = defaultdict(list)
    for path, key in inside.items():
        for tail in tails(without_image_suffix(key)):
            names[tail].append(path)
    members: dict[str, list[str]] = {}
    for name, path in lists.items():
        found, missing = [], []
        failure = findings if strict else Findings()
        with failure.reading(path):
            for line in filter(None, read_lines(folder.absolute(path))):
                matches = _match(line, names, split_of(name))
                if len(matches) > 1:
                    findings.refuse(path, f"{line} could be {' or '.join(matches)}")
                found += matches[:1]
                if not matches and not line.startswith("#"):
                    missing.append(line)
        if found:
            members[name] = found
        if not found and not strict:
            if name in SPLIT_WORDS:
                findings.mend(path, f"lists not used: {next(iter(failure.refused), f'they name no {kind} file')}")
            continue
        if missing and not found and split_of(name) == "test":  # VOC2012's test labels are not public
            findings.mend(path, NO_TEST_LABELS)
            continue
        for line in missing:
            if strict:
                findings.refuse(f"{line}.{kind.lower()}", f"listed in {path}, but not found")
            else:
                findings.mend(line, f"images left out that {path} lists, but that have no {kind} file")
    return members


def _match(line: str, names: Names, split: str | None) -> list[str]:
    """A line is an id, a file name or a path. A class's 1, 0 or -1, or a second path, may follow it."""
    key = fold(line)
    matches = names.get(key) or _match_loosely(key, names)
    if len(matches) > 1:  # A and a, the same name in each split's folder, or a copy in a deeper folder
        matches = [match for match in matches if splitext(match)[0].endswith(f"/{line}")] or matches
        matches = [match for match in matches if split_of(dirname(match)) == split] or matches
        depth = min(match.count("/") for match in matches)
        matches = [match for match in matches if match.count("/") == depth]
    return matches


def _match_loosely(line: str, names: Names) -> list[str]:
    for entry in (line, re.sub(r"\s+(-1|0|1)$", "", line), re.sub(r"(\.\w{3,4})\s.*", r"\1", line)):
        for tail in tails(without_image_suffix(re.sub(r"\.(xml|json)$", "", entry.strip('"')))):
            if tail in names:
                return names[tail]
    return []
