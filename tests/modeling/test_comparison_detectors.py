"""The one-stage comparison detectors. `make parity` checks their values against MMDetection."""

import math

import pytest
import torch

from multiscaledet import load_config
from multiscaledet.modeling.batches import Targets
from multiscaledet.modeling.dense.anchors import Grid
from multiscaledet.modeling.dense.fcos import EdgeRanges
from multiscaledet.modeling.dense.foveabox import Fovea
from multiscaledet.modeling.dense.free_anchor import AnchorBags
from multiscaledet.modeling.dense.fsaf import CenterRegion
from multiscaledet.modeling.dense.head import Predictions
from multiscaledet.modeling.dense.labels import MaxIoU
from multiscaledet.modeling.dense.layers import ConvAtPoints
from multiscaledet.modeling.parts import describe
from multiscaledet.ops.boxes import iou
from multiscaledet.weights.checkpoint import build_model

# Millions of trained parameters in the second paper's Table 3; FSAF's and FreeAnchor's are MMDetection's.
PARAMETERS = {
    "retinanet": 37.7,
    "fsaf": 36.19,
    "reppoints": 36.6,
    "fcos": 32.0,
    "atss": 32.1,
    "foveabox": 36.2,
    "gfl": 32.2,
    "vfnet": 32.7,
    "free_anchor": 37.74,
}
each_detector = pytest.mark.parametrize("name", PARAMETERS)


def build(name, *overrides):
    torch.manual_seed(0)
    return build_model(describe(load_config(f"mfsmnet/table3/{name}.py", overrides).model))


def small(name):
    return build(name, "trunk=test_resnet", "model.backbone.channels=8", "model.head.depth=1", "model.num_classes=3")


def random_targets(count, side=90):
    corners = torch.rand(2, count, 2) * side * 0.6
    boxes = torch.cat([corners, corners + 3 + torch.rand(2, count, 2) * side * 0.37], dim=-1)
    return Targets(boxes, torch.randint(3, (2, count)))


def one_image(boxes, classes):
    return Targets(torch.tensor([boxes], dtype=torch.float32), torch.tensor([classes]))


def make_grid(side=128):
    strides = [8, 16, 32, 64, 128]
    return Grid([torch.empty(1, 1, side // s, side // s) for s in strides], strides, torch.tensor([[side, side]]), 32)


def positives(grid, labels):
    cells = torch.cat([grid.strides, grid.points, labels.objects[0, :, None]], dim=1)[labels.positive[0]]
    return set(map(tuple, cells.long().tolist()))  # stride, x, y, object


@pytest.mark.parametrize("name", [*PARAMETERS, "ours"])
def test_trained_parameters_match_the_paper(name):
    with torch.device("meta"):
        model = build(name)
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    assert trained / 1e6 == pytest.approx(PARAMETERS.get(name, 32.9), abs=0.1)


@each_detector
@pytest.mark.parametrize("objects", [0, 20])
def test_every_parameter_gets_a_finite_gradient_in_bf16(name, objects):
    model = small(name)
    targets = random_targets(objects) if objects else Targets(torch.zeros(2, 1, 4), torch.full((2, 1), -1))
    with torch.autocast("cpu", torch.bfloat16):
        losses = model.losses(torch.randn(2, 3, 96, 96), torch.tensor([[96, 96], [90, 64]]), targets)
    assert all(loss.dtype == torch.float32 and 0 <= loss < math.inf for loss in losses.values())
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.requires_grad)


@each_detector
def test_padding_among_the_objects_changes_no_loss(name):
    model, images, sizes = small(name), torch.randn(2, 3, 96, 96), torch.tensor([[96, 96]] * 2)
    boxes, classes = targets = random_targets(5)
    padded = Targets(torch.cat([torch.zeros(2, 14, 4), boxes], 1), torch.cat([torch.full((2, 14), -1), classes], 1))
    torch.testing.assert_close(model.losses(images, sizes, padded), model.losses(images, sizes, targets))


@each_detector
def test_losses_never_read_a_value_on_the_host(name):
    model, targets = small(name), random_targets(3)
    predictions, _ = model.predict(torch.randn(2, 3, 128, 128), torch.tensor([[128, 128]] * 2))
    # Tensors on the meta device have no values, so .item(), nonzero() and masks as indices all raise.
    predictions = Predictions(*(None if field is None else field.to("meta") for field in predictions))
    strides = [8, 16, 32, 64, 128]
    sizes = torch.tensor([[128, 128]] * 2, device="meta")
    grid = Grid([torch.empty(2, 1, 128 // s, 128 // s) for s in strides], strides, sizes, 32)
    losses = model.head.to("meta").losses(predictions, grid, Targets(*(t.to("meta") for t in targets)), model.assigner)
    assert all(loss.is_meta and loss.shape == () for loss in losses.values())


def test_max_iou_equals_a_loop_over_the_objects():
    torch.manual_seed(0)
    anchors, targets = random_targets(300).boxes[0], random_targets(40)
    usable = torch.rand(2, 300) > 0.2
    labels = MaxIoU()(anchors[None], usable, targets)
    for image in range(2):
        overlap = iou(targets.boxes[image, :, None], anchors[usable[image]])
        best, objects = overlap.max(0)
        objects[best < 0.5] = -1
        for index, row in enumerate(overlap):
            objects[row == row.max()] = index
        assert labels.objects.where(labels.positive, -1)[image, usable[image]].tolist() == objects.tolist()
        assert labels.counted[image, usable[image]].tolist() == ((objects >= 0) | (best < 0.4)).tolist()
    assert not (labels.counted | labels.positive)[~usable].any()


def test_fcos_gives_a_cell_to_the_smallest_object_in_its_range():
    grid = make_grid()
    found = positives(grid, EdgeRanges()(grid, one_image([[0, 0, 24, 8], [10, 0, 14, 8], [0, 30, 100, 42]], [0, 1, 2])))
    # The long box's farthest edge is within 64 for centres at x = 36..60; from x = 8, 24, 72 and 88 it is further.
    wide = {(8, x, 32, 2) for x in (32, 40, 48, 56)} | {(16, x, 32, 2) for x in (0, 16, 64, 80)}
    assert found == {(8, 0, 0, 0), (8, 8, 0, 1), (8, 16, 0, 0)} | wide


def test_the_fovea_is_the_middle_of_the_box_on_each_level_that_suits_it():
    grid = make_grid()
    # Root area 40 suits strides 8 and 16. The fovea is 32..48, which holds the centres 36 and 44, and 40.
    found = positives(grid, Fovea()(grid, one_image([[20, 20, 60, 60]], [0])))
    assert found == {(8, x, y, 0) for x in (32, 40) for y in (32, 40)} | {(16, 32, 32, 0)}
    assert positives(grid, Fovea()(grid, one_image([[0, 0, 3, 3]], [0]))) == {(8, 0, 0, 0)}


def test_fsaf_ignores_the_class_of_the_object_that_lost_a_cell():
    grid = make_grid()
    labels, ignored = CenterRegion()(grid, one_image([[4, 4, 44, 44], [14, 14, 34, 34]], [2, 0]), 3)
    cell = 3 * 16 + 3  # at (24, 24) on stride 8, in both cores
    assert labels.positive[0, cell]
    assert labels.objects[0, cell] == 1
    assert ignored[0, cell].tolist() == [False, False, True]


def test_free_anchor_spares_a_box_by_how_near_it_is_to_the_best():
    boxes = torch.tensor([[[0, 0, 10, height] for height in (5.0, 7.0, 8.0)]])  # IoU 0.5, 0.7 and 0.8
    chances = AnchorBags().foreground(Predictions(torch.zeros(1, 3, 2), boxes), one_image([[0, 0, 10, 10]], [1]))
    torch.testing.assert_close(chances[0], torch.tensor([[0, 0], [0, 0.5], [0, 1]]))


def test_taps_two_cells_apart_are_a_dilated_convolution():
    layer, x = ConvAtPoints(4), torch.randn(1, 4, 5, 7)
    points = torch.tensor([[row, column] for row in (-2.0, 0, 2) for column in (-1.0, 0, 1)]).expand(1, 35, 9, 2)
    wanted = torch.nn.functional.conv2d(x, layer.weight, padding=(2, 1), dilation=(2, 1)).relu()
    torch.testing.assert_close(layer(x, points), wanted)
