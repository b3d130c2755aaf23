"""The model zoo's configs, narrowed until they run in a moment."""

import torch
from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.structures import Keypoints, PolygonMasks
from detectron2.utils.events import EventStorage

from multiscaledet import add_config
from tests.helpers import labelled_image

ZOO = {
    "fpn": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "c4": "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
    "dc5": "COCO-Detection/faster_rcnn_R_50_DC5_1x.yaml",
    "mask": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "mask_c4": "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml",
    "keypoint": "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
    "cascade": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
    "agnostic": "Misc/mask_rcnn_R_50_FPN_1x_cls_agnostic.yaml",
    "retinanet": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
}
NARROW = """
MODEL.DEVICE cpu MODEL.RESNETS.RES2_OUT_CHANNELS 8 MODEL.RESNETS.WIDTH_PER_GROUP 2 MODEL.RESNETS.STEM_OUT_CHANNELS 4
MODEL.PIXEL_STD [57.0,57.0,57.0] MODEL.FPN.OUT_CHANNELS 8 MODEL.ROI_BOX_HEAD.FC_DIM 16 MODEL.ROI_MASK_HEAD.CONV_DIM 4
MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS [4] MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 16 MODEL.RPN.POST_NMS_TOPK_TEST 40
MODEL.RPN.PRE_NMS_TOPK_TRAIN 50 MODEL.RPN.PRE_NMS_TOPK_TEST 50 MODEL.RETINANET.NUM_CONVS 1
MODEL.RETINANET.TOPK_CANDIDATES_TEST 50 TEST.DETECTIONS_PER_IMAGE 30 DATALOADER.NUM_WORKERS 0
INPUT.MIN_SIZE_TRAIN (64,96) INPUT.MAX_SIZE_TRAIN 128 INPUT.MIN_SIZE_TEST 64 INPUT.MAX_SIZE_TEST 128
SOLVER.IMS_PER_BATCH 2 SOLVER.MAX_ITER 2 SOLVER.STEPS () SOLVER.WARMUP_ITERS 0 SOLVER.BASE_LR 0.001
"""
HEADS = "MODEL.ROI_HEADS.NAME ImprovedROIHeads"
RPN = "MODEL.PROPOSAL_GENERATOR.NAME ImprovedRPN"
MSEM = "MODEL.BACKBONE.NAME build_resnet_msem_fpn_backbone"
OHEM = "MODEL.ROI_HEADS.OHEM.ENABLED True"
DIOU = "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE diou MODEL.RPN.BBOX_REG_LOSS_TYPE diou"
EVERYTHING = f"{HEADS} {RPN} {MSEM} {OHEM} {DIOU} MODEL.NMS.METHOD linear MODEL.RPN.SOFT_NMS.TEST True"


def improved(name):
    """The keys that put our parts in place of Detectron2's, with every switch off."""
    if name == "retinanet":
        return "MODEL.META_ARCHITECTURE ImprovedRetinaNet"
    return f"{RPN} {HEADS.replace('Improved', 'ImprovedCascade') if name == 'cascade' else HEADS}"


def zoo_config(name, options="", classes=4):
    cfg = get_cfg()
    add_config(cfg)
    cfg.merge_from_file(model_zoo.get_config_file(ZOO[name]))
    cfg.MODEL.WEIGHTS = ""
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = cfg.MODEL.RETINANET.NUM_CLASSES = classes
    cfg.merge_from_list(f"{NARROW} {options}".split())
    return cfg


def zoo_model(name, options="", like=None):
    """With the weights of `like`, or with random ones that give varied scores."""
    torch.manual_seed(0)
    model = build_model(zoo_config(name, options))
    if like is not None:
        missing, unexpected = model.load_state_dict(like.state_dict(), strict=False)
        assert not unexpected and all(".sems." in key for key in missing)
        return model
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if key.endswith("conv3.norm.weight"):
                tensor.fill_(0.2)  # otherwise each residual block doubles the variance
            elif key.endswith(("cls_score.weight", "objectness_logits.weight", "_subnet.0.weight")):
                tensor.normal_(std=0.3)
            elif key.endswith("cls_score.bias"):
                tensor.zero_()
    return model


def batch():
    """Two objects with masks and keypoints, and an image with none."""
    inputs = [labelled_image([[10, 10, 90, 80], [70, 30, 120, 70]], [1, 3]), labelled_image([], seed=1, height=80)]
    for item in inputs:
        boxes = item["instances"].gt_boxes
        item["instances"].gt_masks = PolygonMasks([[box[[0, 1, 2, 1, 2, 3]].tolist()] for box in boxes.tensor])
        points = torch.cat([boxes.get_centers(), torch.full((len(boxes), 1), 2.0)], dim=1)
        item["instances"].gt_keypoints = Keypoints(points[:, None].expand(-1, 17, -1))
    return inputs


def losses_of(model):
    torch.manual_seed(1)
    with EventStorage():
        return model.train()(batch())


@torch.no_grad()
def detections_of(model):
    found = model.eval()(batch()[:1])[0]["instances"]
    return {name: getattr(field, "tensor", field) for name, field in found.get_fields().items()}
