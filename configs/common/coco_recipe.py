"""How the second paper trains every model on COCO."""

from .data import DATASETS, augmentation, data, test
from .optim import sgd as optimizer
from .optim import steps as schedule
from .train import train

data.update(root=str(DATASETS / "coco"), size=[1333, 800])
optimizer.update(lr=0.02, reference_batch_size=8)
train.update(epochs=12, batch_size=8)
