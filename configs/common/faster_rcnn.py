"""Plain Faster R-CNN on ResNet-101, and the first paper's switches."""

from detectron2.config import LazyCall as L
from omegaconf import OmegaConf

from multiscaledet.modeling.rcnn.detector import FasterRCNN
from multiscaledet.modeling.rcnn.roi_heads import RegionHeads
from multiscaledet.modeling.rcnn.rpn import ProposalNetwork
from multiscaledet.modeling.trunk import Trunk, trunk_channels
from multiscaledet.ops.nms import Suppression

model = L(FasterRCNN)(
    backbone=L(Trunk)(name="resnet101.tv_in1k", strides=[16]),
    proposal_generator=L(ProposalNetwork)(
        in_channels=L(trunk_channels)(name="${...backbone.name}"),
        channels=512,
        anchor_sizes=[128, 256, 512],
        box_loss="smooth_l1",
        train_nms=L(Suppression)(method="hard", iou_threshold=0.7, top_k=2000, min_score=0.0),
        test_nms=L(Suppression)(method="hard", iou_threshold=0.7, top_k=300, min_score=0.0),
    ),
    roi_heads=L(RegionHeads)(
        trunk="${..backbone.name}",
        num_classes="${..num_classes}",
        nms="${..nms}",
        box_loss="smooth_l1",
        ohem=False,
        score_threshold=0.05,
    ),
    num_classes=20,
    nms=L(Suppression)(method="hard", iou_threshold=0.5, top_k=100, measure="iou"),
)


def use_improved_rpn(model):
    model.proposal_generator.anchor_sizes = [64, 128, 256, 512]
    model.proposal_generator.channels = 256


def use_diou(model):
    model.proposal_generator.box_loss = model.roi_heads.box_loss = "diou"


def use_ohem(model):
    model.roi_heads.ohem = True


def use_soft_nms(model):
    model.proposal_generator.test_nms.update(method="linear", iou_threshold=0.5)
    model.nms.method = "linear"


def _at_size(size, at_400):
    return [round(side * paper / 400) for side, paper in zip(size, at_400, strict=True)]


def use_multi_scale(augmentation, test):
    """The paper's range of sizes, for its plain size of 400 x 400. They scale with `data.size`."""
    OmegaConf.register_new_resolver("at_size", _at_size, replace=True)
    test.sizes = [f"${{at_size:${{data.size}},{size}}}" for size in ([380, 300], [510, 375], [640, 450])]
    augmentation.size, _, augmentation.max_size = OmegaConf.to_container(test.sizes)
