"""A recipe short enough to run both papers' ablations on a CPU. docs/results.md has what it shows."""

from .data import augmentation, data, test
from .optim import adamw as optimizer
from .optim import cosine as schedule
from .train import train

TRUNK = "resnet18.a1_in1k"

data.size = [320, 256]
train.update(epochs=1, batch_size=4, average_weights=True)


def shrink_atss(model):
    model.backbone.trunk.name = TRUNK
    model.backbone.channels = 64
    model.head.depth = 2


def shrink_rcnn(model, data, trunk=TRUNK):
    data.update(size=[400, 400], keep_ratio=False)  # the paper's, which its anchors are sized for
    model.backbone.name = trunk
    model.proposal_generator.test_nms.top_k = 50
    model.roi_heads.update(regions_per_image=32, ohem_pool=64)
