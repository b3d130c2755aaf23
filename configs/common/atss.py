"""ATSS on a ResNet-50 pyramid: MFSMNet's baseline."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.assigners import ATSS
from multiscaledet.modeling.dense.detector import DenseDetector
from multiscaledet.modeling.dense.head import ATSSHead
from multiscaledet.modeling.dense.pyramid import FeaturePyramid
from multiscaledet.modeling.trunk import Trunk
from multiscaledet.ops.nms import Suppression

model = L(DenseDetector)(
    backbone=L(FeaturePyramid)(trunk=L(Trunk)(name="resnet50.tv_in1k", strides=[8, 16, 32]), channels=256),
    neck=None,
    head=L(ATSSHead)(num_classes="${..num_classes}", channels="${..backbone.channels}", depth=4),
    assigner=L(ATSS)(),
    num_classes=80,
    nms=L(Suppression)(method="hard", iou_threshold=0.6, top_k=100, measure="iou"),
    score_threshold=0.05,
)
