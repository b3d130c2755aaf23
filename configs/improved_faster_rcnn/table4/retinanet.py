"""RetinaNet on split A of VOC2007."""

from ...common.retinanet import model
from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train

model.num_classes = 20
train.output_dir = "output/improved_faster_rcnn/table4/retinanet"
