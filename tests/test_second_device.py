"""What can be shown of the GPU path without a GPU. tests/test_gpu.py has the rest."""

import pytest
import torch

from tests.families import EVERY_FAMILY, PYRAMID_RCNNS, small_model
from tests.helpers import labelled_image
from tests.second_device import DEVICE, second_device

BATCH = [labelled_image([[9, 9, 70, 60], [40, 30, 100, 90]], [0, 2]), labelled_image([], height=64)]


def test_the_second_device_finds_strays_and_waits():
    x = torch.ones(3, device=DEVICE)
    with second_device() as calls:
        with pytest.raises(AssertionError, match="on the CPU"):
            torch.cat([x, torch.ones(2)])
        x.sum().item(), x.tolist(), torch.tensor([1, 2], device=DEVICE), torch.ones(2).to(DEVICE, non_blocking=True)
    assert len(calls.waits) == 3


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_losses_and_gradients_never_wait_and_detection_waits_once(family):
    model = small_model(family).to(DEVICE)
    with second_device() as calls:
        torch.stack(list(model.train()(BATCH).values())).sum().backward()
        assert calls.waits == []
        with torch.no_grad():
            assert len(model.eval()(BATCH)) == 2
        assert calls.waits == ["a copy to the host"]
    assert all(parameter.grad.is_meta for parameter in model.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("family", PYRAMID_RCNNS)
def test_the_rcnns_of_detectron2s_parts_leave_nothing_on_the_cpu(family, monkeypatch):
    def with_image_index(boxes):  # Detectron2's own needs values to know its size
        return torch.nn.functional.pad(torch.cat([image.tensor for image in boxes]), (1, 0))

    monkeypatch.setattr("detectron2.modeling.poolers.convert_boxes_to_pooler_format", with_image_index)
    model = small_model(family).to(DEVICE)
    with second_device():
        torch.stack(list(model.train()(BATCH).values())).sum().backward()
        with torch.no_grad():
            assert all(found["instances"].scores.is_meta for found in model.eval()(BATCH))
    assert all(parameter.grad.is_meta for parameter in model.parameters() if parameter.requires_grad)


def test_cached_feature_maps_are_made_and_trained_on_without_waiting():
    model = small_model("hybrid").to(DEVICE).train()
    with second_device() as calls:
        kept = [item | {"encoded": maps} for item, maps in zip(BATCH, model.encode_inputs(BATCH), strict=True)]
        torch.stack(list(model(kept).values())).sum().backward()
    assert calls.waits == []
