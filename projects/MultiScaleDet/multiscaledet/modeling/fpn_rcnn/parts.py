"""Stable names for these parts; see `modeling/parts.py`."""

from collections.abc import Callable
from typing import Any

from .detector import PyramidRCNN
from .heads import CascadeHeads, MaskHeads
from .pyramid import PyramidProposals, RegionPyramid

PARTS: dict[str, Callable[..., Any]] = {
    "cascade_heads": CascadeHeads,
    "mask_heads": MaskHeads,
    "pyramid_proposals": PyramidProposals,
    "pyramid_rcnn": PyramidRCNN,
    "region_pyramid": RegionPyramid,
}
