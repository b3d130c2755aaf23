import pytest
import torch
from torchvision import ops

from multiscaledet import load_config
from multiscaledet.config import plain
from multiscaledet.engine.resuming import differences
from multiscaledet.modeling.batches import Detections, Targets
from multiscaledet.modeling.dense import labels
from multiscaledet.modeling.parts import describe
from multiscaledet.modeling.rcnn.matching import BoxLoss, sample
from multiscaledet.modeling.rcnn.region_features import Res5, VGGClassifier, region_features
from multiscaledet.modeling.rcnn.roi_heads import Regions, hardest
from multiscaledet.modeling.trunk import Trunk
from tests.helpers import TINY_TRUNK, labelled_image, model_of, random_boxes, randomize

SWITCHES = {
    "improve1": {"model.proposal_generator.channels", "model.proposal_generator.anchor_sizes"},
    "improve2": {"model.proposal_generator.box_loss", "model.roi_heads.box_loss"},
    "improve3": {"model.roi_heads.ohem"},
    "improve4": {
        "model.nms.method",
        "model.roi_heads.nms.method",
        "model.proposal_generator.test_nms.method",
        "model.proposal_generator.test_nms.iou_threshold",
    },
}
SWITCHES["improve5"] = set().union(*SWITCHES.values())
SWITCHES["ours"] = SWITCHES["improve5"] | {"augmentation.size", "augmentation.max_size", "test.sizes"}


def row(name, *overrides):
    return load_config(f"improved_faster_rcnn/table5/{name}.py", overrides)


@pytest.mark.parametrize("name", SWITCHES)
@pytest.mark.parametrize(("folder", "base"), [("improved_faster_rcnn", "resnet101"), ("cut_down", "resnet")])
def test_a_row_differs_from_the_plain_one_only_in_its_switches(folder, base, name):
    def settings(row):
        cfg = load_config(f"{folder}/table5/{row}.py")
        return {"model": describe(cfg.model), **{key: plain(cfg[key]) for key in ("augmentation", "test", "optimizer")}}

    assert {change.split()[0] for change in differences(settings(base), settings(name))} == SWITCHES[name]


def test_each_switch_changes_what_it_names():
    batch = [labelled_image([[10, 10, 110, 90], [80, 40, 100, 70]])]

    def behaviour(name):
        model = model_of(row(name, f"trunk={TINY_TRUNK}", "model.num_classes=2", "model.roi_heads.regions_per_image=8"))
        losses = {key: value.item() for key, value in model(batch).items()}
        return model, {**losses, "detections": model.eval()(batch)[0]["instances"].scores.tolist()}

    model, base = behaviour("resnet101")
    changed = {
        "improve2": {"loss_rpn_loc", "loss_box"},
        "improve3": {"loss_cls", "loss_box"},
        "improve4": {"detections"},
    }
    for name, keys in changed.items():
        assert {key for key, value in behaviour(name)[1].items() if value != base[key]} == keys
    rpns = model.proposal_generator, behaviour("improve1")[0].proposal_generator
    assert [(len(rpn.cell_anchors), rpn.rpn_head.conv.out_channels) for rpn in rpns] == [(9, 512), (12, 256)]
    assert ops.box_area(rpns[1].cell_anchors).sqrt().round().tolist() == [64] * 3 + [128] * 3 + [256] * 3 + [512] * 3


def test_diou_loss_by_hand():
    # The deltas move the reference half its width to the right and down: to [1, 1, 3, 3].
    box, deltas = torch.tensor([[[0.0, 0, 2, 2]] * 2]), torch.tensor([[[5.0, 5, 0, 0]] * 2]).bfloat16()
    loss = BoxLoss("diou", (10, 5), beta=1)(deltas, box, box, torch.tensor([[True, False]]))
    assert loss.dtype == torch.float32
    assert loss[0].tolist() == pytest.approx([1 - 1 / 7 + 2 / 18, 0])


def test_ohem_choice_by_hand():
    boxes = torch.tensor([[[0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 10, 6], [20, 0, 30, 10], [40, 0, 50, 10]]]).float()
    indices, filled = hardest(boxes, torch.tensor([[4.0, 5.0, 3.0, 0.0, 1.0]]), 5)
    assert indices[filled].tolist() == [1, 2, 4, 3]  # box 0 is a near copy of the harder box 1


def test_ohem_trains_on_the_highest_losses_of_its_pool():
    heads = randomize(model_of(row("improve3", f"trunk={TINY_TRUNK}", "model.roi_heads.ohem_pool=30")).roi_heads)
    heads.regions_per_image = 6
    generator = torch.Generator().manual_seed(0)
    x, boxes = torch.randn(1, heads.features.body[0].conv1.in_channels, 10, 10), random_boxes(generator, 1, 40)
    targets = Targets(boxes[:, :2] + 1, torch.tensor([[3, 4]]))
    pool = heads.label(Detections(boxes, torch.ones(1, 40), torch.zeros(1, 40)), targets)
    assert torch.equal(pool.boxes, torch.cat([boxes[:, :30], targets.boxes], dim=1))
    losses = sum(heads.region_losses(x, pool))[0].detach()
    assert torch.equal(heads.choose(x, pool).boxes[0], pool.boxes[0, ops.nms(pool.boxes[0], losses, 0.7)[:6]])


def test_ohem_with_diou_takes_a_false_alarm_before_a_loose_positive():
    heads = model_of(
        row("improve5", f"trunk={TINY_TRUNK}", "model.num_classes=1", "model.roi_heads.regions_per_image=1")
    ).roi_heads
    heads.predict = lambda *_: (torch.tensor([[[4.0, 0], [1.0, 0]]]), torch.zeros(1, 2, 1, 4))
    boxes, gt_boxes = torch.tensor([[[0.0, 0, 10, 6], [50, 50, 60, 60]]]), torch.tensor([[[0.0, 0, 10, 10]] * 2])
    regions = Regions(boxes, gt_boxes, torch.tensor([[0, 1]]), torch.tensor([[True, True]]))
    assert heads.choose(None, regions).gt_classes.tolist() == [[1]]  # a loss of 1.31, against 0.02 + 0.42


@pytest.mark.parametrize("pairs_at_once", [1, 10**6])
def test_matching_over_many_objects(pairs_at_once, monkeypatch):
    monkeypatch.setattr(labels, "_PAIRS_AT_ONCE", pairs_at_once)
    generator = torch.Generator().manual_seed(0)
    boxes, gt_boxes = random_boxes(generator, 1, 300), random_boxes(generator, 1, 150)
    overlap, objects, best_for = labels.match(boxes, Targets(gt_boxes, torch.zeros(1, 150)))
    pairwise = ops.box_iou(gt_boxes[0], boxes[0])
    torch.testing.assert_close((overlap[0], objects[0]), tuple(pairwise.max(0)))
    last_object = {box: index for index, box in enumerate(pairwise.argmax(1).tolist())}
    assert best_for[0].tolist() == [last_object.get(box, -1) for box in range(300)]


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"), [(0, 0, (0, 0)), (1, 30, (1, 7)), (9, 30, (2, 6)), (9, 3, (2, 3))]
)
def test_sampling(positives, negatives, expected):
    kinds = torch.tensor([[1] * positives + [0] * negatives + [-1] * 5])
    indices, filled = sample(kinds == 1, kinds == 0, 8, 0.25)
    assert sorted(kinds[0, indices[filled]].tolist(), reverse=True) == [1] * expected[0] + [0] * expected[1]


@pytest.mark.parametrize("trunk", ["resnet18", "resnet26", "resnet26d", "vgg11"])
def test_trunk_and_region_features_equal_timms_plain_layers(trunk):
    torch.manual_seed(0)
    backbone, head = randomize(Trunk(name=trunk, strides=[16])), randomize(region_features(trunk))
    images, boxes = torch.randn(2, 3, 64, 80), random_boxes(torch.Generator().manual_seed(0), 2, 2, span=20, side=40)
    fast = head(backbone(images)["stride16"], boxes)
    crops = ops.roi_align(
        backbone.body(images)[0], list(boxes), 14 if isinstance(head, Res5) else 7, 1 / 16, aligned=True
    )
    assert isinstance(head, VGGClassifier if trunk == "vgg11" else Res5)
    plain = head.body(crops).mean((2, 3)).view_as(fast)
    trained = [p for p in (*backbone.parameters(), *head.parameters()) if p.requires_grad and p.numel() < 1e7]
    for ours, theirs in zip(
        *((y, *torch.autograd.grad(y.square().sum(), trained)) for y in (fast, plain)), strict=True
    ):
        assert (ours - theirs).norm() <= 5e-3 * theirs.norm()
    with torch.no_grad():
        assert (head(backbone(images)["stride16"], boxes) - plain).norm() <= 1e-5 * plain.norm()
