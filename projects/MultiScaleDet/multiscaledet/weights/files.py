"""Fetching and reading files of weights. They are pickles, so only the names listed here are ever called."""

import codecs
import hashlib
import logging
import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file

from ..data.download import download
from ..errors import InputError
from ..files import make_folder
from .checkpoint import read_archive

logger = logging.getLogger(__name__)

_DETECTRON2_ZOO = "https://dl.fbaipublicfiles.com/detectron2/"
_BEFORE_ZIP = b"\x80\x02\x8a\x0al\xfc\x9cF"  # how PyTorch's files began before 1.6, as most of MMDetection's do


def local_file(source: str) -> Path:
    """A path, or the copy of a URL in PyTorch's cache. `detectron2://` is that library's model zoo."""
    url = re.sub("^detectron2://", _DETECTRON2_ZOO, source)
    if not re.match("https?://", url, re.IGNORECASE):
        return Path(source).expanduser()
    folder = Path(torch.hub.get_dir(), "checkpoints")
    name = re.sub(r"[^\w.-]", "_", url.partition("?")[0].rpartition("/")[2])[-150:]
    path = folder / f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"  # many are called model_final.pth
    make_folder(folder)
    with FileLock(f"{path}.lock"):  # all of a run's processes come here
        if not path.exists():
            logger.info("Downloading %s to %s", url, path)
            # It is read once, so that a proxy's error page does not stay in the cache.
            download(url, path, check=lambda partial: read_weights(partial, path.suffix))
    return path


class _Skipped:
    """Stands in for the logs and statistics that trainers store beside the weights."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


_NUMPY_CORES = ("numpy.core", "numpy._core")
_SKIPPED = [
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"{core}.multiarray.{name}" for core in _NUMPY_CORES for name in ("_reconstruct", "scalar")),
]


def _number_type(code: str, *_: Any) -> np.dtype:
    if np.dtype(code).kind not in "biuf":  # an array of objects would read the file's bytes as pointers
        raise pickle.UnpicklingError(f"it holds an array of type {code}")
    return np.dtype(code, copy=True)


class _ArrayUnpickler(pickle.Unpickler):
    """For Detectron2's .pkl files, which hold dicts of NumPy arrays."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
            "collections.OrderedDict": OrderedDict,
            "numpy.dtype": _number_type,
            "numpy.ndarray": _Skipped,  # only ever an argument of _reconstruct
        }
        for core in _NUMPY_CORES:
            allowed[f"{core}.multiarray._reconstruct"] = lambda *_: np.empty(0)
            allowed[f"{core}.numeric._frombuffer"] = lambda data, dtype, shape, order: np.frombuffer(
                data, dtype
            ).reshape(shape, order=order)
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[f"{module}.{name}"]


def read_weights(path: Path, suffix: str | None = None) -> Any:
    """The content of a .safetensors file, a .pkl file, or one that `torch.save` wrote."""
    suffix = suffix or path.suffix
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint file")
    try:
        with path.open("rb") as file, torch.serialization.safe_globals([(_Skipped, name) for name in _SKIPPED]):
            if suffix == ".safetensors":
                return load_file(path)
            if file.peek().startswith(_BEFORE_ZIP):
                return torch.load(file, map_location="cpu", weights_only=True)
            if suffix == ".pkl" and not file.peek().startswith(b"PK"):
                return _ArrayUnpickler(file, encoding="latin1").load()
            return read_archive(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # a damaged pickle raises nearly any kind
        raise InputError(
            f"{path}: the file is damaged, or holds more than tensors and plain data, so it was not loaded"
        ) from error
