"""Files laid out as MMDetection's, against a plain forward pass. `make parity` uses files that its trainer wrote."""

import pytest
import torch
from torch.nn import functional as F
from torchvision.models.resnet import Bottleneck, ResNet

from multiscaledet import Detector, InputError, load_config
from multiscaledet.modeling.parts import describe
from multiscaledet.weights.checkpoint import build_model
from multiscaledet.weights.initial import load_initial_weights

# As version 2 stored it: the text of the base file, then that of the file which changes it.
CAFFE_CONFIG = """/home/configs/atss_r50_fpn.py
model = dict(backbone=dict(style='pytorch'), bbox_head=dict(type='ATSSHead',
    bbox_coder=dict(target_means=[.0, .0, .0, .0], target_stds=[0.1, 0.1, 0.2, 0.2])))
img_norm_cfg = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
/home/configs/atss_r50_caffe_fpn.py
model = dict(backbone=dict(style='caffe'))
img_norm_cfg = dict(mean=[103.530, 116.280, 123.675], std=[1.0, 1.0, 1.0], to_rgb=False)
"""
NAMES = ("cat", "hot_dog", "owl")


@pytest.fixture(scope="module")
def atss():
    """A Caffe-style ResNet with two bottlenecks a stage (resnet26 in timm), and a narrow ATSS's state."""
    torch.manual_seed(0)
    resnet = ResNet(Bottleneck, [2] * 4).eval()
    for stage in (resnet.layer2, resnet.layer3, resnet.layer4):
        stage[0].conv1.stride, stage[0].conv2.stride = (2, 2), (1, 1)
    state = {f"backbone.{key}": tensor for key, tensor in resnet.state_dict().items() if not key.startswith("fc.")}
    shapes = {f"neck.lateral_convs.{level}.conv": (64, 512 * 2**level, 1, 1) for level in range(3)}
    shapes |= {f"neck.fpn_convs.{level}.conv": (64, 64, 3, 3) for level in range(5)}
    shapes |= {f"bbox_head.atss_{name}": (n, 64, 3, 3) for name, n in {"cls": 3, "reg": 4, "centerness": 1}.items()}
    shapes |= {f"bbox_head.{tower}_convs.0.gn": (64,) for tower in ("cls", "reg")}
    for name, shape in shapes.items():
        state |= {f"{name}.weight": torch.randn(shape) * 0.1, f"{name}.bias": torch.randn(shape[0])}
    state |= {f"bbox_head.{tower}_convs.0.conv.weight": torch.randn(64, 64, 3, 3) for tower in ("cls", "reg")}
    return resnet, state | {f"bbox_head.scales.{level}.scale": torch.tensor(level / 4) for level in range(5)}


def config(row, folder, state, meta, *overrides):
    torch.save({"meta": meta, "state_dict": state}, folder / "atss.pth", _use_new_zipfile_serialization=False)
    narrow = ["trunk=resnet26", "model.backbone.channels=64", "model.head.depth=1", "train.device=cpu", *overrides]
    return load_config(f"mfsmnet/table3/{row}.py", [*narrow, f"train.init_checkpoint={folder / 'atss.pth'}"])


@torch.no_grad()
def test_atss_in_mfsmnet_predicts_as_a_plain_forward_pass(atss, tmp_path):
    resnet, state = atss
    detector = Detector.from_config(config("ours", tmp_path, state, {"config": CAFFE_CONFIG, "CLASSES": NAMES}))
    assert detector.class_names == list(NAMES)
    rgb = torch.randint(256, (3, 64, 96)).float()
    predictions, _ = detector.model.predict(*detector.model.stack_images([{"image": rgb}]))

    def conv(x, name, stride=1):
        weight = state[f"{name}.weight"]
        return F.conv2d(x, weight, state.get(f"{name}.bias"), stride, padding=weight.shape[2] // 2)

    def last_cell(x, tower, output):
        norm = [state[f"bbox_head.{tower}_convs.0.gn.{field}"] for field in ("weight", "bias")]
        x = F.group_norm(conv(x, f"bbox_head.{tower}_convs.0.conv"), 32, *norm).relu()
        return conv(x, f"bbox_head.atss_{output}")[0, :, -1, -1]

    x = rgb.flip(0)[None] - torch.tensor([103.53, 116.28, 123.675]).view(3, 1, 1)
    x = torch.nn.Sequential(*list(resnet.children())[:-2])(x)
    p5 = conv(conv(x, "neck.lateral_convs.2.conv"), "neck.fpn_convs.2.conv")
    p7 = conv(conv(p5, "neck.fpn_convs.3.conv", 2), "neck.fpn_convs.4.conv", 2)
    close = {"atol": 1e-3, "rtol": 1e-3}
    torch.testing.assert_close(predictions.logits[0, -1], last_cell(p7, "cls", "cls"), **close)
    torch.testing.assert_close(predictions.quality[0, -1:], last_cell(p7, "reg", "centerness"), **close)
    shift = last_cell(p7, "reg", "reg")[:2] * 0.1 * 8 * 128
    torch.testing.assert_close(predictions.boxes[0, -1].view(2, 2).mean(0), shift, atol=0.1, rtol=1e-3)


def test_version_3_names_its_classes_and_a_bare_file_gets_the_reference_convention(atss, tmp_path):
    detector = Detector.from_config(config("atss", tmp_path, atss[1], {"dataset_meta": {"classes": NAMES}}))
    assert detector.class_names == list(NAMES)
    assert detector.model.pixel_std.tolist() == pytest.approx([58.395, 57.12, 57.375])
    assert detector.model.backbone.trunk.body.layer2[0].conv2.stride == (2, 2)


def test_another_detector_takes_the_trunk_and_pyramid_but_cannot_detect(atss, tmp_path):
    cfg = config("gfl", tmp_path, atss[1], {"cfg": CAFFE_CONFIG}, "model.num_classes=3")
    model = build_model(describe(cfg.model))
    load_initial_weights(model, cfg.train.init_checkpoint, NAMES)
    assert model.backbone.extra[1].weight.equal(atss[1]["neck.fpn_convs.4.conv.weight"])
    assert model.head.scales.tolist() == [1] * 5
    with pytest.raises(InputError, match=r"atss\.pth: .*cannot detect.*head"):
        Detector.from_config(cfg)


@pytest.mark.parametrize(
    ("extra_config", "extra_key", "cause"),
    [
        ("target_stds=[1.0, 1.0, 1.0, 1.0]", None, "trained with target_stds"),
        ("relu_before_extra_convs=True", None, "trained with relu_before_extra_convs"),
        ("mean=[1.0]", None, "not laid out"),
        ("", "bbox_head.extra.weight", "not the reference ATSSHead"),
        ("", "bbox_head.cls_convs.1.conv.weight", "cannot detect"),
        ("", "neck.fpn_convs.0.gn.weight", "not a plain FPN"),
        ("", "backbone.layer2.0.conv2.conv_offset.weight", "its trunk is not this model's"),
    ],
)
def test_a_variant_that_would_predict_wrongly_is_refused(atss, tmp_path, extra_config, extra_key, cause):
    state = atss[1] | ({extra_key: torch.ones(1)} if extra_key else {})
    with pytest.raises(InputError, match=rf"atss\.pth: .*{cause}"):
        Detector.from_config(config("atss", tmp_path, state, {"cfg": CAFFE_CONFIG + extra_config}))
