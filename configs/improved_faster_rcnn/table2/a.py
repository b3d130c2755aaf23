"""The improved Faster R-CNN on split A of VOC2007 (8:1:1)."""

from ..table5.ours import augmentation, data, model, optimizer, schedule, test, train

data.protocol = "A"
train.output_dir = "output/improved_faster_rcnn/table2/a"
