"""A small MFSMNet that trains in three minutes on a CPU. With no `data.root` it learns generated scenes."""

from .common.data import augmentation, data, test
from .common.mfsmnet import model
from .common.optim import adamw as optimizer
from .common.optim import cosine as schedule
from .common.train import train

model.backbone.trunk.name = "resnet18.a1_in1k"
model.backbone.channels = 64
model.head.depth = 2
data.update(size=[320, 256], generated_scenes=800)
augmentation.update(zoom=[0.8, 1.25], color=0.3, plain_ending=0.15)
optimizer.lr = 3e-3
train.update(max_minutes=3, batch_size=4, average_weights=True, output_dir="output/quickstart")
