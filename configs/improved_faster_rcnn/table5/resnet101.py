"""Plain Faster R-CNN on ResNet-101."""

from ..table3.resnet101 import augmentation, data, model, optimizer, schedule, test, train

train.output_dir = "output/improved_faster_rcnn/table5/resnet101"
