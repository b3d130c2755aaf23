"""ATSS on COCO: Table 1's baseline."""

from ..table1.baseline import augmentation, data, model, optimizer, schedule, test, train

train.output_dir = "output/mfsmnet/table3/atss"
