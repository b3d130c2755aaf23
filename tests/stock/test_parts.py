"""Each of the papers' ideas in the model zoo's configs, against Detectron2's own models and naive versions."""

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch.nn import functional as F
from torchvision import ops

from multiscaledet import InputError, add_config
from multiscaledet.modeling.dense.assigners import ASM
from multiscaledet.modeling.stock.keys import flatten
from tests.helpers import randomize
from tests.stock.zoo import (
    DIOU,
    HEADS,
    MSEM,
    OHEM,
    RPN,
    ZOO,
    batch,
    detections_of,
    improved,
    losses_of,
    zoo_config,
    zoo_model,
)

RCNNS = [name for name in ZOO if name != "retinanet"]
MFSMNET = "MODEL.META_ARCHITECTURE MFSMNet"


def naive_soft_nms(boxes, scores, groups, floor, count):
    """The first paper's Equation 2, one box at a time: the indices and their scores."""
    overlaps = ops.box_iou(boxes, boxes) * (groups[:, None] == groups)
    scores, kept = scores.clone(), {}
    while len(kept) < count and scores.max() >= floor:
        best = int(scores.argmax())
        kept[best] = float(scores[best])
        scores = torch.where((overlaps[best] >= 0.5) & (scores > 0), scores * (1 - overlaps[best]), scores)
        scores[best] = -1
    return list(kept), torch.tensor(list(kept.values()))


def test_add_config_changes_no_stock_key_and_can_be_repeated():
    cfg = get_cfg()
    add_config(cfg)
    assert dict(flatten(get_cfg())).items() <= dict(flatten(cfg)).items()
    cfg.MODEL.NMS.METHOD = "linear"
    add_config(cfg)
    assert cfg.MODEL.NMS.METHOD == "linear"


@pytest.mark.parametrize("name", ZOO)
def test_with_the_switches_off_it_is_the_stock_model(name):
    stock = zoo_model(name)
    ours = zoo_model(name, improved(name), like=stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    expected = detections_of(stock)
    assert len(expected["scores"]) > 5
    torch.testing.assert_close(detections_of(ours), expected, rtol=0, atol=0)
    torch.testing.assert_close(losses_of(ours), losses_of(stock), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["fpn", "mask_c4", "mask", "keypoint", "cascade", "agnostic", "retinanet"])
def test_soft_nms_on_detections(name):
    unsuppressed = "MODEL.ROI_HEADS.NMS_THRESH_TEST 1.0 MODEL.RETINANET.NMS_THRESH_TEST 1.0"
    stock = zoo_model(name, f"{unsuppressed} TEST.DETECTIONS_PER_IMAGE 1000")
    candidates = detections_of(stock)
    kept, scores = naive_soft_nms(candidates["pred_boxes"], candidates["scores"], candidates["pred_classes"], 0.05, 999)
    assert not torch.equal(scores, candidates["scores"][kept])
    options = f"{improved(name)} MODEL.NMS.METHOD linear TEST.DETECTIONS_PER_IMAGE 1000"
    found = detections_of(zoo_model(name, options, like=stock))
    assert found.keys() == candidates.keys()
    torch.testing.assert_close(found["scores"], scores)
    torch.testing.assert_close(found["pred_boxes"], candidates["pred_boxes"][kept])
    assert torch.equal(found["pred_classes"], candidates["pred_classes"][kept])
    if "pred_masks" in found:
        assert (found["pred_masks"] != candidates["pred_masks"][kept]).float().mean() < 1e-4


@pytest.mark.parametrize("name", ["fpn", "c4"])
def test_soft_nms_on_proposals(name):
    model = zoo_model(name, f"{RPN} MODEL.RPN.SOFT_NMS.TEST True MODEL.PROPOSAL_GENERATOR.MIN_SIZE 20").eval()
    rpn, images = model.proposal_generator, model.preprocess_image(batch()[:1])
    with torch.no_grad():
        features = model.backbone(images.tensor)
        (found,), _ = rpn(images, features)
        maps = [features[level] for level in rpn.in_features]
        levels = []
        for level, (anchors, logits, deltas) in enumerate(
            zip(rpn.anchor_generator(maps), *rpn.rpn_head(maps), strict=True)
        ):
            logits, deltas = logits.permute(0, 2, 3, 1).flatten(), deltas.permute(0, 2, 3, 1).reshape(-1, 4)
            boxes = ops.clip_boxes_to_image(rpn.box2box_transform.apply_deltas(deltas, anchors.tensor), (96, 128))
            best = logits.argsort(descending=True)[:50]
            best = best[(boxes[best, 2:] - boxes[best, :2]).amin(1) > 20]
            levels.append((boxes[best], logits[best].sigmoid(), torch.full_like(best, level)))
    boxes, scores, groups = map(torch.cat, zip(*levels, strict=True))
    kept, scores = naive_soft_nms(boxes, scores, groups, 0, 40)
    torch.testing.assert_close(found.objectness_logits.sigmoid(), scores, atol=1e-5, rtol=0)
    strong = scores > 1e-4  # the rest tie at 0
    torch.testing.assert_close(found.proposal_boxes.tensor[strong], boxes[kept][strong])
    torch.testing.assert_close(losses_of(model), losses_of(zoo_model(name, "MODEL.PROPOSAL_GENERATOR.MIN_SIZE 20")))


def naive_region_losses(heads, features, boxes, target, index, diou):
    """(R,) class and box losses of one image's regions, from the stock layers."""
    maps = [features[name][[index]] for name in heads.in_features]
    if hasattr(heads, "res5"):
        vectors = heads.res5(heads.pooler(maps, [Boxes(boxes)])).mean((2, 3))
    else:
        vectors = heads.box_head(heads.box_pooler(maps, [Boxes(boxes)]))
    logits, deltas = heads.box_predictor(vectors)
    transform, classes, box_losses = heads.box_predictor.box2box_transform, [], []
    for box, box_deltas in zip(boxes[:, None], deltas, strict=True):
        overlaps = ops.box_iou(box, target.gt_boxes.tensor)[0]
        if not (overlaps >= 0.5).any():
            classes.append(4)
            box_losses.append(0)
            continue
        gt_box, label = target.gt_boxes.tensor[overlaps.argmax()][None], int(target.gt_classes[overlaps.argmax()])
        own = box_deltas.view(-1, 1, 4).expand(4, 1, 4)[label]
        classes.append(label)
        if diou:
            box_losses.append(float(ops.distance_box_iou_loss(transform.apply_deltas(own, box), gt_box)))
        else:
            box_losses.append(float((own - transform.get_deltas(box, gt_box)).abs().sum()))
    return F.cross_entropy(logits, torch.tensor(classes), reduction="none"), torch.tensor(box_losses)


@pytest.mark.parametrize("diou", [False, True])
@pytest.mark.parametrize("name", ["fpn", "c4", "mask", "agnostic"])
@torch.no_grad()
def test_ohem_and_diou_give_the_losses_of_the_hardest_regions(name, diou):
    model = zoo_model(name, f"{HEADS} {OHEM} MODEL.ROI_HEADS.OHEM.POOL 35 {DIOU if diou else ''}")
    model.roi_heads.box_predictor.cls_score.bias[[1, 3]] = -3  # so that the objects are among the hard regions
    images, targets = model.preprocess_image(batch()), [item["instances"] for item in batch()]
    features = model.backbone(images.tensor)
    with EventStorage():
        proposals, _ = model.proposal_generator(images, features, targets)
        _, losses = model.roi_heads(images, features, proposals, targets)
    chosen = []
    for index, (image, target) in enumerate(zip(proposals, targets, strict=True)):
        boxes = torch.cat([image.proposal_boxes.tensor[:35], target.gt_boxes.tensor])
        pair = torch.stack(naive_region_losses(model.roi_heads, features, boxes, target, index, diou))
        chosen.append(pair[:, ops.nms(boxes, pair.sum(0), 0.7)[:16]])
    expected = torch.cat(chosen, dim=1).mean(1)
    assert expected[1] > 0
    torch.testing.assert_close(torch.stack([losses["loss_cls"], losses["loss_box_reg"]]), expected)


@pytest.mark.parametrize("name", RCNNS)
def test_every_layer_learns_with_ohem_under_autocast(name):
    model = zoo_model(name, f"{improved(name)} {OHEM} MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 300")
    with torch.autocast("cpu", torch.bfloat16, enabled=name == "fpn"):
        losses = losses_of(model)
    assert losses.keys() == losses_of(zoo_model(name)).keys()
    sum(losses.values()).backward()
    assert all(layer.training for layer in model.roi_heads.modules())
    assert all(p.grad.any() for p in model.roi_heads.parameters() if p.dim() > 1)


def test_ohem_on_an_image_without_proposals():
    model = zoo_model("fpn", f"{HEADS} {OHEM}")
    images, targets = model.preprocess_image(batch()), [item["instances"] for item in batch()]
    empty = [
        Instances(t.image_size, proposal_boxes=Boxes(torch.zeros(0, 4)), objectness_logits=torch.zeros(0))
        for t in targets
    ]
    with EventStorage():
        regions, _ = model.roi_heads(images, model.backbone(images.tensor), empty, targets)
    assert [sorted(image.gt_classes.tolist()) for image in regions] == [[1, 3], []]


def test_diou_in_the_rpn():
    model = zoo_model("fpn", f"{RPN} {DIOU}")
    anchors, gt_boxes = [Boxes(torch.tensor([[0.0, 0, 2, 2]]))], [torch.tensor([[0.0, 0, 2, 2]])]
    deltas = [torch.tensor([[[0.5, 0.5, 0, 0]]])]  # to [1, 1, 3, 3]
    with EventStorage():
        losses = model.proposal_generator.losses(anchors, [torch.zeros(1, 1)], [torch.ones(1)], deltas, gt_boxes)
    assert 256 * losses["loss_rpn_loc"].item() == pytest.approx(1 - 1 / 7 + 2 / 18)


@pytest.mark.parametrize(("name", "sizes", "count"), [("c4", "[[64,128,256,512]]", 12), ("fpn", "[[16,32]]", 6)])
def test_anchors_and_the_rpn_head(name, sizes, count):
    options = f"{RPN} MODEL.ANCHOR_GENERATOR.SIZES {sizes} MODEL.RPN.CONV_DIMS [6]"
    stock = zoo_model(name, options)
    ours = zoo_model(name, f"{options} MODEL.RPN.HEAD_NAME ImprovedRPNHead", like=stock)
    assert ours.proposal_generator.rpn_head.objectness_logits.weight.shape == (count, 6, 1, 1)
    torch.testing.assert_close(losses_of(ours), losses_of(stock))


@pytest.mark.parametrize("name", ["fpn", "c4", "dc5", "mask", "retinanet"])
def test_msem_starts_as_the_stock_model_and_learns(name):
    stock = zoo_model(name)
    ours = zoo_model(name, MSEM, like=stock)
    torch.testing.assert_close(detections_of(ours)["scores"], detections_of(stock)["scores"])
    sum(losses_of(ours).values()).backward()
    assert ours.backbone.sems[0].fuse.weight.grad.any()
    assert all(parameter.grad is not None for parameter in ours.backbone.sems.parameters())


@pytest.mark.parametrize(("options", "share"), [("", 1), ("MODEL.FPN.FUSE_TYPE avg MODEL.FPN.NORM BN", 0.5)])
def test_msem_comes_before_the_sum(options, share):
    fpn = zoo_model("retinanet", f"{MSEM} {options}").backbone
    randomize(fpn.sems)
    images = torch.randn(2, 3, 128, 160)
    maps = fpn.bottom_up(images)
    c3, c4, c5 = (fpn.sems[n - 3](getattr(fpn, f"fpn_lateral{n}")(maps[f"res{n}"])) for n in (3, 4, 5))
    c4 = share * (c4 + F.interpolate(c5, scale_factor=2.0))
    c3 = share * (c3 + F.interpolate(c4, scale_factor=2.0))
    p6, p7 = fpn.top_block(maps["res5"])
    expected = [fpn.fpn_output3(c3), fpn.fpn_output4(c4), fpn.fpn_output5(c5), fpn.sems[3](p6), fpn.sems[4](p7)]
    torch.testing.assert_close(list(fpn(images).values()), expected)


@pytest.mark.parametrize("options", ["", MSEM])
@pytest.mark.parametrize("name", ["fpn", "retinanet"])
def test_mfsmnet_keeps_a_zoo_backbone(name, options):
    stock, ours = zoo_model(name), zoo_model(name, f"{MFSMNET} {options}")
    assert isinstance(ours.assigner, ASM) and ours.num_classes == 4
    assert (len(ours.backbone.sems), ours.neck) == (5, None)
    missing, _ = ours.load_state_dict(stock.state_dict(), strict=False)
    assert all(key.startswith(("head.", "backbone.sems.")) for key in missing)
    torch.testing.assert_close(ours.stack_images(batch())[0], stock.preprocess_image(batch()).tensor)
    with pytest.raises(InputError, match="did not fit"):
        detections_of(ours)
    plain = zoo_model(name, f"{MFSMNET} MODEL.MFSMNET.MSEM False MODEL.MFSMNET.ASM False")
    plain.load_state_dict(ours.state_dict(), strict=False)
    assert not hasattr(plain.backbone, "sems")
    assert losses_of(plain)["loss_cls"] != losses_of(ours)["loss_cls"]
    plain.assigner = ASM()  # which tests/modeling/test_mfsmnet.py compares with a naive version
    torch.testing.assert_close(losses_of(plain), losses_of(ours))


@BACKBONE_REGISTRY.register()
class PooledPyramid(Backbone):
    def __init__(self, cfg, input_shape):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 8, 8, stride=8)
        self._out_features = ["fine", "coarse"]
        self._out_feature_channels, self._out_feature_strides = {"fine": 8, "coarse": 8}, {"fine": 8, "coarse": 16}

    def forward(self, images):
        x = self.conv(images)
        return {"fine": x, "coarse": F.max_pool2d(x, 2)}


def test_mfsmnet_on_another_projects_pyramid():
    model = zoo_model("retinanet", f"{MFSMNET} MODEL.BACKBONE.NAME PooledPyramid MODEL.MFSMNET.SCORE_THRESH_TEST 0.0")
    assert len(model.neck.levels) == 2
    assert all(loss.isfinite() for loss in losses_of(model).values())
    assert len(detections_of(model)["scores"]) == 30


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cascade", HEADS, "ImprovedCascadeROIHeads"),
        ("fpn", f"{RPN} {OHEM}", "OHEM.ENABLED.*ROI_HEADS.NAME ImprovedROIHeads"),
        ("fpn", f"{HEADS} MODEL.RPN.SOFT_NMS.TEST True", "SOFT_NMS.TEST.*ImprovedRPN"),
        ("fpn", f"{HEADS} {OHEM} MODEL.ROI_HEADS.POSITIVE_FRACTION 0.5", "POSITIVE_FRACTION"),
        ("fpn", f"{HEADS} {OHEM} MODEL.ROI_HEADS.OHEM.POOL 0", "POOL"),
        ("fpn", f"{HEADS} {OHEM} MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE ciou", "BBOX_REG_LOSS_TYPE"),
        ("fpn", f"{HEADS} MODEL.NMS.METHOD soft", "linear, gaussian"),
        ("fpn", f"{HEADS} MODEL.TRUNK.NAME resnet18", "MODEL.TRUNK.NAME"),
        ("fpn", "MODEL.META_ARCHITECTURE ImprovedFasterRCNN", "GeneralizedRCNN"),
        ("retinanet", f"{MSEM} MODEL.NMS.METHOD linear", "ImprovedRetinaNet"),
        ("retinanet", f"{MFSMNET} {OHEM}", "no proposals"),
        ("retinanet", f"{MFSMNET} MODEL.RETINANET.FOCAL_LOSS_GAMMA 1.0", "FOCAL_LOSS_GAMMA"),
        ("retinanet", f"{MFSMNET} MODEL.MFSMNET.NUM_CLASSES 3", "must agree"),
        ("retinanet", f"{MFSMNET} MODEL.ANCHOR_GENERATOR.SIZES [[16,32]]", "one anchor per level"),
        ("mask", MFSMNET, "MASK_ON"),
        ("c4", MFSMNET, "feature pyramid"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        build_model(zoo_config(name, options))


def test_a_cascades_weights_are_refused_by_a_single_stage():
    with pytest.raises(InputError, match="ImprovedCascadeROIHeads"):
        zoo_model("agnostic", HEADS, like=zoo_model("cascade"))
