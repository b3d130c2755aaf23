"""`add_config`: the one call that puts this package's parts at a YAML config's disposal."""

from detectron2.config import CfgNode

from ..modeling.stock import backbones, meta_arch, roi_heads, rpn  # noqa: F401 (importing them registers the parts)
from ..modeling.stock.keys import add_keys
from . import trained  # noqa: F401


def add_config(cfg: CfgNode) -> None:
    """Register the papers' parts, and add their keys to a config. No key that Detectron2 has is changed.

    Example:
        cfg = detectron2.config.get_cfg()
        multiscaledet.add_config(cfg)
        cfg.merge_from_file(model_zoo.get_config_file("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"))
        cfg.merge_from_list(["MODEL.ROI_HEADS.NAME", "ImprovedROIHeads", "MODEL.NMS.METHOD", "linear"])
    """
    add_keys(cfg)
