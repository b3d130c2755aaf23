"""The file that names a YOLO data set's classes: a YAML file (Ultralytics) or a list (darknet, LabelImg)."""

import re
from posixpath import basename
from typing import Any, NamedTuple

import yaml

from ..folder import Folder
from ..labels import Findings, read_label_bytes, read_lines, to_number

MAX_CLASSES = 100_000
_NAME_LISTS = ("classes.txt", "class_names.txt", "labels.txt", ".names", ".labels")


class Description(NamedTuple):
    path: str  # relative to the data's folder
    names: list[str]
    settings: dict[str, Any]  # the whole of a YAML file


def find_yaml(folder: Folder) -> list[str]:
    """The YAML files that describe a data set, as opposed to a model or a run."""
    found = []
    for path in folder.ending_in(".yaml", ".yml"):
        with Findings().reading(path):
            text = read_label_bytes(folder.absolute(path)).replace(b"\0", b"")
            if re.search(rb"\bnames['\"]?\s*:", text) or (re.search(rb"\bnc\s*:", text) and b"train:" in text):
                found.append(path)
    return found


def find_name_lists(folder: Folder) -> list[str]:
    return [path for path in folder.ending_in(*_NAME_LISTS) if "predefined_" not in path]  # LabelImg's suggestions


def read_descriptions(folder: Folder, files: list[str], findings: Findings) -> list[Description]:
    """The main one comes first. There is one YAML file, but LabelImg keeps a list in each folder of labels."""
    files = sorted(
        files, key=lambda path: (path.count("/"), not basename(path).startswith(("data.", "classes.")), path)
    )
    descriptions = []
    for path in files:
        with findings.reading(path):
            if path.lower().endswith(_NAME_LISTS):
                descriptions.append(Description(path, list(filter(None, read_lines(folder.absolute(path)))), {}))
            elif path == files[0]:
                settings = _read_yaml(folder.absolute(path))
                descriptions.append(Description(path, _names_in(settings), settings))
            else:
                findings.mend(path, f"YAML files passed over for {files[0]}")
    return descriptions


def _read_yaml(path: str) -> dict[str, Any]:
    try:
        settings = yaml.load(read_label_bytes(path), yaml.BaseLoader)  # all text: classes named no, on or 007 stay so
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"not valid YAML ({' '.join(str(error).split())})") from None
    if not isinstance(settings, dict):
        raise ValueError("not a YAML mapping with names, train and val")
    return settings


def _names_in(settings: dict[str, Any]) -> list[str]:
    """A class without a name is called by its number."""
    names = settings.get("names")
    if not names or isinstance(names, dict):
        known = {int(to_number(key, "a key of names")): name for key, name in (names or {}).items()}
        count = max(known) + 1 if known else int(to_number(settings.get("nc"), "names"))
        if count > MAX_CLASSES:
            raise ValueError(f"more than the limit of {MAX_CLASSES:,} classes")
        names = [known.get(index, str(index)) for index in range(count)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("names is not a list of class names")
    return [name.strip() for name in names]
