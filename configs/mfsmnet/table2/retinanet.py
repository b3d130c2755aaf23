"""RetinaNet on VOC 07+12."""

from ...common.retinanet import model
from ...common.voc0712_recipe import augmentation, data, optimizer, schedule, test, train

model.num_classes = 20
train.output_dir = "output/mfsmnet/table2/retinanet"
