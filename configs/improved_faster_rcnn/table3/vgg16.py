"""Plain Faster R-CNN on VGG16."""

from ...common.faster_rcnn import model
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

model.backbone.name = "vgg16.tv_in1k"
train.output_dir = "output/improved_faster_rcnn/table3/vgg16"
