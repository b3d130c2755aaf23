"""YOLOv4 and YOLOv5-s, with their published anchors."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.yolo.assigners import ShapeOverlap, ShapeRatio
from multiscaledet.modeling.yolo.detector import YOLO
from multiscaledet.modeling.yolo.heads import V4Head, V5Head
from multiscaledet.modeling.yolo.layers import Darknet
from multiscaledet.modeling.yolo.necks import V4Neck, V5Neck
from multiscaledet.ops.nms import Suppression

yolov4 = L(YOLO)(
    backbone=L(V4Neck)(trunk=L(Darknet)(name="cspdarknet53.ra_in1k"), channels=128),
    neck=None,
    head=L(V4Head)(
        num_classes="${..num_classes}",
        channels="${..backbone.channels}",
        anchors=[[12, 16], [19, 36], [40, 28], [36, 75], [76, 55], [72, 146], [142, 110], [192, 243], [459, 401]],
    ),
    assigner=L(ShapeOverlap)(),
    num_classes=20,
    nms=L(Suppression)(method="hard", iou_threshold=0.45, top_k=100, measure="diou"),
    score_threshold=0.005,
)

yolov5s = L(YOLO)(
    backbone=L(V5Neck)(trunk=L(Darknet)(name="yolov5s_darknet"), channels=128),
    neck=None,
    head=L(V5Head)(
        num_classes="${..num_classes}",
        channels="${..backbone.channels}",
        anchors=[[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]],
    ),
    assigner=L(ShapeRatio)(),
    num_classes=80,
    nms=L(Suppression)(method="hard", iou_threshold=0.6, top_k=100, measure="iou"),
    score_threshold=0.001,
)


def use_yolov5_recipe(data, augmentation, optimizer, schedule, train):
    """YOLOv5 learns from scratch, so it keeps a long schedule and strong augmentation like its own."""
    data.size = [640, 640]
    augmentation.update(zoom=[0.75, 1.5], mosaic=1.0, color=0.4, plain_ending=0.05)
    optimizer.update(lr=0.01, reference_batch_size=64, momentum=0.937, weight_decay=5e-4)
    schedule.update(shape="cosine", milestones=[], warmup_iters=1000)
    train.update(epochs=300, batch_size=64, images_per_pass=16)
