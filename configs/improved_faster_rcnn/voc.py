"""The improved Faster R-CNN under the standard protocol: train on VOC 07+12, test on VOC2007."""

from ..common.data import DATASETS
from ..common.optim import sgd as optimizer
from ..common.optim import steps as schedule
from .table5.ours import augmentation, data, model, test, train

data.update(root=str(DATASETS), protocol="07+12")
train.update(epochs=24, batch_size=16)
train.output_dir = "output/improved_faster_rcnn/voc"
