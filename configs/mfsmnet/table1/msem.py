"""The baseline with MSEM."""

from .baseline import augmentation, data, model, optimizer, schedule, test, train

model.backbone.msem = True
train.output_dir = "output/mfsmnet/table1/msem"
