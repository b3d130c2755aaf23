"""Which images `detect` was given, and the names of what it writes for them."""

import glob
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from ..data.folder import Folder
from ..data.paths import fold, is_image
from ..errors import InputError
from ..files import Outputs


def find_images(patterns: Sequence[str], output: Path) -> list[Path]:
    """The absolute paths of the images that these files, folders and glob patterns name."""
    found = []
    for pattern in patterns:
        given = Path(pattern).expanduser()
        if not (images := [given] if given.is_file() else _search(given, output.resolve())):
            raise InputError(f"{pattern}: no such image, and no images match it")
        found += images
    return list(dict.fromkeys(Path(os.path.normpath(path.absolute())) for path in found))


def _search(given: Path, output: Path) -> list[Path]:
    """Hidden files and folders are left out, and so are the drawings in `output` unless the search starts there."""
    start, matches = given, [given]
    if not given.is_dir():
        start = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), given.parts))
        matches = sorted(map(Path, glob.iglob(str(given), recursive=True)))  # noqa: PTH207 (it may be absolute)
    images = [match for match in matches if is_image(match.name) and not match.is_dir()]
    images += [match / name for match in matches if match.is_dir() for name in Folder(match).images]
    if start.resolve().is_relative_to(output):
        return images
    earlier = Outputs("detect", None)
    return [
        path
        for path in images
        if not path.resolve().is_relative_to(output) or earlier.owner(path) in ("nobody", "someone else")
    ]


def output_names(images: Sequence[Path]) -> dict[Path, Path]:
    """Each image's path within the deepest folder that holds them all.

    Names that differ only in suffix or case get a number, because a.jpg and a.png would share one label file.
    """
    common = os.path.commonpath([image.parent for image in images])
    names = [image.relative_to(common) for image in images]
    original = {_key(name) for name in names}
    given: dict[str, Path] = {}
    for name in names:
        if _key(name) in given:
            numbered = (name.with_stem(f"{name.stem}-{number}") for number in itertools.count(2))
            name = next(other for other in numbered if _key(other) not in given and _key(other) not in original)
        given[_key(name)] = name
    return dict(zip(images, given.values(), strict=True))


def _key(name: Path) -> str:
    return fold(str(name.with_suffix("")))
