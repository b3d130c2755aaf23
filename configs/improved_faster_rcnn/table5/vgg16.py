"""Plain Faster R-CNN on VGG16."""

from ..table3.vgg16 import augmentation, data, model, optimizer, schedule, test, train

train.output_dir = "output/improved_faster_rcnn/table5/vgg16"
