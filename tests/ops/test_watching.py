"""The fast path must behave as the plain modules do, whatever a user does to them."""

import copy

import pytest
import timm
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.flop_counter import FlopCounterMode

from multiscaledet.modeling.layers import Conv
from multiscaledet.modeling.trunk import Trunk
from multiscaledet.ops import convolution
from multiscaledet.ops.convolution import convolve
from tests.families import small_model
from tests.helpers import labelled_image, randomize


def fused_step(tensor):
    tensor.grad = torch.ones_like(tensor)
    torch.optim.SGD([tensor], lr=0.1, fused=True).step()


EDITS = {
    "through data": lambda tensor: tensor.data.mul_(0.5),
    "one value": lambda tensor: tensor.data.view(-1)[3:4].add_(1),
    "shuffled": lambda tensor: tensor.data.copy_(tensor.flip(0)),
    "new data": lambda tensor: setattr(tensor, "data", tensor.data * 2),
    "another view": lambda tensor: setattr(tensor, "data", tensor.data.transpose(0, -1 if tensor.dim() == 1 else 1)),
    "many at once": lambda tensor: torch._foreach_mul_([tensor.data], 2),
    "through NumPy": lambda tensor: tensor.detach().numpy().__imul__(2),
    "in shared memory": lambda tensor: tensor.share_memory_().data.mul_(2),
    "by a fused optimizer": fused_step,
}


@pytest.mark.parametrize("edit", EDITS)
@torch.no_grad()
def test_every_way_of_writing_to_a_weight_shows_in_every_layer_that_shares_it(edit):
    layers, x = randomize(nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)).eval()), torch.randn(1, 4, 5, 5)
    twin = copy.deepcopy(layers, {id(parameter): parameter for parameter in layers.parameters()})
    for tensor in 2 * [*layers.parameters(), layers[1].running_mean]:
        convolve(x, *layers), convolve(x, *twin)
        EDITS[edit](tensor)
        found = convolve(x, *layers), convolve(x, *twin)
        torch.testing.assert_close(found, (layers(x), twin(x)), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_numpy_view_that_was_taken_earlier_is_followed():
    conv, x = Conv(4, 4, 1), torch.randn(1, 4, 3, 3)
    view = conv.weight.detach().numpy()
    conv(x)
    view *= 0
    torch.testing.assert_close(conv(x), conv.bias.view(1, 4, 1, 1).expand_as(x))


@pytest.mark.parametrize("family", ["mfsmnet", "rcnn", "hybrid"])
@torch.no_grad()
def test_unchanged_weights_are_folded_once(family, monkeypatch):
    model, batch = small_model(family).eval(), [labelled_image([])]
    model(batch)
    monkeypatch.setattr(convolution, "_fold", lambda *_: pytest.fail("folded again"))
    assert len(model(batch)) == 1


def trunk_and_timms(name="resnet18"):
    trunk = randomize(Trunk(name=name, strides=[8, 16], frozen_stride=0)).eval()
    plain = timm.create_model(name, features_only=True, out_indices=[2, 3]).eval()
    plain.load_state_dict(trunk.body.state_dict())
    return trunk, plain


@torch.no_grad()
def test_a_hook_on_any_one_layer_sees_and_changes_what_it_would_in_timm():
    (trunk, plain), x = trunk_and_timms(), torch.randn(1, 3, 32, 32)
    for name, _ in list(plain.named_modules())[1:]:
        seen = []

        def halve(_, inputs, output, seen=seen):
            seen.append(output / 2)
            return seen[-1]

        with trunk.body.get_submodule(name).register_forward_hook(halve):
            ours = list(trunk(x).values())
        with plain.get_submodule(name).register_forward_hook(halve):
            torch.testing.assert_close(ours, plain(x), rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(*seen, rtol=1e-3, atol=1e-4)


def test_grad_cam_pruning_and_flop_counts_equal_timms():
    x, answers = torch.randn(1, 3, 32, 32), []
    trunk, plain = trunk_and_timms()
    for body, run in ((trunk.body, lambda: trunk(x)["stride16"]), (plain, lambda: plain(x)[-1])):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            run()
        prune.l1_unstructured(body.layer2[0].conv1, "weight", 0.5)
        body.layer2[0].conv1.weight_orig.data.mul_(2)
        answer = [counter.get_total_flops()]
        body.layer3[0].conv2.register_full_backward_hook(lambda _, __, gradient, into=answer: into.append(gradient[0]))
        run().square().sum().backward()
        answers.append(answer)
    assert len(answers[0]) == 2
    torch.testing.assert_close(*answers, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("family", ["mfsmnet", "rcnn", "plain_rcnn", "detr", "yolov5"])
@torch.no_grad()
def test_every_layer_fires_its_hook_and_the_detections_stay(family):
    model, batch = randomize(small_model(family)).eval(), [labelled_image([], height=64, width=64)]
    inputs = model.stack_images(batch)
    fast = model.candidates(*inputs).scores.sort().values
    leaves = {layer: name for name, layer in model.named_modules() if not list(layer.children())}
    silent = {layer: name for layer, name in leaves.items() if not isinstance(layer, nn.ModuleList | nn.ModuleDict)}
    for layer in silent:
        layer.register_forward_hook(lambda layer, *_: silent.pop(layer, None) and None)
    torch.testing.assert_close(model.candidates(*inputs).scores.sort().values, fast, rtol=1e-3, atol=1e-4)
    assert list(silent.values()) == []
