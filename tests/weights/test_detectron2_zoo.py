"""Files in the model zoo's format, from the models that Detectron2 builds, must detect as those models do."""

import logging
import pickle
from unittest.mock import patch

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model as build_stock
from detectron2.modeling.backbone.resnet import ResNet

from multiscaledet import Detector, InputError, load_config
from multiscaledet.modeling.parts import describe
from multiscaledet.weights.checkpoint import Checkpoint, build_model
from multiscaledet.weights.initial import load_initial_weights
from parity.measures import detection_errors
from parity.spread import spread_outputs

LEVELS = ["p2", "p3", "p4", "p5"]
PYRAMID = {
    "BACKBONE.NAME": "build_resnet_fpn_backbone",
    "RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
    "FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
    "FPN.OUT_CHANNELS": 8,
    "ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "RPN.IN_FEATURES": [*LEVELS, "p6"],
    "ROI_HEADS.NAME": "StandardROIHeads",
    "ROI_HEADS.IN_FEATURES": LEVELS,
    "ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "ROI_BOX_HEAD.NUM_FC": 2,
    "ROI_BOX_HEAD.FC_DIM": 16,
    "ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
    "MASK_ON": True,
    "ROI_MASK_HEAD.NUM_CONV": 4,
    "ROI_MASK_HEAD.CONV_DIM": 8,
}
NARROW = ["model.backbone.channels=8", "model.roi_heads.width=16", "model.proposal_generator.post_nms=[6,6]"]
ZOO_RPN = ["model.proposal_generator.channels=1024", "model.proposal_generator.anchor_sizes=[32,64,128,256,512]"]
CASES = {
    "faster_rcnn": ({}, [*ZOO_RPN, "model.proposal_generator.test_nms.top_k=6"]),
    "mask_rcnn": (PYRAMID, NARROW),
    "cascade_rcnn": (
        PYRAMID | {"ROI_HEADS.NAME": "CascadeROIHeads", "ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True},
        NARROW,
    ),
}
RGB = torch.randint(256, (3, 90, 120), generator=torch.Generator().manual_seed(0)).float()


def stock_model(settings, image):
    """On a ResNet with two bottlenecks a stage, which timm calls resnet26."""
    cfg = get_cfg()
    for key, value in {"DEVICE": "cpu", "ROI_HEADS.NUM_CLASSES": 20, "RPN.POST_NMS_TOPK_TEST": 6, **settings}.items():
        cfg.merge_from_list([f"MODEL.{key}", value])
    make_stage = ResNet.make_stage

    def two_blocks(block_class, num_blocks, stride_per_block, **options):
        return make_stage(block_class, 2, stride_per_block=stride_per_block[:2], **options)

    torch.manual_seed(0)
    with patch.object(ResNet, "make_stage", two_blocks):
        model = build_stock(cfg).eval()
    for key, tensor in model.state_dict().items():
        if ".norm." in key:
            tensor += 0.1 * torch.randn_like(tensor)
    outputs = {"objectness_logits": 1, "anchor_deltas": 0.1, "cls_score": 2, "bbox_pred": 0.3}
    layers = {layer: outputs.get(name.rpartition(".")[2]) for name, layer in model.named_modules()}
    spread_outputs({layer: spread for layer, spread in layers.items() if spread}, lambda: model([{"image": image}]))
    return cfg, model


def save_as_zoo(model, path):
    arrays = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, protocol=2))
    return path


def config(name, path, overrides):
    common = ["trunk=resnet26", "train.precision=fp32", "train.device=cpu", f"train.init_checkpoint={path}"]
    return load_config(f"improved_faster_rcnn/table4/{name}.py", [*common, *overrides])


@torch.no_grad()
def assert_same_detections(ours, stock, stock_image):
    found = [model.eval()([{"image": image}])[0]["instances"] for model, image in ((ours, RGB), (stock, stock_image))]
    errors = detection_errors(*([(one.pred_boxes.tensor, one.scores, one.pred_classes)] for one in found))
    assert errors["detections"] >= 5
    assert errors["unmatched"] == 0
    assert errors["box_error_pixels"] < 0.01
    assert errors["score_error"] < 1e-4


@pytest.mark.parametrize("name", CASES)
def test_a_zoo_file_detects_as_it_did_also_after_saving_our_checkpoint(name, tmp_path):
    settings, overrides = CASES[name]
    _, stock = stock_model(settings, RGB.flip(0))
    cfg = config(name, save_as_zoo(stock, tmp_path / "zoo.pkl"), overrides)
    detector = Detector.from_config(cfg)
    assert detector.class_names[:2] == ["aeroplane", "bicycle"]
    assert_same_detections(detector.model, stock, RGB.flip(0))

    stored = {"model": describe(cfg.model), "test": {"sizes": [[120, 90]], "keep_ratio": True, "flip": False}}
    Checkpoint(detector.model.state_dict(), stored, detector.class_names, list(range(20))).save(tmp_path / "ours.pth")
    assert_same_detections(Detector.from_checkpoint(tmp_path / "ours.pth", device="cpu").model, stock, RGB.flip(0))
    tuned = build_model(stored["model"])
    load_initial_weights(tuned, str(tmp_path / "ours.pth"), detector.class_names)
    assert_same_detections(tuned, stock, RGB.flip(0))


def test_the_config_beside_a_trainers_checkpoint_gives_its_input_and_strides(tmp_path):
    settings = {"RESNETS.STRIDE_IN_1X1": False, "PIXEL_MEAN": [120.0, 110.0, 90.0], "PIXEL_STD": [58.0, 50.0, 40.0]}
    cfg, stock = stock_model(settings, RGB)
    cfg.INPUT.FORMAT = "RGB"
    (tmp_path / "config.yaml").write_text(cfg.dump())
    DetectionCheckpointer(stock, str(tmp_path)).save("model_final")
    detector = Detector.from_config(config("faster_rcnn", tmp_path / "model_final.pth", CASES["faster_rcnn"][1]))
    assert_same_detections(detector.model, stock, RGB)


def test_an_rpn_of_another_size_is_reset_for_training_and_refused_for_detection(tmp_path, caplog):
    _, stock = stock_model({}, RGB)
    cfg = config("ours", save_as_zoo(stock, tmp_path / "zoo.pkl"), ["model.num_classes=2"])
    model = build_model(describe(cfg.model))
    with caplog.at_level(logging.INFO, "multiscaledet"):
        load_initial_weights(model, cfg.train.init_checkpoint, ["kite", "bicycle"])
    assert "Reset: proposal_generator.rpn_head.conv" in caplog.text
    assert "Reset classes: kite" in caplog.text
    torch.testing.assert_close(
        model.roi_heads.cls_score.weight[1:], stock.roi_heads.box_predictor.cls_score.weight[[1, 20]]
    )
    with pytest.raises(InputError, match=r"cannot detect.*proposal_generator"):
        Detector.from_config(cfg)
    cfg.trunk = "resnet18"
    with pytest.raises(InputError, match=r"zoo\.pkl: its trunk is not this model's"):
        load_initial_weights(build_model(describe(cfg.model)), cfg.train.init_checkpoint, ["kite", "bicycle"])
