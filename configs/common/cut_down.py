"""A recipe short enough to run both papers' ablations on a CPU. docs/results.md says what has been run with it."""

from .data import augmentation, data, test
from .optim import adamw as optimizer
from .optim import cosine as schedule
from .train import train

train.average_weights = True


def shrink_atss(model):
    data.size = [320, 256]
    train.epochs = 4
    model.backbone.trunk.name = "resnet18.a1_in1k"
    model.backbone.channels = 128
    model.head.depth = 2


def shrink_rcnn(model, trunk="resnet34.tv_in1k"):
    data.update(size=[400, 400], keep_ratio=False)  # the paper's, which its anchors are sized for
    train.update(epochs=1, batch_size=2)
    optimizer.trunk_lr_factor = 0.1
    model.backbone.name = trunk
    model.proposal_generator.test_nms.top_k = 50
    model.roi_heads.update(regions_per_image=32, ohem_pool=64)
