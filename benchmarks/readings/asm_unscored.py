"""ASM discards every anchor whose score is 0 for all objects, which is most of the background."""

from detectron2.config import LazyCall as L

from benchmarks.readings._parts import DiscardUnscored

from ...configs.cut_down.table1.asm import augmentation, data, model, optimizer, schedule, test, train

model.assigner = L(DiscardUnscored)(discard="none")
