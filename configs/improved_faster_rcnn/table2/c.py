"""The improved Faster R-CNN on split C of VOC2007 (6:2:2)."""

from ..table5.ours import augmentation, data, model, optimizer, schedule, test, train

data.protocol = "C"
train.output_dir = "output/improved_faster_rcnn/table2/c"
