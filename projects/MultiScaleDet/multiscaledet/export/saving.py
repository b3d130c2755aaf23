"""From a traced graph to the files of either format."""

import errno
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from ..inference.exported import Metadata
from ..inference.runtimes import OPENVINO_SECTION, WEIGHTS_CHECKSUM, require_packages
from .onnx_nms import expand_suppressions

if TYPE_CHECKING:
    from openvino import Model


def save_graph(traced: onnx.ModelProto, metadata: Metadata, path: Path) -> None:
    """Write an .onnx file, or OpenVINO's .xml file and the .bin file beside it."""
    graph = expand_suppressions(traced, unroll=metadata.input_shape is not None)
    if path.suffix == ".onnx":
        onnx.helper.set_model_props(graph, metadata.to_strings())
        path.write_bytes(graph.SerializeToString())
        return
    require_packages("openvino")
    import openvino

    model = openvino.Core().read_model(graph.SerializeToString())
    _save_openvino(model, path)  # only to learn the weights' checksum
    checksum = str(zlib.crc32(path.with_suffix(".bin").read_bytes()))
    for key, value in (metadata.to_strings() | {WEIGHTS_CHECKSUM: checksum}).items():
        model.set_rt_info(value, [OPENVINO_SECTION, key])
    _save_openvino(model, path)


def _save_openvino(model: "Model", path: Path) -> None:
    import openvino

    try:
        openvino.save_model(model, path, compress_to_fp16=False)  # its compression would round the anchors too
    except RuntimeError as error:
        raise OSError(errno.EIO, "OpenVINO could not write it; the disk may be full") from error
