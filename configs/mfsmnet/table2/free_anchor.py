"""FreeAnchor on VOC 07+12."""

from ...common.free_anchor import model
from ...common.voc0712_recipe import augmentation, data, optimizer, schedule, test, train

model.num_classes = 20
optimizer.max_grad_norm = 35.0
train.output_dir = "output/mfsmnet/table2/free_anchor"
