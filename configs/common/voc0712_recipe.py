"""How the second paper trains every model on VOC 07+12."""

from .coco_recipe import augmentation, data, optimizer, schedule, test, train
from .data import DATASETS

data.update(root=str(DATASETS), protocol="07+12", score_split="test", size=[1000, 600])
optimizer.reference_batch_size = train.batch_size = 16
