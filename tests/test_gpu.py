"""The GPU path against the CPU's. `make gpu` runs these, and they skip without a GPU."""

import json

import pytest
import torch

from multiscaledet.cli import main
from multiscaledet.ops.nms import Suppression
from tests.helpers import TINY, labelled_image, model_of, random_boxes, randomize, tiny_config, train_arguments

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("method", ["hard", "linear", "gaussian"])
@pytest.mark.parametrize("measure", ["iou", "diou"])
def test_suppression(method, measure):
    generator = torch.Generator().manual_seed(0)
    inputs = (
        random_boxes(generator, 3, 2000),
        torch.rand(3, 2000, generator=generator),
        torch.arange(6000).view(3, -1) % 4,
    )
    nms = Suppression(method, measure=measure)
    torch.testing.assert_close(nms(*(tensor.cuda() for tensor in inputs)), nms(*inputs), check_device=False)


@pytest.mark.parametrize("kind", TINY)
def test_detections_equal_the_cpus_and_losses_never_wait_for_the_host(kind):
    model, batch = (
        randomize(model_of(tiny_config(kind, "model.num_classes=3"))).eval(),
        [labelled_image([[9, 9, 70, 60]])],
    )
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_cpu, on_gpu = (model.to(device)(batch)[0]["instances"].scores[:5].cpu() for device in ("cpu", "cuda"))
    torch.testing.assert_close(on_gpu, on_cpu, rtol=1e-3, atol=1e-5)
    model.train()(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        sum(model(batch).values()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_training_and_resuming(kind, precision, scenes, tmp_path):
    arguments = train_arguments(kind, scenes, tmp_path, "train.device=cuda", f"train.precision={precision}", "--resume")
    assert [main([*arguments, f"train.max_iter={steps}"]) for steps in (3, 6)] == [0, 0]
    assert json.loads((tmp_path / "results.json").read_text())["steps"] == 6
