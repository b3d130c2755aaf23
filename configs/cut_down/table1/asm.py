"""ATSS with ASM, cut down."""

from ...common.cut_down import augmentation, data, optimizer, schedule, shrink_atss, test, train
from ...mfsmnet.table1.asm import model

shrink_atss(model)
train.output_dir = "output/cut_down/table1/asm"
