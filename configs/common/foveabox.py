"""FoveaBox on a ResNet-50 pyramid."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.foveabox import Fovea, FoveaHead

from .atss import model

model.backbone.extra_from_trunk = True
model.head = L(FoveaHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=4)
model.assigner = L(Fovea)()
model.nms.iou_threshold = 0.5
