"""Soft-NMS, cut down."""

from ...common.cut_down import augmentation, data, optimizer, schedule, shrink_rcnn, test, train
from ...improved_faster_rcnn.table5.improve4 import model

shrink_rcnn(model)
train.output_dir = "output/cut_down/table5/improve4"
