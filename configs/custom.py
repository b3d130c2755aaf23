"""The recommended recipe for your own data: give `data.root`, and `train.epochs` or `train.max_minutes`."""

from .common.data import augmentation, data, test
from .common.mfsmnet import model
from .common.optim import adamw as optimizer
from .common.optim import cosine as schedule
from .common.train import train

model.backbone.trunk.name = "resnet34.tv_in1k"
model.backbone.channels = 128
model.head.depth = 2
data.size = [640, 480]
augmentation.update(zoom=[0.7, 1.4], mosaic=0.3, color=0.3, plain_ending=0.15)
train.update(epochs=36, average_weights=True, output_dir="output/custom")
