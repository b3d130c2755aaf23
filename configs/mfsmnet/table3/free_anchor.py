"""FreeAnchor on COCO."""

from ...common.coco_recipe import augmentation, data, optimizer, schedule, test, train
from ...common.free_anchor import model

optimizer.max_grad_norm = 35.0
train.output_dir = "output/mfsmnet/table3/free_anchor"
