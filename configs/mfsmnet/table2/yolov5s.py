"""YOLOv5-s on VOC 07+12."""

from ...common.voc0712_recipe import augmentation, data, optimizer, schedule, test, train
from ...common.yolo import use_yolov5_recipe
from ...common.yolo import yolov5s as model

model.num_classes = 20
use_yolov5_recipe(data, augmentation, optimizer, schedule, train)
train.output_dir = "output/mfsmnet/table2/yolov5s"
