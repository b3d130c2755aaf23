"""A detector as one ONNX graph, from an image of any size to its final detections.

Resizing and detecting are traced apart and then joined. The network thus sees two plain symbols for its height and
width, where the resizing rule's arithmetic would be carried through every layer.
"""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict
from typing import Any

import onnx
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F

from ..data.preprocessing import fitted_shape
from ..inference.onnx_model import INPUT, OUTPUTS
from ..modeling.base import BaseDetector
from ..ops.boxes import clip
from ..ops.nms import EMPTY, Suppression
from .onnx_nms import OPSET, TRANSLATIONS, OnnxSuppression

_JOINTS = ("normalised", "resized_size", "original_size")


def _taps(length: int, count: int) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: the two source pixels of each of `count` new ones, and their weights in 2048ths."""
    step = torch.tensor(length, dtype=torch.float64) / torch.tensor(count, dtype=torch.float64)
    positions = ((torch.arange(count).double() + 0.5) * step - 0.5).float()
    before = positions.floor()
    weights = (1 - (positions - before), positions - before)
    last = torch.tensor(length) - 1
    return [((before.long() + i).clamp(min=0).minimum(last), (weights[i] * 2048).round()) for i in range(2)]


def _resize(image: Tensor, rows: int, columns: int) -> Tensor:
    """(H, W, 3) -> (3, rows, columns), rounding as OpenCV does. ONNX's own resizing would move AP by 0.2."""
    across, parts = _taps(image.shape[1], columns), []
    for ys, y_weights in _taps(image.shape[0], rows):
        lines = image.index_select(0, ys)
        left, right = (
            lines.index_select(1, xs).permute(2, 0, 1).float() * (x_weights / 16) for xs, x_weights in across
        )
        parts.append(((left + right).floor() * (y_weights[:, None] / 65536)).floor())
    return ((parts[0] + parts[1] + 2) * 0.25).floor()


class _Prepare(nn.Module):
    """(H, W, 3) uint8 BGR -> the network's input, and the (1, 2) sizes after and before resizing."""

    def __init__(self, model: BaseDetector, size: Sequence[int], keep_ratio: bool) -> None:
        super().__init__()
        self.size, self.keep_ratio, self.padded_size = size, keep_ratio, model.padded_size
        self.mean, self.std = (values.view(3, 1, 1) for values in (model.pixel_mean, model.pixel_std))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, columns = fitted_shape(image.shape[0], image.shape[1], self.size, self.keep_ratio)
        height, width = self.padded_size(rows, columns)
        normalised = (_resize(image, rows, columns).flip(0)[None] - self.mean) / self.std
        padded = F.pad(normalised, (0, width - columns, 0, height - rows))
        return padded, torch.tensor([[rows, columns]]), torch.tensor([image.shape[:2]])


class _Detect(nn.Module):
    def __init__(self, model: BaseDetector) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        for module in self.model.modules():
            for name, value in vars(module).items():
                if isinstance(value, Suppression):
                    setattr(module, name, OnnxSuppression(**asdict(value)))

    def forward(self, images: Tensor, sizes: Tensor, original_sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes, scores, classes = self.model.candidates(images, sizes).suppress(self.model.nms)
        boxes = clip(boxes * (original_sizes / sizes).flip(1).repeat(1, 2), original_sizes)
        kept = (scores[0] != EMPTY).nonzero()[:, 0]
        return boxes[0, kept], scores[0, kept], classes[0, kept]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and on failure prints the whole graph."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


@_quietly()
def _trace(module: nn.Module, inputs: dict[str, Tensor], shapes: Any, outputs: Sequence[str]) -> onnx.ModelProto:
    program = torch.export.export(module.eval(), tuple(inputs.values()), dynamic_shapes=shapes, strict=False)
    converted = torch.onnx.export(
        program,
        input_names=list(inputs),
        output_names=outputs,
        opset_version=OPSET,
        custom_translation_table=TRANSLATIONS,
        verbose=False,
    )
    assert converted is not None
    ClearMetadataAndDocStringPass()(converted.model)  # stack traces, with the paths of this computer
    return converted.model_proto


@torch.no_grad()
def build_graph(
    model: BaseDetector, size: Sequence[int], keep_ratio: bool, metadata: dict[str, str]
) -> onnx.ModelProto:
    """`model` is on the CPU. `size` and `keep_ratio` are those of `fitted_shape`."""
    prepare, image = _Prepare(model, size, keep_ratio), torch.zeros(size[1] + 7, size[0] + 9, 3, dtype=torch.uint8)
    first = _trace(prepare, {INPUT: image}, [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}], _JOINTS)
    images, *sizes = prepare(image)
    axes = None
    if keep_ratio:
        images = torch.zeros(1, 3, *model.padded_size(400, 600))  # so large that no map is one cell: that would stick
        axes = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    inputs = dict(zip(_JOINTS, (images.contiguous(), *sizes), strict=True))
    second = _trace(_Detect(model), inputs, [axes, None, None], OUTPUTS)
    first = onnx.compose.add_prefix(first, "prepare_", rename_inputs=False)
    joints = [(f"prepare_{name}", name) for name in _JOINTS]
    joined = onnx.compose.merge_models(first, second, joints, name="detector", producer_name="multiscaledet")
    for axis, name in zip(joined.graph.input[0].type.tensor_type.shape.dim, ("height", "width"), strict=False):
        axis.dim_param = name
    for output in joined.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    del joined.graph.value_info[:]  # the two parts name their symbols alike
    onnx.helper.set_model_props(joined, metadata)
    return joined
