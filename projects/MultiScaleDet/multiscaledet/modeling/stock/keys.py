"""The keys that this package adds to a YAML config, and the refusal of keys that a model would not obey."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from detectron2.config import CfgNode, get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog

from ...errors import InputError
from ...ops.nms import Suppression

TRAINED_DETECTOR = "TrainedDetector"  # the meta-architecture of a run's detectron2.yaml

_WITHOUT_REGIONS = ("RetinaNet", "ImprovedRetinaNet", "MFSMNet", "SemanticSegmentor", TRAINED_DETECTOR)


def add_keys(cfg: CfgNode) -> None:
    """Add the keys that `cfg` lacks. With these values, every stock config builds the model that it built before."""
    model = cfg.MODEL
    model.setdefault("TRUNK", CfgNode({"NAME": "resnet50.tv_in1k", "STRIDES": [16]}))
    model.setdefault("NMS", CfgNode({"METHOD": "hard", "SIGMA": 0.5, "MEASURE": "iou"}))
    model.RPN.setdefault("SOFT_NMS", CfgNode({"TEST": False, "TRAIN": False, "THRESH": 0.5}))
    model.ROI_HEADS.setdefault("OHEM", CfgNode({"ENABLED": False, "POOL": 2000}))
    mfsmnet = dict(NUM_CLASSES=80, NUM_CONVS=4, MSEM=True, ASM=True, SCORE_THRESH_TEST=0.05, NMS_THRESH_TEST=0.6)
    model.setdefault("MFSMNET", CfgNode(mfsmnet))
    model.setdefault("CLASS_NAMES", [])
    model.setdefault("PARTS", CfgNode(new_allowed=True))
    cfg.TEST.setdefault("VIEWS", CfgNode(new_allowed=True))
    cfg.DATASETS.setdefault("ROOT", "")


def plain(value: Any) -> Any:
    """A config's value as dicts and lists."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def flatten(node: CfgNode, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. A group with free-form content, such as MODEL.PARTS, is one value."""
    for name, value in node.items():
        if isinstance(value, CfgNode) and not value.is_new_allowed():
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, plain(value)


@cache
def defaults() -> dict[str, Any]:
    cfg = get_cfg()
    add_keys(cfg)
    return dict(flatten(cfg))


def changed(cfg: CfgNode) -> dict[str, Any]:
    """The keys whose values are not the defaults. Keys that other projects added are theirs to check."""
    return {key: value for key, value in flatten(cfg) if value != defaults().get(key, value)}


def _is_under(key: str, groups: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{group}.") for group in groups)


def refuse_changes(cfg: CfgNode, groups: Sequence[str], reason: str, allowed: Sequence[str] = ()) -> None:
    """Refuse any change to the keys in `groups`, other than to the `allowed` ones."""
    for key, value in changed(cfg).items():
        if _is_under(key, groups) and not _is_under(key, allowed):
            raise InputError(f"{key} is {value!r}, but {reason}")


def agreed(cfg: CfgNode, *keys: str) -> Any:
    """The value of a setting that has several names. It is the first one's default if none was changed."""
    given = {key: value for key, value in changed(cfg).items() if key in keys}
    if len(set(given.values())) > 1:
        raise InputError(" and ".join(f"{key} is {value}" for key, value in given.items()) + "; they must agree")
    return next(iter(given.values()), defaults()[keys[0]])


def is_stock_nms(cfg: CfgNode) -> bool:
    return (cfg.MODEL.NMS.METHOD, cfg.MODEL.NMS.MEASURE) == ("hard", "iou")


def final_nms(cfg: CfgNode, iou_threshold: float, min_score: float = Suppression.min_score) -> Suppression:
    nms, limit = cfg.MODEL.NMS, cfg.TEST.DETECTIONS_PER_IMAGE
    top_k = limit if limit >= 0 else 2**31  # to Detectron2, a negative limit is none
    return Suppression(nms.METHOD, iou_threshold, top_k, nms.SIGMA, max(min_score, 0.0), nms.MEASURE)


def check_switches(cfg: CfgNode) -> None:
    """Refuse a switch that is on while the part that would read it is Detectron2's own, which ignores it."""
    if "TRUNK" not in cfg.MODEL:
        raise InputError("this config lacks MultiScaleDet's keys: call multiscaledet.add_config(cfg) first")
    model = cfg.MODEL
    architecture = model.META_ARCHITECTURE
    one_stage = architecture in _WITHOUT_REGIONS
    if one_stage:
        refuse_changes(cfg, ["MODEL.ROI_HEADS.OHEM", "MODEL.RPN.SOFT_NMS"], f"{architecture} has no proposals")
    if model.PROPOSAL_GENERATOR.NAME in ("RPN", "RRPN", "PrecomputedProposals"):
        refuse_changes(cfg, ["MODEL.RPN.SOFT_NMS"], "that needs MODEL.PROPOSAL_GENERATOR.NAME ImprovedRPN")
    if architecture == "RetinaNet":
        refuse_changes(cfg, ["MODEL.NMS"], "that needs MODEL.META_ARCHITECTURE ImprovedRetinaNet")
    if not one_stage and model.ROI_HEADS.NAME in ("Res5ROIHeads", "StandardROIHeads", "CascadeROIHeads", "RROIHeads"):
        ours = "ImprovedCascadeROIHeads" if model.ROI_HEADS.NAME == "CascadeROIHeads" else "ImprovedROIHeads"
        refuse_changes(cfg, ["MODEL.ROI_HEADS.OHEM", "MODEL.NMS"], f"that needs MODEL.ROI_HEADS.NAME {ours}")
    if architecture != TRAINED_DETECTOR:
        refuse_changes(cfg, ["MODEL.PARTS", "TEST.VIEWS"], f"that needs MODEL.META_ARCHITECTURE {TRAINED_DETECTOR}")
    if model.BACKBONE.NAME.startswith(("build_resnet_", "build_retinanet_")):
        refuse_changes(cfg, ["MODEL.TRUNK"], "that needs MODEL.BACKBONE.NAME build_timm_trunk or build_timm_pyramid")


def class_list_name(class_names: Sequence[str]) -> str:
    """A name in MetadataCatalog for these classes. It follows from them, so two models never share one wrongly."""
    return f"multiscaledet_classes_{zlib.crc32(ascii(list(class_names)).encode()):08x}"


def adopt_config(cfg: CfgNode) -> None:
    """What each of our parts does first: check the switches, and let Detectron2's visualizer find the class names."""
    check_switches(cfg)
    for name in cfg.DATASETS.TEST:
        if cfg.MODEL.CLASS_NAMES and name not in DatasetCatalog and not MetadataCatalog.get(name).get("thing_classes"):
            MetadataCatalog.get(name).thing_classes = list(cfg.MODEL.CLASS_NAMES)
