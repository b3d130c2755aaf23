"""A detector as one ONNX graph, from 8-bit pixels to its final detections.

A dynamic graph takes one image of any size. Resizing, normalising and the network are traced separately and then
joined, so that the network sees two plain symbols for its height and width. Otherwise the tracer would carry the
arithmetic of the resizing rule through every layer. A static graph takes a batch of one size, and pads its outputs.
"""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import onnx
import torch
from onnxscript import optimizer
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F

from ..data.preprocessing import fitted_shape
from ..inference.runtimes import INPUT, OUTPUTS, RESIZED
from ..modeling.base import BaseDetector
from ..ops.boxes import clip
from ..ops.nms import EMPTY, Suppression
from .onnx_nms import OPSET, OnnxSuppression
from .operators import STATIC_TRANSLATIONS
from .quiet import quietly

_FOLDING_LIMIT = 2**30  # values in a tensor. The default is too low to fold batch norms into their convolutions.


def _taps(length: int, count: int) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: the two source pixels of each of `count` new ones, and their weights in 2048ths."""
    step = torch.tensor(length, dtype=torch.float64) / torch.tensor(count, dtype=torch.float64)
    positions = ((torch.arange(count).double() + 0.5) * step - 0.5).float()
    before = positions.floor()
    weights = (1 - (positions - before), positions - before)
    last = torch.tensor(length) - 1
    return [((before.long() + i).clamp(min=0).minimum(last), (weights[i] * 2048).round()) for i in range(2)]


def _resize(image: Tensor, rows: int, columns: int) -> Tensor:
    """(H, W, 3) -> (3, rows, columns), rounded as OpenCV rounds. ONNX's `Resize` would change AP by 0.2."""
    across, parts = _taps(image.shape[1], columns), []
    for ys, y_weights in _taps(image.shape[0], rows):
        lines = image.index_select(0, ys)
        left, right = (
            lines.index_select(1, xs).permute(2, 0, 1).float() * (x_weights / 16) for xs, x_weights in across
        )
        parts.append(((left + right).floor() * (y_weights[:, None] / 65536)).floor())
    return ((parts[0] + parts[1] + 2) * 0.25).floor()


class _Resize(nn.Module):
    """(H, W, 3) uint8 -> the same at the model's size, and the (1, 2) height and width that it had."""

    def __init__(self, size: Sequence[int], keep_ratio: bool) -> None:
        super().__init__()
        self.size, self.keep_ratio = size, keep_ratio

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = fitted_shape(image.shape[0], image.shape[1], self.size, self.keep_ratio)
        return _resize(image, rows, columns).permute(1, 2, 0).to(torch.uint8), torch.tensor([image.shape[:2]])


class _Normalise(nn.Module):
    """(H, W, 3) or (B, H, W, 3) uint8 BGR -> the network's padded input, and the (B, 2) sizes before padding."""

    def __init__(self, model: BaseDetector) -> None:
        super().__init__()
        self.padded_size = model.padded_size
        self.mean, self.std = (values.view(3, 1, 1) for values in (model.pixel_mean, model.pixel_std))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        batch = pixels.float() if pixels.dim() == 4 else pixels.float()[None]
        count, rows, columns, _ = batch.shape
        height, width = self.padded_size(rows, columns)
        images = (batch.permute(0, 3, 1, 2).index_select(1, torch.tensor([2, 1, 0])) - self.mean) / self.std
        return F.pad(images, (0, width - columns, 0, height - rows)), torch.tensor([[rows, columns]] * count)


def _traceable_copy(model: BaseDetector) -> BaseDetector:
    model = copy.deepcopy(model)
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, Suppression):
                setattr(module, name, OnnxSuppression(**asdict(value)))
    return model


class _Detect(nn.Module):
    """What `_Normalise` gives, and the image's own size -> its detections in its own pixels, without padding."""

    def __init__(self, model: BaseDetector) -> None:
        super().__init__()
        self.model = _traceable_copy(model)

    def forward(self, images: Tensor, sizes: Tensor, original_sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes, scores, classes = self.model.candidates(images, sizes).suppress(self.model.nms)
        boxes = clip(boxes * (original_sizes / sizes).flip(1).repeat(1, 2), original_sizes)
        kept = (scores[0] != EMPTY).nonzero()[:, 0]
        return boxes[0, kept], scores[0, kept], classes[0, kept]


def _sizes_within_padding(pixels: Tensor, color: Tensor) -> Tensor:
    """(B, 2): each image's height and width, without the last rows and columns that hold nothing but `color`.

    DETR needs them, as it masks the padding and gives boxes as fractions of the image.
    """
    count, height, width, _ = pixels.shape
    differs = (pixels.float().reshape(count, height, width * 3) - color.repeat(width)).abs()
    lines = differs.amax(2), differs.amax(1).reshape(count, width, 3).amax(2)
    ends = [(line.clamp(max=1) * torch.arange(1.0, line.shape[1] + 1)).amax(1, keepdim=True) for line in lines]
    return torch.cat(ends, dim=1).clamp(min=1).long()


class _DetectStatic(nn.Module):
    """(B, H, W, 3) uint8 BGR -> `top_k` slots an image. A spare slot has a box of zeros, and -1 as score and class."""

    def __init__(self, model: BaseDetector, padding_color: Sequence[int]) -> None:
        super().__init__()
        self.normalise, self.model = _Normalise(model), _traceable_copy(model)
        self.padding = torch.tensor(padding_color, dtype=torch.float32)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        images, _ = self.normalise(pixels)
        sizes = _sizes_within_padding(pixels, self.padding)
        boxes, scores, classes = self.model.candidates(images, sizes).suppress(self.model.nms)
        spare = scores < 0
        return boxes.masked_fill(spare[..., None], 0), scores, classes.masked_fill(spare, -1)


@quietly()
@torch.no_grad()
def trace(module: nn.Module, inputs: dict[str, Tensor], shapes: Any, outputs: Sequence[str]) -> onnx.ModelProto:
    """`shapes` is `torch.export`'s `dynamic_shapes`, or None for a static graph."""
    program = torch.export.export(module.eval(), tuple(inputs.values()), dynamic_shapes=shapes, strict=False)
    converted = torch.onnx.export(
        program,
        input_names=list(inputs),
        output_names=outputs,
        opset_version=OPSET,
        custom_translation_table=None if shapes else STATIC_TRANSLATIONS,
        optimize=False,
        verbose=False,
    )
    assert converted is not None
    optimizer.optimize_ir(converted.model, input_size_limit=_FOLDING_LIMIT, output_size_limit=_FOLDING_LIMIT)
    ClearMetadataAndDocStringPass()(converted.model)  # removes stack traces, which hold this computer's paths
    converted.model.producer_name = "multiscaledet"
    return converted.model_proto


def static_graph(model: BaseDetector, input_shape: Sequence[int], padding_color: Sequence[int]) -> onnx.ModelProto:
    """`model` is on the CPU, and `input_shape` is batch, height, width, 3."""
    return trace(
        _DetectStatic(model, padding_color), {INPUT: torch.zeros(*input_shape, dtype=torch.uint8)}, None, OUTPUTS
    )


def _join(first: onnx.ModelProto, stage: str, second: onnx.ModelProto) -> onnx.ModelProto:
    """Feed each output of `first` to the input of `second` that has its name. `stage` prefixes the former's names."""
    names = [output.name for output in first.graph.output]
    for tensor in [tensor for tensor in first.graph.initializer if tensor.name in names]:
        # An output may be constant. NNCF fails on a `Cast` of an initializer, so it becomes a node.
        first.graph.node.append(onnx.helper.make_node("Constant", [], [tensor.name], tensor.name, value=tensor))
        first.graph.initializer.remove(tensor)
    first = onnx.compose.add_prefix(first, f"{stage}/", rename_inputs=False)
    joints = [(f"{stage}/{name}", name) for name in names]
    joined = onnx.compose.merge_models(first, second, joints, name="detector", producer_name="multiscaledet")
    del joined.graph.value_info[:]  # the parts give different symbols the same names
    return joined


def dynamic_graph(model: BaseDetector, size: Sequence[int], keep_ratio: bool) -> onnx.ModelProto:
    """`model` is on the CPU. `size` and `keep_ratio` are those of `fitted_shape`."""
    # The tracer takes a side of 1 to be constant, so the examples are large enough that no feature map has one.
    image = torch.zeros(size[1] + 7, size[0] + 9, 3, dtype=torch.uint8)
    resized = torch.zeros(*((401, 603) if keep_ratio else size[::-1]), 3, dtype=torch.uint8)
    images, sizes = _Normalise(model)(resized)
    free = Dim.DYNAMIC if keep_ratio else Dim.STATIC
    stage, pixels = RESIZED.split("/")
    resizing = trace(_Resize(size, keep_ratio), {INPUT: image}, [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}], [pixels, "own"])
    normalising = trace(_Normalise(model), {pixels: resized}, [{0: free, 1: free}], ["images", "sizes"])
    inputs = {"images": images.contiguous(), "sizes": sizes, "own": sizes.clone()}
    detecting = trace(_Detect(model), inputs, [{2: free, 3: free}, None, None], OUTPUTS)
    joined = _join(resizing, stage, _join(normalising, "normalising", detecting))
    for axis, name in zip(joined.graph.input[0].type.tensor_type.shape.dim, ("height", "width"), strict=False):
        axis.dim_param = name
    for output in joined.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    return joined
