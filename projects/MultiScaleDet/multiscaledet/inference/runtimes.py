"""ONNX Runtime and OpenVINO behind one interface, with their usage reports turned off."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from ..errors import InputError

INPUT = "image"
OUTPUTS = ("boxes", "scores", "classes")
OPENVINO_SECTION = "multiscaledet"  # where an OpenVINO model's `rt_info` holds the metadata

# By default, importing ONNX Runtime, OpenVINO or NNCF writes an identifier into the home folder and reports usage to
# the library's maker. These are the makers' own switches. They last for this process and change no settings file.
_NO_REPORTS = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")


def require_packages(*names: str) -> None:
    """Call this before importing any of the export libraries: it also turns off their usage reports."""
    for variable in _NO_REPORTS:
        os.environ.setdefault(variable, "1")
    if missing := [name for name in names if find_spec(name) is None]:
        raise InputError(f"exported models need packages that are not installed: pip install {' '.join(missing)}")


class Runtime(Protocol):
    """One file, loaded to run on the CPU with as many threads as PyTorch uses."""

    metadata: dict[str, str]

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        """The arrays that `OUTPUTS` names."""


class OnnxRuntime:
    def __init__(self, path: Path) -> None:
        require_packages("onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_mem_pattern = False  # it would plan, and keep, a block of memory for every size of image
        self.session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        return self.session.run(OUTPUTS, {INPUT: pixels})


class OpenVino:
    def __init__(self, path: Path) -> None:
        require_packages("openvino")
        import openvino

        weights = path.with_suffix(".bin")
        if not weights.is_file():
            raise InputError(f"{path}: its weights, {weights.name}, are not in the same folder")
        core = openvino.Core()
        model = core.read_model(path, weights, {"ENABLE_MMAP": False})  # a mapped file must not change while in use
        stored = model.get_rt_info([OPENVINO_SECTION]).astype(dict) if model.has_rt_info([OPENVINO_SECTION]) else {}
        self.metadata: dict[str, str] = dict(stored)
        # On some CPUs OpenVINO would choose bf16 or fp16, which round box coordinates by whole pixels.
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        self.compiled = core.compile_model(model, "CPU", options | {"ENABLE_CPU_PINNING": False})

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        results = self.compiled({INPUT: pixels})
        return [results[name] for name in OUTPUTS]


RUNTIMES: dict[str, type[OnnxRuntime] | type[OpenVino]] = {".onnx": OnnxRuntime, ".xml": OpenVino}
