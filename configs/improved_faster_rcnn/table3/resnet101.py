"""Plain Faster R-CNN on ResNet-101."""

from ...common.faster_rcnn import model
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

train.output_dir = "output/improved_faster_rcnn/table3/resnet101"
