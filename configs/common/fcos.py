"""FCOS on a ResNet-50 pyramid."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.fcos import EdgeRanges, FCOSHead

from .atss import model

model.backbone.extra_relu = True
model.head = L(FCOSHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=4)
model.assigner = L(EdgeRanges)()
model.nms.iou_threshold = 0.5
