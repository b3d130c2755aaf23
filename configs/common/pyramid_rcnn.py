"""Detectron2's Mask R-CNN on a ResNet-50 pyramid, and the heads that make it Cascade R-CNN."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.fpn_rcnn.detector import PyramidRCNN
from multiscaledet.modeling.fpn_rcnn.heads import CascadeHeads, MaskHeads
from multiscaledet.modeling.fpn_rcnn.pyramid import PyramidProposals, RegionPyramid
from multiscaledet.modeling.trunk import Trunk
from multiscaledet.ops.nms import Suppression

_heads = dict(num_classes="${..num_classes}", channels="${..backbone.channels}", width=1024, regions_per_image=512)

model = L(PyramidRCNN)(
    backbone=L(RegionPyramid)(trunk=L(Trunk)(name="resnet50.tv_in1k", strides=[4, 8, 16, 32]), channels=256),
    proposal_generator=L(PyramidProposals)(
        channels="${..backbone.channels}", pre_nms=[2000, 1000], post_nms=[1000, 1000]
    ),
    roi_heads=L(MaskHeads)(**_heads),
    num_classes=20,
    nms=L(Suppression)(method="hard", iou_threshold=0.5, top_k=100, measure="iou"),
    score_threshold=0.05,
)


def use_cascade(model):
    model.roi_heads = L(CascadeHeads)(**_heads)
    model.proposal_generator.post_nms = [2000, 1000]
