"""Path aggregation over strides 8, 16 and 32: down the pyramid and up again, joining maps by concatenation.

The two YOLOs have the same paths and differ in the blocks on them. `channels` is the width at stride 8.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ..trunk import Trunk
from .layers import Unit

_leaky = partial(Unit, act_layer=nn.LeakyReLU, act_kwargs={"negative_slope": 0.1})
_silu = partial(Unit, act_layer=nn.SiLU)


class SpatialPyramid(nn.Module):
    """A map beside its max pools of 5, 9 and 13, which are one, two and three pools of 5."""

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return torch.cat(maps, dim=1)


class PathAggregation(Backbone):
    """Each of the lists is in the order of use: towards stride 8 and then back, `finish` from stride 8."""

    def __init__(self, trunk: Trunk, widths: Sequence[int], *, top: nn.Module, **paths: Sequence[nn.Module]) -> None:
        super().__init__()
        self.trunk, self.top = trunk, top
        self.pixel_mean, self.pixel_std = trunk.pixel_mean, trunk.pixel_std
        self.shapes = {f"p{3 + i}": ShapeSpec(channels=width, stride=8 << i) for i, width in enumerate(widths)}
        for name, blocks in paths.items():
            self.add_module(name, nn.ModuleList(blocks))

    @property
    def size_divisibility(self) -> int:
        return 32

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self.shapes

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = list(self.trunk(images).values())
        descent = [self.top(maps.pop())]
        for narrow, lateral, merge in zip(self.narrow, self.lateral, self.merge_down, strict=True):
            above = F.interpolate(narrow(descent[-1]), scale_factor=2.0)
            descent.append(merge(torch.cat([above, lateral(maps.pop())], dim=1)))
        ascent = [descent.pop()]
        for shrink, merge in zip(self.shrink, self.merge_up, strict=True):
            ascent.append(merge(torch.cat([shrink(ascent[-1]), descent.pop()], dim=1)))
        return {name: finish(x) for name, finish, x in zip(self.shapes, self.finish, ascent, strict=True)}


def _alternating(inputs: int, width: int, count: int) -> nn.Sequential:
    """1x1 convolutions to `width` and 3x3 ones to twice that, in turn."""
    sides = [inputs] + [width * (1 + index % 2) for index in range(count)]
    return nn.Sequential(*(_leaky(*pair, 1 + 2 * (index % 2)) for index, pair in enumerate(pairwise(sides))))


class V4Neck(PathAggregation):
    def __init__(self, *, trunk: Trunk, channels: int = 128) -> None:
        c3, c4, c5 = (shape.channels for shape in trunk.output_shape().values())
        w3, w4, w5 = channels, 2 * channels, 4 * channels
        super().__init__(
            trunk,
            [2 * w3, 2 * w4, 2 * w5],
            top=nn.Sequential(_alternating(c5, w5, 3), SpatialPyramid(), _alternating(4 * w5, w5, 3)),
            narrow=[_leaky(w5, w4), _leaky(w4, w3)],
            lateral=[_leaky(c4, w4), _leaky(c3, w3)],
            merge_down=[_alternating(2 * w, w, 5) for w in (w4, w3)],
            shrink=[_leaky(w, 2 * w, 3, stride=2) for w in (w3, w4)],
            merge_up=[_alternating(2 * w, w, 5) for w in (w4, w5)],
            finish=[_leaky(w, 2 * w, 3) for w in (w3, w4, w5)],
        )


class PartialBlock(nn.Module):
    """Cross-stage partial: half of the channels go through a 1x1 and a 3x3 convolution, and half go around."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.split = _silu(inputs, outputs)
        self.branch = nn.Sequential(_silu(half, half), _silu(half, half, 3))
        self.join = _silu(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        through, around = self.split(x).chunk(2, dim=1)
        return self.join(torch.cat([self.branch(through), around], dim=1))


class V5Neck(PathAggregation):
    def __init__(self, *, trunk: Trunk, channels: int = 128) -> None:
        c3, c4, c5 = (shape.channels for shape in trunk.output_shape().values())
        w3, w4, w5 = channels, 2 * channels, 4 * channels
        super().__init__(
            trunk,
            [w3, w4, w5],
            top=nn.Sequential(_silu(c5, w4), SpatialPyramid(), _silu(4 * w4, w5), _silu(w5, w4)),
            narrow=[nn.Identity()] * 2,
            lateral=[nn.Identity()] * 2,
            merge_down=[nn.Sequential(PartialBlock(w4 + c4, w4), _silu(w4, w3)), PartialBlock(w3 + c3, w3)],
            shrink=[_silu(w, w, 3, stride=2) for w in (w3, w4)],
            merge_up=[PartialBlock(w, w) for w in (w4, w5)],
            finish=[nn.Identity()] * 3,
        )
