"""ASM discards nothing, as PAA, TOOD and DDOD."""

from ...configs.cut_down.table1.asm import augmentation, data, model, optimizer, schedule, test, train

model.assigner.discard = "none"
