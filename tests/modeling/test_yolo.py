"""The YOLOs against published sizes, torchvision's CIoU, and losses worked out one anchor at a time."""

import itertools
import math
from collections import defaultdict

import pytest
import timm
import torch
from detectron2.structures import Boxes, Instances
from safetensors.torch import save_file
from timm.layers import ConvNormAct
from torch.nn import functional as F
from torchvision.ops import box_iou, complete_box_iou_loss

from multiscaledet import load_config
from multiscaledet.modeling.batches import Targets
from multiscaledet.modeling.parts import describe
from multiscaledet.modeling.yolo.heads import ciou
from multiscaledet.modeling.yolo.layers import Unit
from multiscaledet.weights.checkpoint import build_model
from multiscaledet.weights.initial import load_initial_weights

V4, V5 = "improved_faster_rcnn/table4/yolov4.py", "mfsmnet/table3/yolov5s.py"
SMALL = ["trunk=test_resnet", "model.backbone.channels=8", "model.num_classes=3"]
HEIGHT, WIDTH = 128, 192
OBJECTS = [
    [([1.0, 2.0, 6.0, 5.0], 0), ([30.0, 21.0, 69.0, 90.0], 2), ([33.0, 24.0, 71.0, 91.0], 1)],
    [],
    [([3.0, 5.0, 180.0, 120.0], 1), ([170.0, 105.0, 192.0, 128.0], 0)],
]


def build(config, overrides=()):
    torch.manual_seed(0)
    return build_model(describe(load_config(config, overrides).model))


def predicted(model):
    instances = [
        Instances(
            (HEIGHT, WIDTH),
            gt_boxes=Boxes(torch.tensor([box for box, _ in image])),
            gt_classes=torch.tensor([label for _, label in image], dtype=torch.long),
        )
        for image in OBJECTS
    ]
    images, sizes = torch.randn(3, 3, HEIGHT, WIDTH), torch.tensor([[HEIGHT, WIDTH]] * 3)
    predictions, grid = model.predict(images, sizes)
    return predictions, grid, Targets.from_instances(instances, images.device)


def each_anchor(model):
    """(level, stride, column, row, [width, height]) in the order of the predictions."""
    return [
        (level, stride, column, row, shape)
        for level, stride in enumerate((8, 16, 32))
        for row, column in itertools.product(range(HEIGHT // stride), range(WIDTH // stride))
        for shape in model.head.shapes[level].tolist()
    ]


def class_loss(logits, label):
    return F.binary_cross_entropy_with_logits(logits, torch.eye(3)[label], reduction="sum")


@pytest.mark.parametrize(("config", "millions"), [(V4, 64.36), (V5, 7.24)])
def test_sizes_for_80_classes_are_the_published_ones(config, millions):
    with torch.device("meta"):
        model = build(config, ["model.num_classes=80"])
    assert round(sum(p.numel() for p in model.parameters() if p.requires_grad) / 1e6, 2) == millions


def test_ciou_and_its_gradient_are_torchvisions():
    boxes, others = torch.rand(2, 200, 2, 2, generator=torch.Generator().manual_seed(0)).sort(2).values.flatten(2) * 99
    boxes.requires_grad_()
    ours, theirs = 1 - ciou(boxes, others), complete_box_iou_loss(boxes, others)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), boxes) for loss in (ours, theirs)))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (V4, [(2 + 1.1 * 0.75 - 0.05) * 16, (1 + 1.1 * 0.5 - 0.05) * 16, 76 * 3, 55]),
        (V5, [(2 + 2 * 0.75 - 0.5) * 16, (1 + 2 * 0.5 - 0.5) * 16, 62 * 1.5**2, 45]),
    ],
)
@torch.no_grad()
def test_a_box_decoded_by_hand(config, expected):
    model = build(config, SMALL)
    model.head.locate[1].weight.zero_()
    model.head.locate[1].bias[5:9] = torch.tensor([math.log(3), 0, math.log(3), 0])  # sigmoids of 3/4 and 1/2
    index = each_anchor(model).index((1, 16, 2, 1, model.head.shapes[1, 1].tolist()))
    x1, y1, x2, y2 = predicted(model)[0].boxes[0, index].tolist()
    assert [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1] == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def test_yolov4s_losses():
    model = build(V4, SMALL)
    predictions, grid, targets = predicted(model)
    predictions.boxes[0, 7], predictions.objectness[0, 7] = targets.boxes[0, 1], 5  # a negative that is let off
    expected = defaultdict(float)
    for objects, logits, boxes, objectness in zip(OBJECTS, *predictions, strict=True):
        has_object = torch.zeros_like(objectness)
        for (x1, y1, x2, y2), label in objects:
            overlaps = {
                (w, h): float(box_iou(torch.tensor([[0, 0, w, h]]), torch.tensor([[0, 0, x2 - x1, y2 - y1]])))
                for w, h in model.head.shapes.view(9, 2).tolist()
            }
            for index, (_, stride, column, row, shape) in enumerate(each_anchor(model)):
                fits = overlaps[tuple(shape)] > 0.213 or overlaps[tuple(shape)] == max(overlaps.values())
                if fits and ((x1 + x2) / 2 // stride, (y1 + y2) / 2 // stride) == (column, row):
                    has_object[index] = 1
                    expected["loss_box"] += complete_box_iou_loss(boxes[index], torch.tensor([x1, y1, x2, y2])) / 3
                    expected["loss_cls"] += class_loss(logits[index], label) / 3
        near = (box_iou(boxes, torch.tensor([box for box, _ in objects]).view(-1, 4)) > 0.7).any(1)
        counted = (has_object > 0) | ~near
        loss = F.binary_cross_entropy_with_logits(objectness[counted], has_object[counted], reduction="sum")
        expected["loss_objectness"] += loss / 3
    torch.testing.assert_close(model.head.losses(predictions, grid, targets, model.assigner), dict(expected))


@torch.no_grad()
def test_yolov5s_losses():
    model = build(V5, SMALL)
    predictions, grid, targets = predicted(model)
    box_losses, class_losses = defaultdict(list), defaultdict(list)
    quality = torch.zeros_like(predictions.objectness)
    for image, objects in enumerate(OBJECTS):
        for (box, label), (index, anchor) in itertools.product(objects, enumerate(each_anchor(model))):
            (x1, y1, x2, y2), (level, stride, column, row, (w, h)) = box, anchor
            dx, dy = abs((x1 + x2) / 2 / stride - column - 0.5), abs((y1 + y2) / 2 / stride - row - 0.5)
            if 1 / 4 < (x2 - x1) / w < 4 and 1 / 4 < (y2 - y1) / h < 4 and min(dx, dy) < 0.5 and max(dx, dy) < 1:
                box_losses[level].append(complete_box_iou_loss(predictions.boxes[image, index], torch.tensor(box)))
                class_losses[level].append(class_loss(predictions.logits[image, index], label) / 3)
                quality[image, index] = max(quality[image, index], 1 - box_losses[level][-1])
    levels = F.binary_cross_entropy_with_logits(predictions.objectness, quality, reduction="none").split(
        [3 * count for count in grid.counts], dim=1
    )
    objectness = sum(gain * level.mean() for gain, level in zip((4, 1, 0.4), levels, strict=True))
    expected = {
        "loss_box": 64 * 0.05 * sum(torch.stack(level).mean() for level in box_losses.values()),
        "loss_cls": 64 * 0.5 * 3 / 80 * sum(torch.stack(level).mean() for level in class_losses.values()),
        "loss_objectness": 64 * HEIGHT * WIDTH / 640**2 * objectness,
    }
    assert len(box_losses) == 3
    torch.testing.assert_close(model.head.losses(predictions, grid, targets, model.assigner), expected)


@torch.no_grad()
def test_the_best_candidates_are_the_best_products():
    model = build(V5, [*SMALL, "model.score_threshold=0"]).eval()
    images, sizes = torch.randn(1, 3, 64, 96), torch.tensor([[64, 96]])
    logits, _, objectness = model.predict(images, sizes)[0]
    scores, slots = (logits.sigmoid() * objectness.sigmoid()[..., None]).flatten().sort(descending=True)
    found = model.candidates(images, sizes)
    torch.testing.assert_close(found.scores[0], scores)
    assert found.classes[0, 0] == slots[0] % 3


@torch.no_grad()
def test_folded_norms_give_what_timms_layers_give():
    backbone, images = build(V5, ["model.backbone.channels=16"]).backbone, torch.randn(2, 3, 64, 64)
    backbone.train()(images)
    units = [layer for layer in backbone.eval().modules() if isinstance(layer, ConvNormAct)]
    assert all(type(layer) is Unit and layer.bn.running_mean.any() for layer in units[:3] + units[-3:])
    folded = backbone(images)
    for layer in units:
        layer.__class__ = ConvNormAct
    torch.testing.assert_close(folded, backbone(images))


def test_yolov5s_trunk_needs_no_download_and_takes_weights_from_a_file(tmp_path):
    model, weights = build(V5), timm.create_model("yolov5s_darknet").state_dict()
    load_initial_weights(model, "pretrained", ["a"])
    save_file(weights, tmp_path / "trunk.safetensors")
    load_initial_weights(model, str(tmp_path / "trunk.safetensors"), ["a"])
    loaded = model.backbone.trunk.body.stages_2.conv_down.conv.weight
    assert torch.equal(loaded, weights["stages.2.conv_down.conv.weight"])


def test_class_parameters_are_those_that_change_with_the_classes():
    three, five = build(V4, SMALL), build(V4, [*SMALL, "model.num_classes=5"]).state_dict()
    changed = {key for key, tensor in three.state_dict().items() if tensor.shape != five[key].shape}
    assert {key: rows.tolist() for key, rows in three.class_parameters(5).items()} == dict.fromkeys(
        changed, [0, 1, 2, 3, 4] * 3
    )
