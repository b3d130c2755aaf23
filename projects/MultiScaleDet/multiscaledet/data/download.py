"""Downloading a file, and installing VOC 2007, VOC 2012 and COCO 2017 from their archives."""

import argparse
import hashlib
import logging
import os
import shutil
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tqdm import tqdm

from ..errors import InputError

logger = logging.getLogger(__name__)

_CHUNK = 2**20
_ATTEMPTS = 5  # in a row that get no further
_PAUSE_SECONDS = 2
_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC"
_COCO = "http://images.cocodataset.org"


class Archive(NamedTuple):
    url: str
    md5: str
    folder: str  # to unpack in, below the data sets' folder


ARCHIVES = {
    "voc2007": [
        Archive(f"{_VOC}/voc2007/VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64", ""),
        Archive(f"{_VOC}/voc2007/VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f", ""),
    ],
    "voc2012": [Archive(f"{_VOC}/voc2012/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd", "")],
    "coco2017": [
        Archive(f"{_COCO}/annotations/annotations_trainval2017.zip", "f4bbac642086de4f52a3fdda2de5fa2c", "coco"),
        Archive(f"{_COCO}/zips/val2017.zip", "442b8da7639aecaf257c1dceb8ba8c80", "coco"),
        Archive(f"{_COCO}/zips/train2017.zip", "cced6f7f71b7629ddf16f17bbcfab6b2", "coco"),
    ],
}


def install(archive: Archive, root: Path) -> None:
    """Download and unpack. An archive that the user has put in root/downloads is checked and used."""
    path = root / "downloads" / archive.url.rpartition("/")[2]
    done = path.with_name(f"{path.name}.unpacked")
    if done.exists() and all((root / name).exists() for name in done.read_text(encoding="utf-8").splitlines()):
        logger.info("%s is already unpacked.", path.name)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            download(archive.url, path, md5=archive.md5)
        elif _md5(path) != archive.md5:
            raise InputError(f"{path}: its MD5 checksum is not {archive.md5}; remove it and try again")
        files = _unpack(path, root / archive.folder)
        done.write_text("\n".join(str(file.relative_to(root)) for file in files), encoding="utf-8")
    except (OSError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: {error}") from None


def download(url: str, path: Path, *, md5: str | None = None, check: Callable[[Path], object] | None = None) -> None:
    """Fetch `url`, resuming after broken connections. `path` appears only once the file is whole and has passed.

    `check` is given the downloaded file, and raises ValueError to reject it. With `md5`, an unfinished download is
    kept for the next call; without a checksum, nothing would show that the file had changed in between.
    """
    part = path.with_name(f"{path.name}.part")
    try:
        if not md5:
            part.unlink(missing_ok=True)
        _fetch(url, part)
        if md5 and _md5(part) != md5:
            raise ValueError(f"its MD5 checksum is not {md5}, so it was discarded")
        if check:
            check(part)
        part.replace(path)
    except (OSError, HTTPException) as error:
        advice = f"Run this again{' to resume' if md5 else ''}, or save the file as {path}"
        raise InputError(f"{url}: {error}. {advice}") from None
    except ValueError as error:
        part.unlink(missing_ok=True)
        raise InputError(f"{url}: the download failed: {str(error).removeprefix(f'{part}: ')}") from None
    finally:
        if not md5:
            part.unlink(missing_ok=True)


def _fetch(url: str, part: Path) -> None:
    """Tries again after a server error or a broken transfer, but not when the host cannot be reached at all."""
    part.touch()
    failures = furthest = 0
    while True:
        try:
            return _append_rest(url, part)
        except (OSError, HTTPException) as error:
            size = part.stat().st_size
            failures, furthest = (1, size) if size > furthest else (failures + 1, furthest)
            may_pass = error.code >= 500 if isinstance(error, HTTPError) else size > 0
            if failures >= _ATTEMPTS or not may_pass:
                raise
            time.sleep(_PAUSE_SECONDS * failures)


def _append_rest(url: str, part: Path) -> None:
    start = part.stat().st_size
    try:
        response = urlopen(Request(url, headers={"Range": f"bytes={start}-"}), timeout=60)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:  # the server sends it all again
        start = 0
    total = None if response.length is None else start + response.length
    with response, part.open("ab" if start else "wb") as file:
        with tqdm(desc=part.stem, initial=start, total=total, unit="B", unit_scale=True) as bar:
            while chunk := response.read1(_CHUNK):
                bar.update(file.write(chunk))
        if total and file.tell() < total:
            raise ConnectionError("the connection closed early")


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _unpack(path: Path, target: Path) -> list[Path]:
    """Each file is moved into place complete, so an interruption leaves no partial file. Existing files are kept."""
    logger.info("Unpacking %s into %s", path.name, target)
    files = []
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        if path.suffix == ".zip":
            shutil.unpack_archive(path, scratch)
        else:
            shutil.unpack_archive(path, scratch, filter="data")
        devkit = Path(scratch, "VOCdevkit")  # Detectron2 expects VOC2007/ and VOC2012/ without it
        top = devkit if devkit.is_dir() else Path(scratch)
        for file in filter(Path.is_file, list(top.rglob("*"))):
            files.append(target / file.relative_to(top))
            if not files[-1].exists():
                files[-1].parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, files[-1])
    return files


def main(default_root: Path, argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Download and unpack the papers' data sets.")
    parser.add_argument("names", nargs="+", choices=list(ARCHIVES))
    root = os.environ.get("DETECTRON2_DATASETS", default_root)
    parser.add_argument("--root", type=Path, default=root, help="where to put them (default: %(default)s)")
    args = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        for name in args.names:
            for archive in ARCHIVES[name]:
                install(archive, args.root.expanduser())
    except InputError as error:
        parser.exit(2, f"{error}\n")
