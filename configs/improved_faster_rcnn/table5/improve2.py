"""ResNet-101 with DIoU regression."""

from ...common.faster_rcnn import model, use_diou
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

use_diou(model)
train.output_dir = "output/improved_faster_rcnn/table5/improve2"
