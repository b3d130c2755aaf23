"""FSAF on a ResNet-50 pyramid."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.fsaf import CenterRegion, FSAFHead

from .atss import model

model.backbone.extra_from_trunk = True
model.head = L(FSAFHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=4)
model.assigner = L(CenterRegion)()
model.nms.iou_threshold = 0.5
