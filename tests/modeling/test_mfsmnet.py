import statistics

import pytest
import torch
from torch.nn import functional as F
from torchvision import ops

from multiscaledet import load_config
from multiscaledet.modeling.batches import Targets
from multiscaledet.modeling.dense.anchors import Grid
from multiscaledet.modeling.dense.assigners import ASM, anchor_quality
from multiscaledet.modeling.dense.losses import focal_loss
from multiscaledet.modeling.dense.msem import MSEM, SEM
from multiscaledet.modeling.dense.pyramid import adopt_msem_placement
from tests.helpers import TINY_TRUNK, labelled_image, model_of, random_boxes, randomize


@pytest.mark.parametrize(("row", "millions"), [("baseline", 32.07), ("asm", 32.07), ("msem", 32.90), ("ours", 32.90)])
def test_trained_parameters(row, millions):
    with torch.device("meta"):
        model = model_of(load_config(f"mfsmnet/table1/{row}.py"))
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) / 1e6 == pytest.approx(millions, abs=0.006)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_sem_is_equation_4(with_gradients):
    torch.manual_seed(0)
    sem, x = SEM(8), torch.randn(2, 8, 15, 16)
    assert torch.equal(sem(x), x)
    w = randomize(sem).state_dict()

    def one_by_one(y, name):
        return F.group_norm(
            F.conv2d(y, w[f"{name}.conv.weight"]), 2, w[f"{name}.norm.weight"], w[f"{name}.norm.bias"]
        ).relu()

    d = one_by_one(F.conv2d(x, w["depthwise.weight"], padding=1, groups=8), "pointwise")
    p = sum(F.max_pool2d(one_by_one(x, "reduce"), k, 1, k // 2) for k in (1, 5, 9, 13)) / 4
    expected = x + F.conv2d(torch.cat([d + p, d, p], 1), w["fuse.weight"], w["fuse.bias"])
    with torch.set_grad_enabled(with_gradients):
        torch.testing.assert_close(sem(x), expected)


def test_msem_before_the_sum():
    small = [f"trunk={TINY_TRUNK}", "model.backbone.channels=16"]
    fpn = randomize(model_of(load_config("mfsmnet/table1/ours.py", small))).backbone
    images = torch.randn(1, 3, 128, 160)
    c3, c4, c5 = (fpn.sems[i](fpn.lateral[i](x)) for i, x in enumerate(fpn.trunk(images).values()))
    c4 = c4 + F.interpolate(c5, scale_factor=2.0)
    c3 = c3 + F.interpolate(c4, scale_factor=2.0)
    p3, p4, p5 = (smooth(x) for smooth, x in zip(fpn.smooth, (c3, c4, c5), strict=True))
    p6 = fpn.extra[0](p5)
    expected = [p3, p4, p5, fpn.sems[3](p6), fpn.sems[4](fpn.extra[1](p6))]
    torch.testing.assert_close(list(fpn(images).values()), expected)


@pytest.mark.parametrize(
    "config",
    ["quickstart.py", "cut_down/table1/ours.py", *(f"mfsmnet/table{number}/ours.py" for number in (1, 2, 3))],
)
def test_every_mfsmnet_config_has_msem_before_the_sum(config):
    model = load_config(config).model
    assert (model.backbone.msem, model.neck) == (True, None)


def test_weights_with_msem_after_the_sum_keep_it_there():
    small = [f"trunk={TINY_TRUNK}", "model.backbone.channels=16"]
    after, model = (model_of(load_config(f"mfsmnet/table1/{row}.py", small)) for row in ("asm", "ours"))
    after.neck = MSEM(channels=16)
    state = randomize(after).state_dict()
    adopt_msem_placement(model, state)
    model.load_state_dict(state)
    batch = [labelled_image([[10, 10, 70, 60]])]
    torch.testing.assert_close(model(batch), after(batch))


def test_anchor_quality_by_hand():
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 6, 6]])
    quality = anchor_quality(torch.tensor([0.5, 0.9, 0.9]), boxes, torch.tensor([0.0, 0, 2, 2]))
    assert quality.tolist() == pytest.approx([0.5, 0.9 * (1 / 7 - 1 / 9), 0])


def naive_asm(grid, anchors, gt_boxes, gt_classes, logits, boxes):
    """docs/methods.md's steps, one object at a time: {anchor: object}, and the discarded anchors."""
    claims, candidates, inside_any = {}, [], set()
    for index, (box, label) in enumerate(zip(gt_boxes, gt_classes, strict=True)):
        distance = (grid.points - (box[:2] + box[2:]) / 2).norm(dim=1)
        levels = torch.arange(len(anchors)).split(grid.counts)
        near = [a for level in levels for a in sorted(level.tolist(), key=lambda a: distance[a])[:9]]
        quality = (logits[:, label].sigmoid() * ops.distance_box_iou(boxes, box[None])[:, 0].clamp(min=0)).tolist()
        cut = statistics.mean(quality[a] for a in near) + statistics.stdev(quality[a] for a in near)
        candidates.append({a: (quality[a], ops.box_iou(anchors[a][None], box[None]).item()) for a in near})
        for a in near:
            if (grid.points[a] > box[:2] + 0.01).all() and (grid.points[a] < box[2:] - 0.01).all():
                inside_any.add(a)
                if quality[a] > 0 and quality[a] >= cut and quality[a] > claims.get(a, (0,))[0]:
                    claims[a] = (quality[a], index)
    owners = {a: index for a, (_, index) in claims.items()}
    for index, scored in enumerate(candidates):
        if index not in owners.values():
            owners[max((a for a in scored if a not in claims), key=scored.get)] = index
    return owners, inside_any - set(owners)


@pytest.mark.parametrize("seed", range(6))
def test_asm_equals_a_naive_version(seed):
    generator = torch.Generator().manual_seed(seed)
    features = [torch.empty(1, 1, 128 // stride, 128 // stride) for stride in (8, 16, 64)]
    grid = Grid(features, (8, 16, 64), torch.tensor([[128, 128]]), 32)
    anchors = grid.squares(4)
    gt_boxes = torch.cat([random_boxes(generator, 4, span=60, side=60), torch.tensor([[1.0, 122, 4, 125.5]])])
    gt_classes = torch.randint(3, (5,), generator=generator)
    logits = torch.randn(len(anchors), 3, generator=generator)
    boxes = anchors + 3 * torch.randn(anchors.shape, generator=generator)
    targets = Targets(F.pad(gt_boxes, (0, 0, 0, 1))[None], F.pad(gt_classes, (0, 1), value=-1)[None])

    found = ASM()(grid, anchors, targets, logits[None], boxes[None])
    owners, discarded = naive_asm(grid, anchors, gt_boxes, gt_classes, logits, boxes)
    chosen, objects = found.anchors[found.positive], found.positive.nonzero()[:, 1]
    assert sorted(zip(chosen.tolist(), objects.tolist(), strict=True)) == sorted(owners.items())
    assert set((~found.counted[0]).nonzero()[:, 0].tolist()) == discarded
    expected = ops.distance_box_iou(boxes[chosen], gt_boxes[objects]).diagonal().clamp(min=0)
    torch.testing.assert_close(found.quality[found.positive], expected)
    assert ASM(discard="none")(grid, anchors, targets, logits[None], boxes[None]).counted.all()


def test_focal_loss_equals_torchvision():
    logits, labels = torch.randn(1, 6, 3), torch.zeros(1, 6, 3)
    labels[0, 2, 1] = 1
    counted = torch.tensor([[True] * 5 + [False]])
    ours = focal_loss(logits, counted, logits[0, 2:4, 1], torch.tensor([True, False]))
    torch.testing.assert_close(ours, ops.sigmoid_focal_loss(logits, labels)[counted].sum())


def test_each_switch_changes_what_it_names():
    small = [f"trunk={TINY_TRUNK}", "model.backbone.channels=16"]
    models = {
        row: model_of(load_config(f"mfsmnet/table1/{row}.py", small)) for row in ("baseline", "msem", "asm", "ours")
    }
    assert {row: (bool(model.backbone.sems), isinstance(model.assigner, ASM)) for row, model in models.items()} == {
        "baseline": (False, False),
        "msem": (True, False),
        "asm": (False, True),
        "ours": (True, True),
    }
    batch = [labelled_image([[10, 10, 70, 60], [80, 40, 100, 70]])]
    for model in models.values():
        model.load_state_dict(models["baseline"].state_dict(), strict=False)
    losses = {row: sum(model(batch).values()).item() for row, model in models.items()}
    assert losses["msem"] == pytest.approx(losses["baseline"])  # it starts as the identity
    assert losses["asm"] != pytest.approx(losses["baseline"])
    randomize(models["msem"].backbone.sems)
    assert sum(models["msem"](batch).values()).item() != pytest.approx(losses["baseline"])
