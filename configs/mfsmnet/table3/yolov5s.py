"""YOLOv5-s on COCO."""

from ...common.coco_recipe import augmentation, data, optimizer, schedule, test, train
from ...common.yolo import use_yolov5_recipe
from ...common.yolo import yolov5s as model

use_yolov5_recipe(data, augmentation, optimizer, schedule, train)
train.output_dir = "output/mfsmnet/table3/yolov5s"
