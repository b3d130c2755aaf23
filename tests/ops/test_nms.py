import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from torchvision import ops

from multiscaledet import InputError, soft_nms
from multiscaledet.ops.nms import EMPTY, Suppression, device_kernel
from multiscaledet.ops.nms_cpu import suppress_on_cpu
from tests.helpers import random_boxes


def equation_2(boxes, scores, classes, method, threshold, min_score, measure=ops.box_iou):
    scores, left, kept = scores.clone(), list(range(len(scores))), []
    overlaps = measure(boxes, boxes).clamp(min=0)
    while left := [i for i in left if scores[i] >= min_score]:
        best = max(left, key=lambda i: (scores[i], -i))
        left.remove(best)
        kept.append(best)
        for i in (i for i in left if classes[i] == classes[best]):
            if method == "gaussian":
                scores[i] *= torch.exp(-(overlaps[best, i] ** 2) / 0.5)
            elif overlaps[best, i] >= threshold:
                scores[i] *= 1 - overlaps[best, i]
    return kept, scores[kept]


def crowd(seed, count):
    """Whole-pixel boxes and coarse scores, so that overlaps and scores tie."""
    generator = torch.Generator().manual_seed(seed)
    boxes = random_boxes(generator, count, span=6, side=8).round()
    return boxes, torch.randint(9, (count,), generator=generator) / 8, torch.randint(2, (count,), generator=generator)


def test_by_hand():
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 5], [20, 20, 30, 30]])
    indices, scores = soft_nms(boxes, torch.tensor([0.9, 0.8, 0.6, 0.1]))
    # The third box overlaps the first by exactly the threshold; it then overlaps the second by 5/8.
    assert indices.tolist() == [0, 2, 3, 1]
    assert scores.tolist() == pytest.approx([0.9, 0.6 * 0.5, 0.1, 0.8 * 0.2 * 3 / 8])


@pytest.mark.parametrize("method", ["linear", "gaussian"])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 40])
def test_equals_a_transcription_of_the_equation(method, count):
    for seed in range(8):
        boxes, scores, classes = crowd(seed, count)
        threshold, min_score = (0.3, 0.5)[seed % 2], (0.0, 0.001, 0.2)[seed % 3]
        expected, expected_scores = equation_2(boxes, scores, classes, method, threshold, min_score)
        for top_k in (None, 0, 5):
            indices, kept = soft_nms(boxes, scores, classes, threshold, method, min_score=min_score, top_k=top_k)
            assert indices.tolist() == expected[:top_k]
            torch.testing.assert_close(kept, expected_scores[:top_k])


def test_hard_equals_torchvision():
    generator = torch.Generator().manual_seed(0)
    boxes, scores = random_boxes(generator, 500), torch.rand(500, generator=generator)
    assert soft_nms(boxes, scores, method="hard", min_score=0)[0].tolist() == ops.nms(boxes, scores, 0.5).tolist()


def test_diou_as_the_measure():
    generator = torch.Generator().manual_seed(0)
    boxes, scores = random_boxes(generator, 50, span=30), torch.rand(50, generator=generator)
    indices, kept = Suppression("linear", 0.3, measure="diou")(boxes[None], scores[None])
    assert (
        indices[kept != EMPTY].tolist()
        == equation_2(boxes, scores, [0] * 50, "linear", 0.3, 0.001, ops.distance_box_iou)[0]
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "soft"},
        {"sigma": 0},
        {"top_k": -1},
        {"scores": torch.ones(3)},
        {"scores": torch.tensor([1, torch.nan])},
    ],
)
def test_refuses_bad_arguments(changes):
    with pytest.raises(InputError):
        soft_nms(**{"boxes": torch.ones(2, 4), "scores": torch.ones(2), **changes})


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler")


def on_the_host(*arguments):
    suppress_on_cpu(*(tensor.numpy() for tensor in arguments[:5]), *arguments[5:])


@pytest.mark.parametrize(("kernel", "works"), [(on_the_host, True), (no_compiler, False), (lambda *_: None, False)])
def test_a_gpu_kernel_is_used_only_once_it_has_given_the_hosts_results(kernel, works, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "multiscaledet.ops.nms_gpu", SimpleNamespace(suppress_on_gpu=kernel))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: tensor)
    assert device_kernel.__wrapped__(torch.device("cuda:1")) is (kernel if works else None)
    assert ("NMS runs on the CPU" in caplog.text) != works


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_the_triton_kernel_gives_the_hosts_results_in_tritons_interpreter():
    check = """
from multiscaledet.ops import nms, nms_gpu
nms._require_the_hosts_results(nms_gpu.suppress_on_gpu, "cpu")
print("equal")
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # which Triton reads when it is imported
    done = subprocess.run([sys.executable, "-c", check], env=environment, capture_output=True, text=True)
    assert done.stdout == "equal\n", done.stderr
