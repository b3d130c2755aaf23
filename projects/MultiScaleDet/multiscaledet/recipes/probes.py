"""What is measured before settings are chosen: the hardware's speed, and how many objects DETR already finds."""

import math
import statistics
import time

import torch
from detectron2.utils import comm
from omegaconf import DictConfig

from .. import hardware
from ..data.augmentation import Augmentation
from ..data.loader import TrainingBatches
from ..data.records import Records
from ..modeling.hybrid.detector import HybridDetector
from ..modeling.hybrid.detr import DETR
from ..modeling.trunk import Trunk
from ..ops.boxes import iou
from ..ops.nms import Suppression
from ..weights.initial import PRETRAINED, load_initial_weights

_SAMPLE_IMAGES, _SAMPLE_SIZE = 16, (480, 480)


@torch.no_grad()
def trunk_speed(cfg: DictConfig, name: str) -> float:
    """Pixels a second through that backbone, over all processes."""
    device = hardware.choose_device(cfg.train.device)
    trunk = Trunk(name=name, strides=[32]).eval()
    hardware.place(trunk, device)
    shape = (1, 320, 416, 3) if device.type == "cpu" else (8, 480, 640, 3)
    images, seconds = torch.zeros(shape, device=device).permute(0, 3, 1, 2), []
    with hardware.autocast(device, hardware.choose_dtype(cfg.train.precision, device)):
        for _ in range(4):
            started = time.perf_counter()
            trunk(images)["stride32"].sum().item()  # waits for a GPU
            seconds.append(time.perf_counter() - started)
    return math.prod(shape[:3]) / min(seconds) * comm.get_world_size()


@torch.no_grad()
def detr_recall(cfg: DictConfig, records: Records) -> float:
    """The share of an image's objects that one of DETR's boxes overlaps by IoU 0.5, as the mean over a few images."""
    device = hardware.choose_device(cfg.train.device)
    model = HybridDetector(trunk=DETR, num_classes=1, nms=Suppression(), finest_stride=32).eval()
    load_initial_weights(model, PRETRAINED, [])
    hardware.place(model, device)
    labelled = records.select(records.box_counts.nonzero()[0])
    sample = TrainingBatches(labelled, Augmentation(_SAMPLE_SIZE), min(len(labelled), _SAMPLE_IMAGES), seed=0)
    shares = []
    for item in sample[0, 0.0].inputs:
        with hardware.autocast(device, hardware.choose_dtype(cfg.train.precision, device)):
            found = model.encode(*model.stack_images([item])).query_boxes
        assert found is not None
        if len(boxes := item["instances"].gt_boxes.tensor):
            shares.append(float((iou(boxes[:, None], found.cpu()).amax(1) > 0.5).float().mean()))
    return statistics.fmean(shares or [1.0])
