"""Mask and Cascade R-CNN against the models that Detectron2 builds from its own config."""

import copy

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import GeneralizedRCNN, build_proposal_generator, build_roi_heads
from detectron2.modeling.backbone.fpn import FPN, LastLevelMaxPool
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage

from multiscaledet import load_config
from multiscaledet.modeling.fpn_rcnn.pooling import Pooler
from multiscaledet.modeling.parts import describe
from multiscaledet.weights.checkpoint import build_model

NAMES = ["mask_rcnn", "cascade_rcnn"]


def small_model(name, classes=3):
    torch.manual_seed(0)
    overrides = [
        "trunk=test_resnet",
        "model.backbone.channels=8",
        "model.roi_heads.width=16",
        "model.roi_heads.regions_per_image=32",
        "model.proposal_generator.post_nms=[60,40]",
        f"model.num_classes={classes}",
    ]
    model = build_model(describe(load_config(f"improved_faster_rcnn/table4/{name}.py", overrides).model))
    for key, parameter in model.named_parameters():  # as they start, all predictions are nearly equal
        if parameter.dim() > 1 and any(word in key for word in ("predictor", "rpn_head")):
            torch.nn.init.normal_(parameter, std=0.1)
    return model


def stock_model(ours, name):
    cfg = get_cfg()
    model = cfg.MODEL
    model.MASK_ON = name == "mask_rcnn"
    model.ANCHOR_GENERATOR.SIZES = [[32], [64], [128], [256], [512]]
    model.RPN.update(IN_FEATURES=["p2", "p3", "p4", "p5", "p6"], PRE_NMS_TOPK_TRAIN=2000, PRE_NMS_TOPK_TEST=1000)
    model.RPN.update(POST_NMS_TOPK_TRAIN=60, POST_NMS_TOPK_TEST=40)
    model.ROI_HEADS.update(IN_FEATURES=["p2", "p3", "p4", "p5"], NUM_CLASSES=3, BATCH_SIZE_PER_IMAGE=32)
    model.ROI_HEADS.NAME = "StandardROIHeads" if model.MASK_ON else "CascadeROIHeads"
    model.ROI_BOX_HEAD.update(NAME="FastRCNNConvFCHead", NUM_FC=2, FC_DIM=16, POOLER_RESOLUTION=7)
    model.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG = not model.MASK_ON
    model.ROI_MASK_HEAD.update(NUM_CONV=4, CONV_DIM=8)
    trunk = copy.deepcopy(ours.backbone.bottom_up)
    backbone = FPN(trunk, list(trunk.output_shape()), 8, top_block=LastLevelMaxPool())
    stock = GeneralizedRCNN(
        backbone=backbone,
        proposal_generator=build_proposal_generator(cfg, backbone.output_shape()),
        roi_heads=build_roi_heads(cfg, backbone.output_shape()),
        pixel_mean=trunk.pixel_mean,
        pixel_std=trunk.pixel_std,
    )
    stock.load_state_dict({key: value for key, value in ours.state_dict().items() if not key.startswith("pixel_")})
    return stock


def batch():
    generator = torch.Generator().manual_seed(1)
    inputs = []
    for size, boxes in (((150, 170), [[5, 8, 60, 70], [20, 10, 165, 145]]), ((140, 190), [[90, 30, 120, 90]])):
        instances = Instances(
            size,
            gt_boxes=Boxes(torch.tensor(boxes).float()),
            gt_classes=torch.arange(len(boxes)),
            gt_masks=BitMasks(torch.rand(len(boxes), *size, generator=generator) > 0.45),
        )
        inputs.append({"image": torch.rand(3, *size, generator=generator) * 255, "instances": instances})
    return inputs


def seeded_losses(model, inputs):
    torch.manual_seed(2)
    losses = model(inputs)
    sum(losses.values()).backward()
    return losses


@pytest.mark.parametrize("name", NAMES)
def test_losses_and_gradients_are_detectron2s(name):
    ours = small_model(name)
    stock = stock_model(ours, name)
    with EventStorage():
        expected = seeded_losses(stock.train(), batch())
    torch.testing.assert_close(seeded_losses(ours.train(), batch()), expected, rtol=1e-4, atol=1e-6)
    for key, parameter in ours.named_parameters():
        if parameter.requires_grad:
            reference = stock.get_parameter(key).grad
            assert (parameter.grad - reference).norm() <= 1e-3 * reference.norm(), key


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_detections_are_detectron2s(name):
    ours = small_model(name).eval()
    for found, expected in zip(ours(batch()), stock_model(ours, name).eval()(batch()), strict=True):
        found, expected = found["instances"], expected["instances"]
        assert len(expected) > 10
        assert found.pred_classes.tolist() == expected.pred_classes.tolist()
        torch.testing.assert_close(found.scores, expected.scores)
        torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor, rtol=0, atol=1e-2)


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_scores_are_not_rounded_under_bf16(name):
    with torch.autocast("cpu", torch.bfloat16):
        scores = small_model(name).eval()(batch())[0]["instances"].scores
    assert len(scores.unique()) == len(scores) > 10


@pytest.mark.parametrize("bins", [7, 14])
def test_pooling_and_its_gradient_are_detectron2s(bins):
    torch.manual_seed(0)
    strides, limits = [4, 8, 16, 32], torch.tensor([800.0, 576.0])
    levels = [torch.rand(3, 2, 576 // s, 800 // s, requires_grad=True) for s in strides]
    drawn = (torch.rand(300, 2, 2) * 1.2 - 0.1).clamp(0, 1).sort(1).values.mul(limits).flatten(1)
    awkward = torch.tensor([[0, 0, 800, 576], [0, 9, 800, 10], [799, 575, 800, 576], [8, 8, 8, 40], [4, 4, 60, 60.0]])
    boxes = [Boxes(drawn), Boxes(torch.empty(0, 4)), Boxes(awkward)]
    ours = Pooler(bins, strides)(levels, boxes)
    theirs = ROIPooler(bins, [1 / s for s in strides], 0, "ROIAlignV2")(levels, boxes)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)
    upstream = torch.rand_like(theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, levels, upstream) for y in (ours, theirs)), rtol=1e-3, atol=1e-3
    )


def test_regions_are_not_rounded_under_bf16():
    levels = [torch.rand(1, 8, 512 // s, 512 // s).bfloat16() for s in (4, 8, 16, 32)]
    boxes = [Boxes(torch.tensor([[401.0, 403.0, 431.0, 441.0]]))]  # bf16 holds even numbers only, at this size
    pooler = small_model("mask_rcnn").roi_heads.box_pooler
    with torch.autocast("cpu", torch.bfloat16):
        pooled = pooler(levels, boxes)
    torch.testing.assert_close(pooled.float(), pooler([x.float() for x in levels], boxes), rtol=0, atol=0.01)


def test_objects_without_masks_teach_the_mask_branch_nothing():
    model, emptied, removed = small_model("mask_rcnn").train(), batch(), batch()
    emptied[0]["instances"].gt_masks.tensor.zero_()
    removed[0]["instances"].remove("gt_masks")
    some = seeded_losses(model, emptied)["loss_mask"]
    assert 0 < some == seeded_losses(model, removed)["loss_mask"] != seeded_losses(model, batch())["loss_mask"]

    model.zero_grad()
    removed[1]["instances"].remove("gt_masks")
    assert seeded_losses(model, removed)["loss_mask"] == 0
    assert not any(parameter.grad.any() for parameter in model.roi_heads.mask_head.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_validation_loss_on_an_image_without_objects(name):
    model, inputs = small_model(name).eval(), batch()
    inputs[0]["instances"] = inputs[0]["instances"][:0]
    assert all(loss.isfinite() for loss in model.batch_losses(inputs).values())
    assert not any(layer.training for layer in model.modules())


@pytest.mark.parametrize("name", NAMES)
def test_class_parameters_are_those_that_change_with_the_classes(name):
    one, five = small_model(name, 1), small_model(name, 5).state_dict()
    changed = {key: len(five[key]) for key, tensor in one.state_dict().items() if tensor.shape != five[key].shape}
    assert {key: len(rows) for key, rows in one.class_parameters(5).items()} == changed
