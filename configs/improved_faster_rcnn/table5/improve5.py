"""ResNet-101 with the improved RPN, DIoU, OHEM and Soft-NMS."""

from ...common.faster_rcnn import model, use_diou, use_improved_rpn, use_ohem, use_soft_nms
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

use_improved_rpn(model)
use_diou(model)
use_ohem(model)
use_soft_nms(model)
train.output_dir = "output/improved_faster_rcnn/table5/improve5"
