"""The GPU path against the CPU's. `make gpu` runs these, and they skip without a GPU. They download nothing."""

import copy
import json
from unittest.mock import patch

import pytest
import torch

from multiscaledet import Detector, hardware
from multiscaledet.cli import main
from multiscaledet.engine.trainer import Trainer
from multiscaledet.ops.nms import Suppression, device_kernel
from tests.families import EVERY_FAMILY, PYRAMID_RCNNS, small_model
from tests.helpers import TINY, labelled_image, random_boxes, randomize, tiny_config, train_arguments

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda", 0)
BATCH = [labelled_image([[9, 9, 70, 60], [40, 30, 100, 90]], [0, 2]), labelled_image([], height=64)]
RECIPES = [*TINY, "detr"]  # both papers' detectors, and what custom.py can choose


@pytest.fixture(autouse=True)
def _true_float32():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def losses_and_gradient(model, dtype=torch.float32):
    def same_draws(shape, device):
        return torch.linspace(1, 0, shape[1], device=device).expand(shape)

    for layer in model.train().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eval()  # in a deep, untrained network, so small a batch's statistics magnify any rounding
    with patch("torch.rand", same_draws), hardware.autocast(model.device, dtype):
        losses = torch.stack(list(model(BATCH).values()))
    gradients = torch.autograd.grad(losses.sum(), [each for each in model.parameters() if each.requires_grad])
    return losses.detach().cpu(), torch.cat([each.flatten() for each in gradients]).cpu()


def best_scores(model, dtype=torch.float32):
    with torch.no_grad(), hardware.autocast(model.device, dtype):
        return model.eval()(BATCH)[0]["instances"].scores[:3].cpu()


def on_both(family):
    model = randomize(small_model(family))
    moved = copy.deepcopy(model)
    hardware.place(moved, GPU)
    return model, moved


def test_the_nms_kernel_runs():
    assert device_kernel(GPU) is not None


@pytest.mark.parametrize("method", ["hard", "linear", "gaussian"])
@pytest.mark.parametrize("measure", ["iou", "diou"])
def test_suppression(method, measure):
    generator = torch.Generator().manual_seed(0)
    boxes, scores = random_boxes(generator, 3, 2000), torch.rand(3, 2000, generator=generator)
    inputs, nms = (boxes, scores, torch.arange(6000).view(3, -1) % 4), Suppression(method, measure=measure)
    torch.testing.assert_close(nms(*(tensor.to(GPU) for tensor in inputs)), nms(*inputs), check_device=False)


@pytest.mark.parametrize("family", [*EVERY_FAMILY, *PYRAMID_RCNNS])
def test_detections_losses_and_gradients_equal_the_cpus(family):
    model, moved = on_both(family)
    torch.testing.assert_close(best_scores(moved), best_scores(model), rtol=1e-3, atol=1e-5)
    with patch("torch.randperm", torch.arange):
        (losses, gradient), (cpu_losses, cpu_gradient) = map(losses_and_gradient, (moved, model))
    torch.testing.assert_close(losses, cpu_losses, rtol=1e-2, atol=1e-4)
    assert torch.cosine_similarity(gradient, cpu_gradient, 0) > 0.99


@pytest.mark.parametrize("family", RECIPES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_stays_near_float32(family, dtype):
    _, model = on_both(family)
    torch.testing.assert_close(best_scores(model, dtype), best_scores(model), rtol=0.2, atol=1e-3)
    (losses, gradient), (exact, _) = losses_and_gradient(model, dtype), losses_and_gradient(model)
    torch.testing.assert_close(losses.sum(), exact.sum(), rtol=0.2, atol=0)
    assert gradient.isfinite().all()


@pytest.mark.parametrize("family", RECIPES)
def test_losses_and_gradients_never_wait(family):
    model = on_both(family)[1].train()
    model(BATCH)
    torch.cuda.set_sync_debug_mode("error")
    try:
        torch.stack(list(model(BATCH).values())).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_detection_follows_weights_that_are_edited_through_data():
    _, model = on_both("hybrid")
    before = best_scores(model)
    model.head.classify.bias.data.add_(1)
    with torch.no_grad():  # not best_scores: eval() would drop the kept weights anyway
        assert model(BATCH)[0]["instances"].scores[0].cpu() > before[0]


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_training_resuming_and_detecting(kind, precision, scenes, tmp_path):
    options = [f"train.device={GPU}", f"train.precision={precision}", "--resume"]
    arguments = train_arguments(kind, scenes, tmp_path, *options)
    assert [main([*arguments, f"train.max_iter={steps}"]) for steps in (3, 6)] == [0, 0]
    assert json.loads((tmp_path / "results.json").read_bytes())["steps"] == 6
    for device in (str(GPU), "cpu"):
        detector = Detector.from_checkpoint(tmp_path / "model_final.pth", device=device)
        assert len(detector(next((scenes / "val").glob("*.jpg"))))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("kind", TINY)
def test_a_run_on_the_second_gpu_leaves_the_first_alone(kind, scenes, tmp_path):
    torch.cuda.reset_peak_memory_stats(0)
    before = torch.cuda.memory_allocated(0)
    settings = [f"data.root={scenes}", f"train.output_dir={tmp_path}", "train.device=cuda:1", "train.max_iter=2"]
    trainer = Trainer(tiny_config(kind, *settings))
    trainer.resume_or_load(resume=False)
    trainer.train()
    assert torch.cuda.max_memory_allocated(0) == before
