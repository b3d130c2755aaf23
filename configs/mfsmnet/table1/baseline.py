"""ATSS on COCO."""

from ...common.atss import model
from ...common.coco_recipe import augmentation, data, optimizer, schedule, test, train

train.output_dir = "output/mfsmnet/table1/baseline"
