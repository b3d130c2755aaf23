"""The feature pyramid (FPN), with MSEM before its top-down sum."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.convolution import convolve
from ..layers import Conv
from ..trunk import Trunk
from .msem import MSEM, SEM


def top_down(
    maps: Sequence[Tensor], laterals: Iterable[nn.Module], sems: Iterable[nn.Module] = (), *, average: bool = False
) -> list[Tensor]:
    """FPN's top-down path: each feature map passes its lateral layer and its SEM, and the level above is added.

    The arguments and the result run from the finest level to the coarsest. `average` halves each sum.
    """
    enhancers = list(sems)
    sums: list[Tensor] = []
    for level, (x, lateral) in reversed(list(enumerate(zip(maps, laterals, strict=True)))):
        above = F.interpolate(sums[0], scale_factor=2.0) if sums else None
        if not enhancers and isinstance(lateral, nn.Conv2d) and getattr(lateral, "norm", None) is None:
            x = convolve(x, lateral, shortcut=above, spend_shortcut=True)  # the sum is part of the convolution
        else:
            x = enhancers[level](lateral(x)) if enhancers else lateral(x)
            x = x if above is None else x + above
        sums.insert(0, x / 2 if average and sums else x)
    return sums


class FeaturePyramid(Backbone):
    """FPN on a timm backbone (`trunk`), followed by `extra_levels` strided convolutions.

    The extra levels start from the pyramid's top level, or with `extra_from_trunk` from the backbone's last feature
    map. `extra_relu` puts a ReLU between them. With `msem`, every level gets an SEM, and the backbone's levels get
    theirs before they are summed and smoothed (MFSMNet's Equations 2 and 3).
    """

    def __init__(
        self,
        *,
        trunk: Trunk,
        channels: int = 256,
        extra_levels: int = 2,
        extra_from_trunk: bool = False,
        extra_relu: bool = False,
        msem: bool = False,
    ) -> None:
        super().__init__()
        self.extra_from_trunk, self.extra_relu = extra_from_trunk, extra_relu
        self.trunk = trunk
        self.pixel_mean, self.pixel_std = trunk.pixel_mean, trunk.pixel_std
        shapes = list(trunk.output_shape().values())
        self.top_stride = shapes[-1].stride
        strides = [shape.stride for shape in shapes] + [self.top_stride * 2 ** (i + 1) for i in range(extra_levels)]
        self.shapes = {f"p{s.bit_length() - 1}": ShapeSpec(channels=channels, stride=s) for s in strides}
        self.lateral = nn.ModuleList(Conv(shape.channels, channels, 1) for shape in shapes)
        self.smooth = nn.ModuleList(Conv(channels, channels, 3) for _ in shapes)
        widths = [shapes[-1].channels if extra_from_trunk and i == 0 else channels for i in range(extra_levels)]
        self.extra = nn.ModuleList(Conv(width, channels, 3, stride=2) for width in widths)
        for layer in self.modules():
            if isinstance(layer, Conv):
                nn.init.xavier_uniform_(layer.weight)
                layer.bias = nn.Parameter(torch.zeros(channels))
        self.sems = nn.ModuleList(SEM(channels) for _ in strides if msem)

    @property
    def size_divisibility(self) -> int:
        return self.top_stride

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self.shapes

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = list(self.trunk(images).values())
        sums = top_down(maps, self.lateral, self.sems)
        levels = [smooth(x) for smooth, x in zip(self.smooth, sums, strict=False)]  # FinestLevel smooths only one
        x = maps[-1] if self.extra_from_trunk else levels[-1]
        for index, conv in enumerate(self.extra):
            x = conv(x.relu() if index and self.extra_relu else x)
            levels.append(self.sems[len(levels)](x) if self.sems else x)
        return dict(zip(self.shapes, levels, strict=True))


class FinestLevel(FeaturePyramid):
    """The pyramid's finest level alone, for a detector that works on one feature map."""

    def __init__(self, *, trunk: Trunk, channels: int = 256) -> None:
        super().__init__(trunk=trunk, channels=channels, extra_levels=0)
        del self.smooth[1:]  # they would get no gradient, which DDP would wait for
        self.shapes = dict(list(self.shapes.items())[:1])


def adopt_msem_placement(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Move `model`'s SEMs after the pyramid if that is where the weights in `state` were trained to be."""
    pyramid = getattr(model, "backbone", None)
    if not (isinstance(pyramid, FeaturePyramid) and pyramid.sems and getattr(model, "neck", None) is None):
        return
    stored = state.get("neck.levels.0.fuse.weight")
    if (
        stored is not None
        and len(stored) == pyramid.lateral[0].out_channels
        and "backbone.sems.0.fuse.weight" not in state
    ):
        model.neck = neck = MSEM(levels=0)
        neck.levels, pyramid.sems = pyramid.sems, nn.ModuleList()
