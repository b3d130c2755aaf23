"""ResNet-101 with the 12-anchor, 256-channel RPN."""

from ...common.faster_rcnn import model, use_improved_rpn
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

use_improved_rpn(model)
train.output_dir = "output/improved_faster_rcnn/table5/improve1"
