"""ASM discards nothing, and a positive may lie outside its object, which gives small objects more of them."""

from detectron2.config import LazyCall as L

from benchmarks.readings._parts import AllowOutside

from ...configs.cut_down.table1.asm import augmentation, data, model, optimizer, schedule, test, train

model.assigner = L(AllowOutside)(discard="none")
