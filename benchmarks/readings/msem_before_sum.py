"""An SEM on each of the trunk's three maps, before they are summed and smoothed, as in Equations 2 and 3."""

from benchmarks.readings._parts import EnhanceBeforeSum

from ...configs.cut_down.table1.baseline import augmentation, data, model, optimizer, schedule, test, train

model.backbone._target_ = EnhanceBeforeSum
