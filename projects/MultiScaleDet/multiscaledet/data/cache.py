"""Results that are slow to compute and safe to lose, kept in the user's cache folder and never beside the data."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files import replacing


def cache_file(root: str | os.PathLike[str], topic: str) -> Path:
    """The one file for a topic of the data set at `root`, so that the cache does not grow when the data changes."""
    folder = os.environ.get("MULTISCALEDET_CACHE") or Path(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "multiscaledet"
    )
    return Path(folder).expanduser() / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}-{topic}.npz"


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Nothing if the file is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except Exception:
        return {}


def save_arrays(path: Path, **arrays: np.ndarray) -> None:
    """A cache that cannot be written only costs time."""
    with suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, tag=f".{uuid.uuid4().hex}", sync=False) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
