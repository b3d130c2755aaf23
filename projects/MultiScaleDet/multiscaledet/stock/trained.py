"""The meta-architecture of a run's detectron2.yaml, which builds any of this package's detectors."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, detector_postprocess

from ..errors import InputError
from ..inference.views import Views
from ..modeling.base import BaseDetector
from ..modeling.stock.keys import adopt_config, changed, plain, refuse_changes
from ..modeling.stock.meta_arch import CLASS_COUNTS, DEMO_THRESHOLDS, obey_threshold, require_timm_input
from ..weights.checkpoint import build_model

_OBEYED = [
    *(f"MODEL.{key}" for key in ("META_ARCHITECTURE", "WEIGHTS", "DEVICE", "PARTS", "CLASS_NAMES")),
    "MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH",  # the demo sets it for every model
    *DEMO_THRESHOLDS,
    *CLASS_COUNTS,
]


@META_ARCH_REGISTRY.register()
def TrainedDetector(cfg: CfgNode) -> BaseDetector:
    """The detector that MODEL.PARTS describes, as its checkpoint does. With TEST.VIEWS it resizes images itself.

    Example:
        cfg.merge_from_file("output/pets/detectron2.yaml")
        predictor = DefaultPredictor(cfg)
    """
    adopt_config(cfg)
    refuse_changes(cfg, ["MODEL"], "MODEL.PARTS describes this model; change the setting there", _OBEYED)
    require_timm_input(cfg)
    model = build_model(plain(cfg.MODEL.PARTS))
    for key, count in changed(cfg).items():
        if key in CLASS_COUNTS and count != model.num_classes:
            raise InputError(f"{key} is {count}, but MODEL.PARTS describes a model with {model.num_classes} classes")
    limit = cfg.TEST.DETECTIONS_PER_IMAGE
    if limit < 1:
        raise InputError(f"TEST.DETECTIONS_PER_IMAGE is {limit}; it must be 1 or more")
    model.nms = replace(model.nms, top_k=limit)
    threshold = max(cfg.MODEL.RETINANET.SCORE_THRESH_TEST, cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)
    if threshold >= 0:
        obey_threshold(model, threshold)
    if cfg.TEST.VIEWS:
        # Not a module around the model, which would rename every tensor.
        model.forward = partial(_forward_in_views, model, Views(**plain(cfg.TEST.VIEWS)), threshold)  # type: ignore[method-assign]
    return model


def _forward_in_views(model: BaseDetector, views: Views, threshold: float, inputs: Sequence[dict[str, Any]]) -> Any:
    one_view = copy.copy(model)  # it shares the layers
    del one_view.forward
    if model.training:
        return type(model).forward(model, inputs)
    images = [
        np.ascontiguousarray(item["image"].byte().permute(1, 2, 0).numpy(force=True)[..., ::-1]) for item in inputs
    ]
    outputs = []
    for item, found in zip(inputs, views.detect(one_view, images), strict=True):
        height, width = item.get("height", found.image_size[0]), item.get("width", found.image_size[1])
        outputs.append({"instances": detector_postprocess(found[found.scores >= threshold], height, width)})
    return outputs
