"""What Detectron2's main branch has and its 0.6 release lacks, as far as the parts here meet it."""

from detectron2.modeling import Backbone
from torch import nn


def scores_with_sigmoid(box_predictor: nn.Module) -> bool:
    """MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE"""
    return getattr(box_predictor, "use_sigmoid_ce", False)


def pads_to_square(backbone: Backbone) -> bool:
    return getattr(backbone, "padding_constraints", {}).get("square_size", 0) > 0
