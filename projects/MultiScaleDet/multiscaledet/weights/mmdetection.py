"""MMDetection's one-stage detectors, as its versions 2 and 3 saved them."""

import ast
import logging
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..modeling.base import BaseDetector
from ..modeling.dense.fcos import FCOSHead
from ..modeling.dense.foveabox import FoveaHead
from ..modeling.dense.free_anchor import FreeAnchorHead
from ..modeling.dense.fsaf import FSAFHead
from ..modeling.dense.gfl import GFLHead
from ..modeling.dense.head import ATSSHead
from ..modeling.dense.pyramid import FeaturePyramid
from ..modeling.dense.reppoints import RepPointsHead
from ..modeling.dense.retinanet import RetinaHead
from ..modeling.dense.vfnet import VFNetHead
from .converted import Convention, Converted, class_names, place_resnet

logger = logging.getLogger(__name__)

_PYTORCH = Convention((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), rgb=True, stride_first=False)
_FCOS = Convention((102.9801, 115.9465, 122.7717), (1.0, 1.0, 1.0), rgb=False, stride_first=True)


class _Head(NamedTuple):
    type: str
    layers: Mapping[str, str]  # our name for each of their layers outside the towers
    settings: Mapping[str, Any]  # values that the weights depend on, though their shapes do not
    convention: Convention = _PYTORCH  # of the reference config


_RETINA_LAYERS = {"retina_cls": "classify", "retina_reg": "locate"}
_RETINA_ANCHORS = {"octave_base_scale": 4, "scales_per_octave": 3, "ratios": [0.5, 1, 2], "center_offset": 0}
_SQUARE_ANCHORS = {"octave_base_scale": 8, "center_offset": 0}
_SMALL_DELTAS = {"target_stds": [0.1, 0.1, 0.2, 0.2]}
_HEADS: dict[type, _Head] = {
    ATSSHead: _Head(
        "ATSSHead",
        {"atss_cls": "classify", "atss_reg": "locate", "atss_centerness": "centerness"},
        _SQUARE_ANCHORS | _SMALL_DELTAS,
    ),
    FCOSHead: _Head(
        "FCOSHead",
        {"(conv|fcos)_cls": "classify", "(conv|fcos)_reg": "locate", "(conv|fcos)_centerness": "centerness"},
        {"norm_on_bbox": False, "centerness_on_reg": False},
        _FCOS,
    ),
    FoveaHead: _Head(
        "FoveaHead",
        {"(conv|fovea)_cls": "classify", "(conv|fovea)_reg": "locate"},
        {"base_edge_list": [16, 32, 64, 128, 256], "with_deform": False},
    ),
    FreeAnchorHead: _Head("FreeAnchorRetinaHead", _RETINA_LAYERS, _RETINA_ANCHORS | _SMALL_DELTAS),
    FSAFHead: _Head("FSAFHead", _RETINA_LAYERS, {"octave_base_scale": 1, "normalizer": 4}),
    GFLHead: _Head("GFLHead", {"gfl_cls": "classify", "gfl_reg": "locate"}, {"center_offset": 0}),
    RepPointsHead: _Head(
        "RepPointsHead",
        {
            "reppoints_cls_conv": "before_classify",
            "reppoints_cls_out": "classify",
            "reppoints_pts_init_conv": "before_locate.conv",
            "reppoints_pts_init_out": "locate",
            "reppoints_pts_refine_conv": "before_refine",
            "reppoints_pts_refine_out": "refine",
            "moment_transfer": "log_spread",
        },
        {"transform_method": "moment", "use_grid_points": False, "center_init": True},
    ),
    RetinaHead: _Head("RetinaHead", _RETINA_LAYERS, _RETINA_ANCHORS | {"target_stds": [1, 1, 1, 1]}),
    VFNetHead: _Head(
        "VFNetHead",
        {
            "vfnet_cls_dconv": "before_classify",
            "vfnet_cls": "classify",
            "vfnet_reg_conv": "before_locate",
            "vfnet_reg": "locate",
            "vfnet_reg_refine_dconv": "before_refine",
            "vfnet_reg_refine": "refine",
            "scales_refine": "refine_scales",
        },
        {"use_atss": True, "center_offset": 0},
    ),
}
_TOWERS = {"cls_convs": "class_tower", "reg_convs": "box_tower", "scales": "scales"}


def is_mmdetection(content: dict[str, Any]) -> bool:
    return "backbone.conv1.weight" in content.get("state_dict", content)


def _setting(config: str, name: str, default: Any) -> Any:
    """The last literal given for `name`. The config is Python source, so it is searched, never run."""
    values = re.findall(rf"""\b(?:{name})\s*=\s*(\[[-\d.,\s]*\]|True|False|[\d.]+|'[^']*'|"[^"]*")""", config)
    return ast.literal_eval(values[-1]) if values else default


def _under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def _pyramid(neck: dict[str, Tensor]) -> dict[str, Tensor]:
    laterals = len({key.split(".")[1] for key in _under("lateral_", neck)})
    state = {}
    for key, tensor in neck.items():
        if not (match := re.fullmatch(r"(lateral|fpn)_convs\.(\d+)\.conv\.(\w+)", key)):
            raise InputError(f"its neck is not a plain FPN (it has neck.{key})")
        group, index = "lateral" if match[1] == "lateral" else "smooth", int(match[2])
        if index >= laterals:
            group, index = "extra", index - laterals
        state[f"backbone.{group}.{index}.{match[3]}"] = tensor
    return state


def _head(theirs: dict[str, Tensor], kind: type) -> dict[str, Tensor]:
    layers, state = {**_TOWERS, **_HEADS[kind].layers}, {}
    theirs.pop("integral.project", None)  # GFL's bin numbers
    for key, tensor in theirs.items():
        layer, dot, rest = key.partition(".")
        if not (ours := [name for pattern, name in layers.items() if re.fullmatch(pattern, layer)]):
            raise InputError(f"its head is not the reference {_HEADS[kind].type} (it has bbox_head.{key})")
        state[ours[0] + dot + rest.replace("gn.", "norm.")] = tensor
    for name in ("scales", "refine_scales"):
        if levels := len(_under(f"{name}.", state)):
            state[name] = torch.stack([state.pop(f"{name}.{level}.scale") for level in range(levels)])
    for key in ("weight", "bias"):
        if kind is ATSSHead:
            state[f"locate.{key}"] = torch.cat([state[f"locate.{key}"], state.pop(f"centerness.{key}")])
        elif kind is FSAFHead:  # from top, bottom, left, right
            state[f"locate.{key}"] = state[f"locate.{key}"][[2, 0, 3, 1]]
    return {f"head.{key}": tensor for key, tensor in state.items()}


def convert(content: dict[str, Any], model: BaseDetector) -> Converted:
    """Any model on that ResNet gets the backbone, a dense one also the pyramid, and the same detector the head."""
    weights, meta = content.get("state_dict", content), content.get("meta") or {}
    config = meta.get("cfg") or meta.get("config") or ""
    dense: Any = model
    head = _HEADS.get(type(getattr(model, "head", None)))
    usual = head.convention if head and not config else _PYTORCH
    convention = Convention(
        _setting(config, "mean", usual.mean),
        _setting(config, "std", usual.std),
        _setting(config, "bgr_to_rgb|to_rgb", usual.rgb and not config),
        _setting(config, "style", "caffe" if usual.stride_first else "pytorch") == "caffe",
    )
    origin = "its config says" if config else "it holds no config, so as in the reference config"
    logger.info("An MMDetection checkpoint; %s: %s.", origin, convention)
    state = place_resnet(_under("backbone.", weights), convention, model)
    if not (head and isinstance(model.backbone, FeaturePyramid) and _under("bbox_head.", weights)):
        return Converted(state, [])
    state |= _pyramid(_under("neck.", weights))
    if config and re.findall(r"""type\s*=\s*['"](\w+Head)['"]""", config)[-1:] != [head.type]:
        return Converted(state, [])

    for name, value in {**head.settings, "relu_before_extra_convs": model.backbone.extra_relu}.items():
        if (stated := _setting(config, name, value)) != value:
            raise InputError(f"it was trained with {name}={stated}, and this model has {value}")
    if "LegacyAnchorGenerator" in config:
        raise InputError("it was trained with MMDetection 1's anchors")
    state |= _head(_under("bbox_head.", weights), type(dense.head))
    stated_names = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or ()
    return Converted(state, class_names(len(state["head.classify.bias"]) // dense.anchors_per_cell, stated_names))
