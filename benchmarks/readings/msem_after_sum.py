"""MSEM runs on the finished pyramid, after the top-down sum and the smoothing."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.msem import MSEM

from ...configs.cut_down.table1.baseline import augmentation, data, model, optimizer, schedule, test, train

model.neck = L(MSEM)(channels="${..backbone.channels}")
