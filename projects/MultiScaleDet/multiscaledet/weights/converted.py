"""What converting MMDetection's and Detectron2's weights has in common: the ResNet and the class names."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.data.datasets.pascal_voc import CLASS_NAMES as VOC_NAMES
from torch import Tensor, nn

from ..modeling.rcnn.region_features import Res5
from ..modeling.trunk import STRIDE_FIRST, timm_parts

COCO_IDS = {category["name"]: category["id"] for category in COCO_CATEGORIES if category["isthing"]}


class Converted(NamedTuple):
    weights: dict[str, Tensor]  # under our keys where the model has a place for them
    class_names: list[str]


class Convention(NamedTuple):
    """What a ResNet was trained with, which its weights do not show."""

    mean: Sequence[float]  # in 0..255, in the order of its own channels
    std: Sequence[float]
    rgb: bool
    stride_first: bool

    def __str__(self) -> str:
        return (
            f"{'RGB' if self.rgb else 'BGR'} input, mean {list(self.mean)}, std {list(self.std)}, "
            f"{'Caffe' if self.stride_first else 'PyTorch'}-style strides"
        )


def place_resnet(resnet: dict[str, Tensor], convention: Convention, model: nn.Module) -> dict[str, Tensor]:
    """Turn a ResNet with torchvision's keys into the state of `model`'s RGB backbone and of its res5 head."""
    order = [0, 1, 2] if convention.rgb else [2, 1, 0]
    resnet = {**resnet, "conv1.weight": resnet["conv1.weight"][:, order]}
    for norm in [key.removesuffix("running_var") for key in resnet if key.endswith("running_var")]:
        resnet.setdefault(f"{norm}num_batches_tracked", torch.tensor(0))
    state = {"pixel_mean": torch.tensor(convention.mean)[order], "pixel_std": torch.tensor(convention.std)[order]}
    for prefix, part in timm_parts(model).items():
        for key, tensor in resnet.items():
            stage, _, rest = key.partition(".")
            if isinstance(part, Res5):
                if stage == "layer4":
                    state[f"{prefix}body.{rest}"] = tensor
            elif stage != "layer4" or hasattr(part.body, stage):
                state[f"{prefix}body.{key}"] = tensor
        if convention.stride_first:
            state[prefix + STRIDE_FIRST] = torch.ones(())
    return state


def class_names(count: int, stated: Sequence[str] = ()) -> list[str]:
    """The file's own names; without them, COCO's for 80 classes, VOC's for 20, or else numbers."""
    spaced = [name.replace("_", " ") for name in stated]  # early MMDetection wrote traffic_light
    if len(stated) == count and spaced != list(COCO_IDS):
        return list(stated)
    return next((list(names) for names in (COCO_IDS, VOC_NAMES) if len(names) == count), list(map(str, range(count))))
