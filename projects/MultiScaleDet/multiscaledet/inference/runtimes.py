"""ONNX Runtime and OpenVINO behind one interface, with their usage reports turned off."""

import os
import threading
import zlib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from ..errors import InputError

INPUT = "image"
OUTPUTS = ("boxes", "scores", "classes")
# Tensors inside a graph: a dynamic graph's image after resizing, and the boxes and scores before the last suppression.
RESIZED = "resizing/pixels"
CANDIDATES = ("candidate_edges", "candidate_scores")  # (6, B, N): x2, y2, class + 1, -x1, -y1, -class; and (B, N)
OPENVINO_SECTION = "multiscaledet"  # where an OpenVINO model's `rt_info` holds the metadata
WEIGHTS_CHECKSUM = "weights_crc32"  # a key in that section
NOT_OURS = "not written by `multiscaledet export`, or it has lost its metadata"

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
        """The graph's outputs."""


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
    """With `network_only`, it takes an image that is already resized and gives the `CANDIDATES`."""

    def __init__(self, path: Path, *, network_only: bool = False) -> None:
        require_packages("openvino")
        import openvino

        weights = path.with_suffix(".bin")
        if not weights.is_file():
            raise InputError(f"{path}: its weights, {weights.name}, are not in the same folder")
        core = openvino.Core()
        content = weights.read_bytes()
        model = core.read_model(path.read_bytes(), content)
        if not model.has_rt_info([OPENVINO_SECTION]):
            raise InputError(f"{path}: {NOT_OURS}")
        keys = model.get_rt_info([OPENVINO_SECTION]).astype(dict)
        self.metadata: dict[str, str] = {key: model.get_rt_info([OPENVINO_SECTION, key]).astype(str) for key in keys}
        if self.metadata.get(WEIGHTS_CHECKSUM) != str(zlib.crc32(content)):  # OpenVINO would run any that is as long
            raise InputError(f"{path}: {weights.name} is damaged, or belongs to another export")
        if network_only:
            tensors = {name: port for node in model.get_ops() for port in node.outputs() for name in port.get_names()}
            (pixels,) = model.get_parameters()
            if RESIZED in tensors:
                for reader in tensors[RESIZED].get_target_inputs():
                    reader.replace_source_output(pixels.output(0))
            model = openvino.Model([tensors[name] for name in CANDIDATES], [pixels])
        # On some CPUs OpenVINO would choose bf16 or fp16, which round box coordinates by whole pixels.
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        self.compiled = core.compile_model(model, "CPU", options | {"ENABLE_CPU_PINNING": False})
        self.lock = threading.Lock()  # the compiled model has one set of buffers

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        with self.lock:
            return self.compiled(pixels).to_tuple()


RUNTIMES: dict[str, type[OnnxRuntime] | type[OpenVino]] = {".onnx": OnnxRuntime, ".xml": OpenVino}
