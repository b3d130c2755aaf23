"""FSAF on VOC 07+12."""

from ...common.fsaf import model
from ...common.voc0712_recipe import augmentation, data, optimizer, schedule, test, train

model.num_classes = 20
optimizer.max_grad_norm = 10.0
train.output_dir = "output/mfsmnet/table2/fsaf"
