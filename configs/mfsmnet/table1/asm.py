"""The baseline with ASM."""

from ...common.mfsmnet import asm as _asm
from .baseline import augmentation, data, model, optimizer, schedule, test, train

model.assigner = _asm
train.output_dir = "output/mfsmnet/table1/asm"
