"""The improved Faster R-CNN, with every switch on."""

from ..table5.ours import augmentation, data, model, optimizer, schedule, test, train

train.output_dir = "output/improved_faster_rcnn/table4/ours"
