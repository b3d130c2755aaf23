"""Mask R-CNN on a ResNet-50 pyramid. Its mask branch trains on the images that have masks."""

from ...common.pyramid_rcnn import model
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

data.masks = True
train.output_dir = "output/improved_faster_rcnn/table4/mask_rcnn"
