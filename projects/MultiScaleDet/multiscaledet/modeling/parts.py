"""Stable names for the parts of a model.

A checkpoint describes its model with these names. Loading one can therefore call nothing else, and it still works
after a class has moved to another module.
"""

from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ..errors import InputError
from ..ops.nms import Suppression
from .dense.assigners import ASM, ATSS
from .dense.detector import DenseDetector
from .dense.fcos import EdgeRanges, FCOSHead
from .dense.foveabox import Fovea, FoveaHead
from .dense.free_anchor import AnchorBags, FreeAnchorHead
from .dense.fsaf import CenterRegion, FSAFHead
from .dense.gfl import GFLHead
from .dense.head import ATSSHead
from .dense.labels import MaxIoU
from .dense.msem import MSEM
from .dense.pyramid import FeaturePyramid, FinestLevel
from .dense.reppoints import RepPointsHead
from .dense.retinanet import RetinaHead
from .dense.vfnet import VFNetHead
from .fpn_rcnn.parts import PARTS as FPN_RCNN_PARTS
from .hybrid.detector import HybridDetector
from .rcnn.detector import FasterRCNN
from .rcnn.region_features import TwoLayers
from .rcnn.roi_heads import RegionHeads
from .rcnn.rpn import ProposalNetwork
from .trunk import Trunk, trunk_channels
from .yolo.parts import PARTS as YOLO_PARTS

# Names and their arguments are part of the checkpoint format: add to them, and migrate before changing one.
_PARTS: dict[str, Callable[..., Any]] = {
    "anchor_bags": AnchorBags,
    "asm": ASM,
    "atss": ATSS,
    "atss_head": ATSSHead,
    "center_region": CenterRegion,
    "dense_detector": DenseDetector,
    "edge_ranges": EdgeRanges,
    "faster_rcnn": FasterRCNN,
    "fcos_head": FCOSHead,
    "feature_pyramid": FeaturePyramid,
    "finest_level": FinestLevel,
    "fovea": Fovea,
    "fovea_head": FoveaHead,
    "free_anchor_head": FreeAnchorHead,
    "fsaf_head": FSAFHead,
    "gfl_head": GFLHead,
    "hybrid_detector": HybridDetector,
    "max_iou": MaxIoU,
    "msem": MSEM,
    "proposal_network": ProposalNetwork,
    "region_heads": RegionHeads,
    "reppoints_head": RepPointsHead,
    "retina_head": RetinaHead,
    "suppression": Suppression,
    "trunk": Trunk,
    "trunk_channels": trunk_channels,
    "two_layers": TwoLayers,
    "vfnet_head": VFNetHead,
    **FPN_RCNN_PARTS,
    **YOLO_PARTS,
}


def register_part(name: str, part: Callable[..., Any]) -> None:
    """Let configs and checkpoints use a class or function of your own. Call it before training and before loading.

    Example:
        register_part("channel_gate", ChannelGate)
    """
    if _path(_PARTS.get(name, part)) != _path(part):
        raise InputError(f"the part name {name!r} is taken by {_path(_PARTS[name])}")
    _PARTS[name] = part


def _path(target: Any) -> str:
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"


def describe(model: DictConfig) -> dict[str, Any]:
    """A LazyConfig as plain data, with each call's target replaced by {"part": its name}."""
    names = {_path(part): name for name, part in _PARTS.items()}

    def convert(node: Any) -> Any:
        if isinstance(node, list | tuple):
            return [convert(item) for item in node]
        if not isinstance(node, dict):
            return node
        plain = {key: convert(value) for key, value in node.items() if key != "_target_"}
        if "_target_" not in node:
            return plain
        if (path := _path(node["_target_"])) not in names:
            raise InputError(f"the model uses {path}, which needs a name: call multiscaledet.register_part(name, part)")
        return {"part": names[path], **plain}

    return convert(OmegaConf.to_container(model, resolve=True))


def build(description: Any) -> Any:
    """Build the model or part that `describe` described."""
    if isinstance(description, list):
        return [build(item) for item in description]
    if not isinstance(description, dict):
        return description
    arguments = {key: build(value) for key, value in description.items() if key != "part"}
    if "part" not in description:
        return arguments
    name = str(description["part"])
    if name not in _PARTS:
        raise InputError(
            f"unknown model part {name!r}; if it is your own, call multiscaledet.register_part first, "
            "or give the command --import my_parts.py"
        )
    try:
        return _PARTS[name](**arguments)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, ArithmeticError) as error:
        raise InputError(f"the model part {name!r} cannot be built from its settings: {error}") from error
