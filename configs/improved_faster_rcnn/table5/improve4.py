"""ResNet-101 with Soft-NMS."""

from ...common.faster_rcnn import model, use_soft_nms
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

use_soft_nms(model)
train.output_dir = "output/improved_faster_rcnn/table5/improve4"
