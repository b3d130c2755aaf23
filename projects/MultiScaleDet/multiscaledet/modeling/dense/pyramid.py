"""The feature pyramid, P3 to P7."""

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.convolution import convolve
from ..layers import Conv
from ..trunk import Trunk
from .msem import SEM


class FeaturePyramid(Backbone):
    """FPN's top-down sum and smoothing, then `extra_levels` strided convolutions.

    These start from the top level, or with `extra_from_trunk` from the trunk's last map. `extra_relu` goes between.
    With `msem`, each level gets an SEM: the trunk's before they are summed, where an MSEM neck would come after.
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

    def _merge(self, level: int, x: Tensor, above: Tensor | None) -> Tensor:
        """A trunk's map at the pyramid's width, plus the enlarged level above."""
        if not self.sems:
            return convolve(x, self.lateral[level], shortcut=above)
        x = self.sems[level](self.lateral[level](x))
        return x if above is None else x + above

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        levels: list[Tensor] = []
        above = None
        maps = list(self.trunk(images).values())
        for level, x in reversed(list(enumerate(maps))):
            above = self._merge(level, x, None if above is None else F.interpolate(above, scale_factor=2.0))
            if level < len(self.smooth):
                levels.insert(0, self.smooth[level](above))
        x = maps[-1] if self.extra_from_trunk else levels[-1]
        for index, conv in enumerate(self.extra):
            x = conv(x.relu() if index and self.extra_relu else x)
            levels.append(self.sems[len(levels)](x) if self.sems else x)
        return dict(zip(self.shapes, levels, strict=True))


class FinestLevel(FeaturePyramid):
    """One map, for a single-level detector: the trunk's finest with the coarser ones summed in."""

    def __init__(self, *, trunk: Trunk, channels: int = 256) -> None:
        super().__init__(trunk=trunk, channels=channels, extra_levels=0)
        del self.smooth[1:]  # they would get no gradient, which DDP would wait for
        self.shapes = dict(list(self.shapes.items())[:1])
