"""MFSMNet on COCO."""

from ..table1.ours import augmentation, data, model, optimizer, schedule, test, train

train.output_dir = "output/mfsmnet/table3/ours"
