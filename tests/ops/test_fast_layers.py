"""Each fast operation against PyTorch's or torchvision's plain one: outputs and gradients."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from multiscaledet.ops import bf16_kernels, onednn, winograd
from multiscaledet.ops.convolution import convolve
from multiscaledet.ops.pooling import pyramid_pool
from multiscaledet.ops.roi_align import pool, pooling_weights
from tests.helpers import random_boxes, randomize


def assert_same_with_gradients(fast, plain, inputs, tolerance):
    probe = torch.randn_like(plain)
    pairs = zip(*((y, *torch.autograd.grad((y * probe).sum(), inputs)) for y in (fast, plain)), strict=True)
    for ours, theirs in pairs:
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize(
    ("size", "stride", "groups", "side"),
    [(1, 1, 1, 9), (1, 2, 1, 9), (3, 1, 1, 7), (3, 2, 1, 14), (3, 1, 1, 24), (3, 1, 8, 6), (3, 1, 1, 1)],
)
def test_convolution(dtype, tolerance, size, stride, groups, side):
    torch.manual_seed(0)
    conv, norm = randomize(
        nn.Sequential(nn.Conv2d(8, 16, size, stride, size // 2, groups=groups), nn.BatchNorm2d(16)).eval()
    )
    x = torch.randn(4, 8, side, side + 1, requires_grad=True)
    shortcut = torch.randn_like(conv(x), requires_grad=True)
    summed = norm(conv(x)) + shortcut
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        with torch.no_grad():
            inferred = convolve(x, conv, norm, shortcut=shortcut, relu=True)
        fast = convolve(x, conv, norm, shortcut=shortcut, relu=True)
    assert (inferred - summed.relu()).norm() <= tolerance * summed.relu().norm()
    assert torch.equal(fast, inferred) or not onednn.can_run(fast)  # else only inference folds the norm
    plain = summed * (fast > 0)  # rounding may move a sum across 0, and its gradient with it
    assert_same_with_gradients(fast, plain, [x, shortcut, *conv.parameters(), *norm.parameters()], tolerance)


def test_convolution_as_a_gpu_runs_it(monkeypatch):
    monkeypatch.setattr(onednn, "can_run", lambda _: False)
    conv, norm = randomize(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)).eval())
    x = torch.randn(2, 4, 5, 5, requires_grad=True)
    plain = (norm(conv(x)) + x).relu()
    with torch.no_grad():
        torch.testing.assert_close(convolve(x, conv, norm, shortcut=x, relu=True), plain)
    fast = convolve(x, conv, norm, shortcut=x, relu=True)
    assert_same_with_gradients(fast, plain, [x, *conv.parameters(), *norm.parameters()], 1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 8, 12), (7, 7, 7), (2, 21, 10), (1, 3, 70)])
def test_winograd(shape, monkeypatch):
    monkeypatch.setattr(winograd, "is_quicker", lambda *_: True)
    monkeypatch.setattr(winograd, "_PATCHES_AT_ONCE", 10)
    monkeypatch.delattr(onednn, "pack")  # the direct way
    torch.manual_seed(0)
    conv, norm = randomize(nn.Sequential(nn.Conv2d(5, 6, 3, padding=1), nn.BatchNorm2d(6)).eval())
    x = torch.randn(shape[0], 5, *shape[1:], requires_grad=True)
    shortcut = torch.randn_like(conv(x), requires_grad=True)
    fast, plain = convolve(x, conv, norm, shortcut=shortcut, relu=True), (norm(conv(x)) + shortcut).relu()
    assert_same_with_gradients(fast, plain, [x, shortcut, *conv.parameters(), *norm.parameters()], 1e-5)
    with torch.no_grad():
        assert torch.equal(convolve(x, conv, norm, shortcut=shortcut, relu=True), fast)


@pytest.mark.parametrize("shape", [(2, 8, 1, 1), (3, 64, 9, 11)])
def test_group_norm_relu(shape):
    torch.manual_seed(0)
    norm, x = randomize(nn.GroupNorm(2, shape[1])), (torch.randn(shape) * 3 + 1).bfloat16().requires_grad_()
    fast = bf16_kernels.GroupNormReLU.apply(x, norm.weight, norm.bias, 2, norm.eps)
    assert_same_with_gradients(fast, norm(x.float()).relu(), [x, *norm.parameters()], 0.01)
    assert bf16_kernels.GroupNormReLU.apply(x * torch.nan, norm.weight, norm.bias, 2, norm.eps).isnan().all()


def test_scaled_weights_round_as_pytorch_does():
    rows, scale = torch.randn(9, 301), torch.randn(9)
    assert torch.equal(bf16_kernels.scale_rows(rows, scale), (rows * scale[:, None]).bfloat16())


def test_kept_weights_follow_every_change():
    conv, x = nn.Conv2d(4, 4, 1), torch.randn(1, 4, 3, 3)
    optimizer = torch.optim.SGD(conv.parameters(), lr=1, fused=True)

    def train_step():
        convolve(x, conv).sum().backward()
        optimizer.step()

    for change in (lambda: None, train_step, lambda: conv.load_state_dict(nn.Conv2d(4, 4, 1).state_dict())):
        change()
        with torch.no_grad():
            torch.testing.assert_close(convolve(x, conv), conv(x))


@pytest.mark.skipif(not onednn.can_run(torch.empty(0)), reason="needs oneDNN")
@pytest.mark.parametrize("size", [1, 3])
@torch.no_grad()
def test_each_input_shape_gets_its_own_layout_and_each_layout_is_kept_once(size, monkeypatch):
    conv, run, used = nn.Conv2d(256, 256, size, padding=size // 2), onednn.run, []

    def checked(x, weight, bias, geometry, *rest):
        assert onednn.layout(weight) == onednn.layout(onednn.pack(conv.weight.clone(), geometry, x))
        used.append(weight)
        return run(x, weight, bias, geometry, *rest)

    monkeypatch.setattr(onednn, "run", checked)
    for shape in 2 * [(7, 7), (8, 10), (1, 1), (14, 14), (16, 20), (3, 64), (6, 11)]:
        x = torch.randn(1, 256, *shape)
        torch.testing.assert_close(convolve(x, conv), conv(x))
    assert len(used) == 14
    assert len(set(map(id, used))) == len(set(map(onednn.layout, used)))


@pytest.mark.parametrize("bins", [2, 7, 14])
def test_roi_align(bins):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(3, 30, 41, generator=generator, requires_grad=True)
    edges = torch.tensor([[0, 0, 41, 30], [0, 0, 0.1, 0.1], [40, 29, 41, 30]])
    boxes = torch.cat([random_boxes(generator, 20, span=10, side=19), edges])
    plain = roi_align(features[None], [boxes], bins, aligned=True)
    assert_same_with_gradients(
        pool(features[None], *pooling_weights(boxes[None], bins, 30, 41)), plain, [features], 1e-5
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 20), (17, 15)])
@pytest.mark.parametrize("training", [False, True])
def test_pyramid_pool(shape, training):
    x = torch.randn(2, 3, *shape, requires_grad=training)
    plain = sum(F.max_pool2d(x, size, 1, size // 2) for size in (1, 5, 9, 13)) / 4
    torch.testing.assert_close(pyramid_pool(x), plain)
