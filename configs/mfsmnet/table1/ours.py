"""MFSMNet on COCO."""

from ...common.coco_recipe import augmentation, data, optimizer, schedule, test, train
from ...common.mfsmnet import model

train.output_dir = "output/mfsmnet/table1/ours"
