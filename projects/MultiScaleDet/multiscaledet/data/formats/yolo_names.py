"""The files that describe a YOLO data set: Ultralytics' YAML file, darknet's .data file, or a list of class names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import Any, NamedTuple

import yaml

from ..folder import Folder
from ..labels import MAX_CLASSES, SHARED_NAME, Findings, read_label_bytes, read_lines, to_number
from ..paths import fold, tails
from ..split_names import SPLIT_WORDS

_NAME_LISTS = ("classes.txt", "class_names.txt", "labels.txt", ".names", ".labels")
_STOCK_LISTS = ("coco.names", "voc.names", "openimages.names", "9k.names", "9k.labels", "coco_classes.txt")
_STOCK_HOME = "/home/pjreddie/"  # where the .data files that come with darknet point
_MAX_DATA_BYTES = 2**16  # other programs keep weights in .data files


class Description(NamedTuple):
    path: str  # relative to the data's folder
    names: list[str]
    settings: dict[str, Any]  # the whole of a YAML file, or the lists of a .data file
    names_by_line: Sequence[str] = ()  # only if a class list has blank lines between its names


def find_yaml(folder: Folder) -> list[str]:
    """The YAML files that describe a data set, as opposed to a model or a run."""
    found = []
    for path in folder.ending_in(".yaml", ".yml"):
        with Findings().reading(path):
            text = read_label_bytes(folder.absolute(path)).replace(b"\0", b"")
            if re.search(rb"\bnames['\"]?\s*:", text) or (re.search(rb"\bnc\s*:", text) and b"train:" in text):
                found.append(path)
    return found


def describe_by_yaml(folder: Folder, files: list[str], findings: Findings) -> list[Description]:
    """The main description comes first. Others count only for their own folders, and only if it states no splits."""
    descriptions: list[Description] = []
    for path in sorted(files, key=_precedence):
        main = descriptions[0] if descriptions else None
        homes = {dirname(one.path) for one in descriptions}
        if main and (dirname(path) in homes or any(key.lower() in SPLIT_WORDS for key in main.settings)):
            findings.mend(path, f"YAML files passed over for {main.path}")
            continue
        with findings.reading(path):
            settings = _read_yaml(folder.absolute(path))
            descriptions.append(Description(path, _yaml_names(folder, path, settings, findings), settings))
        if not descriptions:
            break
    return _checked(descriptions, findings)


def describe_by_lists(folder: Folder, findings: Findings, chosen: str | None = None) -> list[Description]:
    """The list that a .data file names, else one list for each folder that has any, as labelImg keeps them."""
    data_file, settings = _choose_data_file(folder, findings, chosen)
    lists = _find_name_lists(folder)
    if named := _locate_list(folder, data_file, settings.get("names", "")):
        lists = [named]
    elif data_file and all(map(_is_stock, lists)):
        findings.refuse(data_file, f"its class list {settings.get('names', '(names = ...)')} is not found")
        return []
    elif data_file:
        findings.mend(data_file, f"its class list is not found, so {lists[0]} was read")
    descriptions: list[Description] = []
    for path in lists:
        with findings.reading(path):
            one = _read_name_list(folder, path)
            rival = next((other for other in descriptions if _is_stock(path) or _same_folder(other.path, path)), None)
            if rival is None:
                descriptions.append(one)
            elif rival.names != one.names:
                findings.mend(path, f"class lists passed over for {rival.path}")
    if data_file and descriptions:
        _check_count(settings.get("classes"), descriptions[0].names, data_file, findings)
        splits = {key: value for key, value in settings.items() if key in ("train", "valid", "val", "test")}
        descriptions[0] = descriptions[0]._replace(path=data_file, settings=splits)
    return _checked(descriptions, findings)


def _precedence(path: str) -> tuple[bool, int, bool, str]:
    return _is_stock(path), path.count("/"), not basename(path).startswith(("data.", "classes.")), path


def _is_stock(path: str) -> bool:
    return basename(path).lower() in _STOCK_LISTS


def _same_folder(path: str, other: str) -> bool:
    return dirname(path) == dirname(other)


def _checked(descriptions: list[Description], findings: Findings) -> list[Description]:
    for description in descriptions:
        if len(set(description.names)) < len(description.names):
            findings.mend(description.path, SHARED_NAME)
    return descriptions


def _check_count(stated: object, names: Sequence[object], source: str, findings: Findings) -> None:
    if isinstance(stated, str) and stated.isdecimal() and int(stated) != len(names):
        findings.mend(source, f"it counts {stated} classes but has {len(names)} names, and the names were followed")


def _find_name_lists(folder: Folder) -> list[str]:
    lists = (path for path in folder.ending_in(*_NAME_LISTS) if "predefined_" not in path)  # labelImg's suggestions
    return sorted((path for path in lists if not _labels_an_image(folder, path)), key=_precedence)


def _labels_an_image(folder: Folder, path: str) -> bool:
    """Such as the boxes of classes.jpg."""
    if folder.has_image_named(path):
        with Findings().reading(path):
            return all(re.fullmatch(r"[\d.,\s]*", line) for line in read_lines(folder.absolute(path)))
    return False


def _read_name_list(folder: Folder, path: str) -> Description:
    lines = "\n".join(read_lines(str(folder.root / path))).strip().split("\n")
    names = list(filter(None, lines))
    numbered = [re.fullmatch(rf"{index}\s*[\s:,]\s*(\S.*)", name) for index, name in enumerate(names)]
    if len(names) > 1 and all(numbered):  # "0 cat" or "0: cat"
        return Description(path, [match[1] for match in numbered if match], {})
    return Description(path, names, {}, lines if 0 < len(names) < len(lines) else ())


def _locate_list(folder: Folder, source: str, written: str) -> str | None:
    """As written from `source`'s folder, else by its longest ending, else from the folder above. Relative if inside."""
    if not written:
        return None
    home = folder.root / dirname(source)
    beside, above = (os.path.normpath(start / written.replace("\\", "/")) for start in (home, home.parent))
    if os.path.isfile(beside):  # noqa: PTH113 (before Python 3.14, pathlib's raises in another user's home)
        return folder.relative(beside)
    files = folder.ending_in(splitext(written)[1].lower())
    for tail in tails(fold(written)):
        if found := [path for path in files if f"/{fold(path)}".endswith(f"/{tail}")]:
            return min(found, key=lambda path: (not _same_folder(path, source), path.count("/")))
    return above if os.path.isfile(above) else None  # noqa: PTH113


def _choose_data_file(folder: Folder, findings: Findings, chosen: str | None) -> tuple[str, dict[str, str]]:
    """Darknet's description of the user's data, among those that come with darknet. ("", {}) if there is none."""
    found = {}
    for path in [chosen] if chosen else folder.ending_in(".data"):
        if Path(folder.absolute(path)).stat().st_size <= _MAX_DATA_BYTES:
            lines = read_label_bytes(folder.absolute(path)).decode("utf-8-sig", errors="replace").splitlines()
            pairs = (line.partition("=") for line in lines)
            settings = {
                key.strip().lower(): value.strip().replace("\\", "/") for key, _, value in pairs if value.strip()
            }
            train, names = settings.get("train", ""), settings.get("names", "")
            has_train = not train.startswith(_STOCK_HOME) and _locate_list(folder, path, train)
            if chosen or has_train or (not _is_stock(names) and _locate_list(folder, path, names)):
                found[path] = settings
            elif not _is_stock(names) and not train.startswith(_STOCK_HOME):
                findings.mend(path, ".data files passed over, whose lists are not found")
    if not found:
        return "", {}
    first, *others = sorted(found, key=lambda path: (_is_stock(found[path].get("names", "")), _precedence(path)))
    for path in others:
        findings.mend(path, f".data files passed over for {first}")
    return first, found[first]


def _read_yaml(path: str) -> dict[str, Any]:
    try:
        settings = yaml.load(read_label_bytes(path), yaml.BaseLoader)  # all text: classes named no, on or 007 stay so
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"not valid YAML ({' '.join(str(error).split())})") from None
    if not isinstance(settings, dict):
        raise ValueError("not a YAML mapping with names, train and val")
    return settings


def _yaml_names(folder: Folder, path: str, settings: dict[str, Any], findings: Findings) -> list[str]:
    """The YAML file's names. A class list may complete them, as labelImg's does when a class is added there."""
    stated = settings.get("names")
    if stated and isinstance(stated, str) and (named := _locate_list(folder, path, stated)):
        return _read_name_list(folder, named).names
    names = _stated_names(settings)
    _check_count(settings.get("nc"), names, path, findings)
    for list_path in _find_name_lists(folder):
        with Findings().reading(list_path):
            listed = _read_name_list(folder, list_path).names
            fits = all(name in (None, other) for name, other in zip(names, listed, strict=False))
            if fits and (len(listed) > len(names) or None in names[: len(listed)]) and not _is_stock(list_path):
                names[: len(listed)] = listed
                findings.mend(list_path, f"class names that {path} lacks, taken from this list")
            elif not fits and not _is_stock(list_path):
                findings.mend(list_path, f"class lists that disagree with {path}, which was followed")
    if None in names:
        findings.mend(path, "classes without a name, called by their numbers")
    return [str(index) if name is None else name for index, name in enumerate(names)]


def _stated_names(settings: dict[str, Any]) -> list[str | None]:
    names = settings.get("names")
    if not names or isinstance(names, dict):
        known = {int(to_number(key, "a key of names")): name for key, name in (names or {}).items()}
        count = max(known) + 1 if known else int(to_number(settings.get("nc"), "names"))
        if count > MAX_CLASSES:
            raise ValueError(f"more than the limit of {MAX_CLASSES:,} classes")
        names = [known.get(index) for index in range(count)]
    if not isinstance(names, list) or not all(isinstance(name, str | None) for name in names):
        raise ValueError("names is not a list of class names, or the path of a file that lists them")
    return [(name or "").strip() or None for name in names]
