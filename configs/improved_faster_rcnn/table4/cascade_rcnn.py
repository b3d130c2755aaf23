"""Cascade R-CNN on a ResNet-50 pyramid."""

from ...common.pyramid_rcnn import model, use_cascade
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

use_cascade(model)
train.output_dir = "output/improved_faster_rcnn/table4/cascade_rcnn"
