"""What each image looks like, in 264 bytes: a 16 x 16 grey thumbnail, and a digest that tells identical images."""

import hashlib
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from .cache import cache_file, load_arrays, save_arrays
from .images import JPEG_FORMATS, ImageError, open_image, read_image

logger = logging.getLogger(__name__)

SIDE = 16
# Checkpoints store these, so a change to how they are made is a change of the checkpoint format.
FINGERPRINT = np.dtype([("digest", "<u8"), ("thumbnail", np.uint8, (SIDE, SIDE))])
LEAST_CACHED = 32  # images; fewer are read again each time
_DECODED_SIDE = 128  # a JPEG is decoded at the smallest scale that leaves this many pixels a side
_CHUNK = 4096


def fingerprint(path: str) -> np.ndarray:
    """An image that cannot be read gets a blank thumbnail, and resembles nothing but a file of the same name."""
    result = np.zeros((), FINGERPRINT)
    try:
        thumbnail = _thumbnail(path)
    except ImageError:
        result["digest"] = _digest(os.fsencode(Path(path).name))
        return result
    result["digest"] = _digest(thumbnail.tobytes())
    if (contrast := np.ptp(thumbnail)) > 1e-3:
        result["thumbnail"] = ((thumbnail - thumbnail.min()) * (255 / contrast)).round()
    return result


def _thumbnail(path: str) -> np.ndarray:
    grey = box = None
    with suppress(ImageError), open_image(path) as image:
        if image.format in JPEG_FORMATS:
            _, box = image.draft("L", (_DECODED_SIDE, _DECODED_SIDE)) or (None, None)
            grey = image.convert("L")
    if grey is None:
        import cv2

        grey, box = Image.fromarray(cv2.cvtColor(read_image(path), cv2.COLOR_BGR2GRAY)), None
    return np.asarray(grey.convert("F").resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def fingerprints(paths: Sequence[str], root: Path) -> np.ndarray:
    """The fingerprints of images of the data set at `root`. Only new and changed files are decoded."""
    file = cache_file(root, "fingerprints")
    cached = load_arrays(file)
    names, versions = np.array([_file_key(path) for path in paths], np.uint64).reshape(-1, 2).T
    result, missing = np.zeros(len(paths), FINGERPRINT), np.arange(len(paths))
    if cached.keys() == {"names", "versions", "fingerprints"}:
        places = np.searchsorted(cached["names"], names).clip(max=len(cached["names"]) - 1)
        result = cached["fingerprints"][places]
        missing = np.flatnonzero((cached["names"][places] != names) | (cached["versions"][places] != versions))
    else:
        cached = {"names": names[:0], "versions": versions[:0], "fingerprints": result[:0]}
    if len(missing) > 1000:
        logger.info("Reading %s images to find copies and look-alikes. The result is cached.", f"{len(missing):,}")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            result[chunk] = list(pool.map(fingerprint, [paths[index] for index in chunk]))
    if len(missing) and len(paths) >= LEAST_CACHED:
        now = {"names": names, "versions": versions, "fingerprints": result}
        newest = np.unique(np.concatenate([names, cached["names"]]), return_index=True)[1]
        save_arrays(file, **{key: np.concatenate([now[key], cached[key]])[newest] for key in now})
    return result


def _file_key(path: str) -> tuple[int, int]:
    """Numbers for the path and for the file's present content. Unlike the modified time, ctime cannot be set back."""
    try:
        status = os.stat(path)  # noqa: PTH116 (several times quicker than through a Path)
        version = _digest(b"%d %d %d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        version = 0
    return _digest(os.fsencode(path)), version
