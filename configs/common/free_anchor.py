"""FreeAnchor on a ResNet-50 pyramid."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.free_anchor import AnchorBags, FreeAnchorHead

from .atss import model

model.backbone.extra_from_trunk = True
model.head = L(FreeAnchorHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=4)
model.assigner = L(AnchorBags)()
model.nms.iou_threshold = 0.5
