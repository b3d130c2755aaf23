"""The improved Faster R-CNN on split B of VOC2007 (7:1.5:1.5)."""

from ..table5.ours import augmentation, data, model, optimizer, schedule, test, train

data.protocol = "B"
train.output_dir = "output/improved_faster_rcnn/table2/b"
