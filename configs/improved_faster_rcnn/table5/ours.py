"""The improved Faster R-CNN, with every switch on."""

from ...common.faster_rcnn import use_multi_scale
from .improve5 import augmentation, data, model, optimizer, schedule, test, train

use_multi_scale(augmentation, test)
train.output_dir = "output/improved_faster_rcnn/table5/ours"
