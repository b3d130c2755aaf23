"""Any timm model as a Detectron2 backbone."""

import difflib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import timm
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from timm.models import FeatureListNet
from timm.models.resnet import Bottleneck
from torch import Tensor, nn

from ..errors import InputError
from ..ops.watching import is_hooked
from .layers import run_layers

STRIDE_FIRST = "stride_first"  # a key that only the state of a Caffe-style ResNet has


def require_timm_name(name: str) -> None:
    # This also keeps out "hf-hub:" names, with which a checkpoint could start a download.
    if not timm.is_model(name):
        near = difflib.get_close_matches(name.partition(".")[0], timm.list_models(), n=1)
        raise InputError(f"trunk {name!r} is not a timm model" + (f"; did you mean {near[0]}?" if near else ""))


@cache
def trunk_stages(name: str) -> dict[int, dict[str, Any]]:
    """timm's description of the last feature map at each stride."""
    require_timm_name(name)
    try:
        with torch.device("meta"):
            model: Any = timm.create_model(name, features_only=True)
    except RuntimeError as error:
        raise InputError(f"trunk {name!r} cannot be used: {error}") from error
    if model.pretrained_cfg.get("fixed_input_size"):
        raise InputError(f"trunk {name!r} takes one image size only; choose a convolutional one")
    return {stage["reduction"]: {**stage, "index": index} for index, stage in enumerate(model.feature_info.info)}


def trunk_channels(name: str, stride: int = 16) -> int:
    stages = trunk_stages(name)
    if stride not in stages:
        raise InputError(f"trunk {name!r} has no feature map at stride {stride}, only at {sorted(stages)}")
    return stages[stride]["num_chs"]


class TimmPart(nn.Module):
    """Layers cut from a timm model and kept in `body`. Their batch norms always use the stored statistics."""

    name: str
    body: Any

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer(STRIDE_FIRST, None)
        self.register_load_state_dict_pre_hook(_follow_state)

    def place_strides(self, first: bool) -> None:
        """Caffe's bottlenecks stride in their first convolution, timm's in the second. The weights look the same."""
        if first == (self.stride_first is not None):
            return
        for block in self.modules():
            if isinstance(block, Bottleneck):
                block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
        self.register_buffer(STRIDE_FIRST, next(self.parameters()).new_ones(()) if first else None)

    def cut(self, **options: Any) -> nn.Module:
        """Make `body`, passing `options` to `timm.create_model`."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self


def _follow_state(part: TimmPart, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    part.place_strides(prefix + STRIDE_FIRST in state)


def timm_parts(model: nn.Module) -> dict[str, TimmPart]:
    """By the prefix of their keys."""
    return {f"{name}.": part for name, part in model.named_modules() if isinstance(part, TimmPart)}


def adopt_stride_placement(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Stride as the model that `state` came from did. Loading does so too; this lets the keys be compared first."""
    for prefix, part in timm_parts(model).items():
        _follow_state(part, state, prefix)


class Trunk(TimmPart, Backbone):
    """Gives the maps "stride8", "stride16" and so on. Layers up to `frozen_stride` are not trained."""

    def __init__(self, *, name: str, strides: Sequence[int], frozen_stride: int = 4) -> None:
        super().__init__()
        self.name = name
        self.shapes = {f"stride{s}": ShapeSpec(channels=trunk_channels(name, s), stride=s) for s in strides}
        self.body = self.cut()
        # RGB, 0..255
        self.pixel_mean = [255 * value for value in self.body.pretrained_cfg["mean"]]
        self.pixel_std = [255 * value for value in self.body.pretrained_cfg["std"]]
        frozen = self._parameters_through(frozen_stride)
        # Some bodies keep the stages after the last map. They get no gradient, which DDP would wait for.
        if max(strides) < max(trunk_stages(name)) and (used := self._parameters_through(max(strides))):
            frozen |= set(self.body.parameters()) - used
        for parameter in frozen:
            parameter.requires_grad_(False)
        self.train()

    def cut(self, **options: Any) -> nn.Module:
        indices = [trunk_stages(self.name)[shape.stride]["index"] for shape in self.shapes.values()]
        return timm.create_model(self.name, features_only=True, out_indices=indices, **options)

    def _parameters_through(self, stride: int) -> set[nn.Parameter]:
        """Those of the layers up to the map at `stride`; none if there is no such map."""
        last = trunk_stages(self.name).get(stride, {}).get("module")
        earlier: set[nn.Parameter] = set()
        for name, module in self.body.named_modules():
            if last and name.replace(".", "_") == last.replace(".", "_"):  # timm flattens some names
                return earlier.union(module.parameters())
            earlier.update(module.parameters(recurse=False))
        return set()

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self.shapes

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        if type(self.body) is not FeatureListNet or self.body.concat or is_hooked(self.body):
            return dict(zip(self.shapes, self.body(x), strict=True))
        maps, stage = [], []
        for name, layer in self.body.items():
            stage.append(layer)
            if name in self.body.return_layers:
                x = run_layers(stage, x)
                maps.append(x)
                stage = []
        return dict(zip(self.shapes, maps, strict=True))
