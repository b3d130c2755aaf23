"""The trunk's three maps pass their SEMs before they are summed and smoothed, as in Equations 2 and 3."""

from ...configs.cut_down.table1.baseline import augmentation, data, model, optimizer, schedule, test, train

model.backbone.msem = True
