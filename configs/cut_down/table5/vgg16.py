"""Plain Faster R-CNN on VGG16, cut down."""

from ...common.cut_down import augmentation, data, optimizer, schedule, shrink_rcnn, test, train
from ...improved_faster_rcnn.table5.vgg16 import model

shrink_rcnn(model, model.backbone.name)
train.output_dir = "output/cut_down/table5/vgg16"
