"""A small model of every detector family."""

from multiscaledet import load_config
from tests.helpers import TINY, TINY_TRUNK, model_of

_TRUNK = f"trunk={TINY_TRUNK}"
_DENSE = [_TRUNK, "model.backbone.channels=16", "model.head.depth=1"]
_TABLE4 = "improved_faster_rcnn/table4"
EVERY_FAMILY = {
    **TINY,
    "plain_rcnn": ("improved_faster_rcnn/table3/resnet50.py", ["model.proposal_generator.test_nms.top_k=4"]),
    "detr": ("custom.py", ["model.channels=16"]),
    **{
        name: (f"mfsmnet/table3/{name}.py", _DENSE)
        for name in ("atss", "fcos", "foveabox", "free_anchor", "fsaf", "gfl", "reppoints", "retinanet", "vfnet")
    },
    "yolov5": ("mfsmnet/table3/yolov5s.py", []),
    "yolov4": (f"{_TABLE4}/yolov4.py", []),
}
# These are made of Detectron2's own parts, which read values back many times in a step.
_FEW_REGIONS = [_TRUNK, "model.backbone.channels=8", "model.roi_heads.width=16", "model.roi_heads.regions_per_image=8"]
PYRAMID_RCNNS = {name: (f"{_TABLE4}/{name}.py", _FEW_REGIONS) for name in ("mask_rcnn", "cascade_rcnn")}


def small_model(family):
    config, overrides = (EVERY_FAMILY | PYRAMID_RCNNS)[family]
    return model_of(load_config(config, [*overrides, "model.num_classes=3"]))
