"""ResNet-101 with OHEM."""

from ...common.faster_rcnn import model, use_ohem
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

use_ohem(model)
train.output_dir = "output/improved_faster_rcnn/table5/improve3"
