"""RepPoints on a ResNet-50 pyramid."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.labels import MaxIoU
from multiscaledet.modeling.dense.reppoints import RepPointsHead

from .atss import model

model.backbone.extra_from_trunk = True
model.head = L(RepPointsHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=3)
model.assigner = L(MaxIoU)()
model.nms.iou_threshold = 0.5
