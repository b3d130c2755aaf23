"""VFNet on a ResNet-50 pyramid."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.vfnet import VFNetHead

from .atss import model

model.backbone.extra_relu = True
model.head = L(VFNetHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=3)
