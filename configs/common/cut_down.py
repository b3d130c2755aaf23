"""A recipe short enough to run both papers' ablations on a CPU. docs/results.md has what it shows."""

from .data import augmentation, data, test
from .optim import adamw as optimizer
from .optim import cosine as schedule
from .train import train

train.update(epochs=1, batch_size=4, average_weights=True)


def shrink_atss(model):
    data.size = [256, 192]
    optimizer.update(lr=2e-3, trunk_lr_factor=1.0)  # this trunk's weights are large, and bear the whole rate
    model.backbone.trunk.name = "resnet18.a1_in1k"
    model.backbone.channels = 64
    model.head.depth = 2


def shrink_rcnn(model, trunk="resnet34.tv_in1k"):
    optimizer.trunk_lr_factor = 0.1
    data.update(size=[400, 400], keep_ratio=False)  # the paper's, which its anchors are sized for
    model.backbone.name = trunk
    model.proposal_generator.test_nms.top_k = 50
    model.roi_heads.update(regions_per_image=32, ohem_pool=64)
