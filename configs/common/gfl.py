"""GFL on a ResNet-50 pyramid."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.gfl import GFLHead

from .atss import model

model.head = L(GFLHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=4)
