"""YOLOv4 on CSPDarknet-53."""

from ...common.voc2007_recipe import augmentation, data, optimizer, schedule, test, train
from ...common.yolo import yolov4 as model

train.output_dir = "output/improved_faster_rcnn/table4/yolov4"
