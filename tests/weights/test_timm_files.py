import pytest
import timm
import torch

from multiscaledet import InputError, load_config
from multiscaledet.modeling.parts import describe
from multiscaledet.weights.checkpoint import build_model
from multiscaledet.weights.initial import load_initial_weights


def start_from(state, folder):
    torch.save(state, folder / "trunk.pth")
    model = build_model(describe(load_config("quickstart.py", ["trunk=test_resnet"]).model))
    load_initial_weights(model, str(folder / "trunk.pth"), ["cat"])
    return model.backbone.trunk.body.state_dict()


@pytest.mark.parametrize("classes", [0, 7, 1000])
def test_a_trunk_loads_with_any_classifier_or_none(tmp_path, classes):
    state = timm.create_model("test_resnet", num_classes=classes).state_dict()
    assert all(tensor.equal(state[key]) for key, tensor in start_from(state, tmp_path).items())


@pytest.mark.parametrize("change", ["shallower", "deeper"])
def test_another_models_state_is_refused(tmp_path, change):
    state = timm.create_model("test_resnet").state_dict()
    if change == "deeper":
        state["layer2.1.conv1.weight"] = torch.ones(1)
    else:
        del state["layer2.0.conv1.weight"]
    with pytest.raises(InputError, match=r"did not load from .*trunk\.pth"):
        start_from(state, tmp_path)
