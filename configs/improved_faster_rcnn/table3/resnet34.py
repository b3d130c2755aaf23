"""Plain Faster R-CNN on ResNet-34."""

from ...common.faster_rcnn import model
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

model.backbone.name = "resnet34.tv_in1k"
train.output_dir = "output/improved_faster_rcnn/table3/resnet34"
