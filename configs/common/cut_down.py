"""A recipe short enough to run both papers' ablations on a CPU. docs/ablations.md has its figures and limits."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.pyramid import FinestLevel
from multiscaledet.modeling.rcnn.region_features import TwoLayers
from multiscaledet.modeling.trunk import Trunk

from .data import augmentation, data, test
from .optim import adamw as optimizer
from .optim import cosine as schedule
from .train import train

_CHANNELS = 64
_FROZEN = 32  # the stride up to which the backbone is frozen, which is all of it

data.keep_ratio = False
augmentation.flip = 0.0  # every epoch, row and seed can then share the frozen backbone's feature maps of an image
optimizer.name = "muon"
train.update(average_weights=True, eval_period=10**6)


def shrink_atss(model):
    data.size = [320, 256]
    train.epochs = 3
    optimizer.lr = 0.01
    model.backbone.trunk.frozen_stride = _FROZEN
    model.backbone.channels = _CHANNELS
    model.head.depth = 1


def shrink_rcnn(model, trunk="resnet50.tv_in1k"):
    side = 224
    data.size = [side, side]
    train.epochs = 2
    optimizer.lr = 0.0015  # this head has no norms, and collapses at ATSS's learning rate
    # The backbone's last stage runs once on the image, and not on each region. Its output joins the stride-16 map.
    frozen = L(Trunk)(name=trunk, strides=[16, 32], frozen_stride=_FROZEN)
    model.backbone = L(FinestLevel)(trunk=frozen, channels=_CHANNELS)
    proposals = model.proposal_generator
    proposals.update(in_channels=_CHANNELS, anchor_sizes=[size * side // 400 for size in proposals.anchor_sizes])
    model.roi_heads.update(trunk="", features=L(TwoLayers)(channels=_CHANNELS, width=256))
