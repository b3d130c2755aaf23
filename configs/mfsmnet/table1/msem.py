"""The baseline with MSEM."""

from ...common.mfsmnet import msem as _msem
from .baseline import augmentation, data, model, optimizer, schedule, test, train

model.neck = _msem
train.output_dir = "output/mfsmnet/table1/msem"
