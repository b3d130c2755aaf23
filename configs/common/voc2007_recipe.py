"""How the first paper trains every model: split A of VOC2007 at 400 x 400."""

from .data import DATASETS, augmentation, data, test
from .optim import sgd as optimizer
from .optim import steps as schedule
from .train import train

data.update(root=str(DATASETS / "VOC2007"), protocol="A", score_split="test", size=[400, 400], keep_ratio=False)
augmentation.update(rotation=10.0, zoom=[1.0, 1.4], mosaic=0.25)
optimizer.update(lr=0.001, reference_batch_size=64, weight_decay=0.01)
schedule.update(milestones=[0.2, 0.4, 0.6, 0.8], warmup_iters=0)
train.update(epochs=100, batch_size=64)
