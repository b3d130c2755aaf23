import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from multiscaledet.weights import hub
from multiscaledet.weights.initial import InitialWeights
from tests.helpers import TINY_TRUNK, model_of, tiny_config

FIRST, PINNED, ASKED = "1" * 40, "2" * 40, "3" * 40


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A hub cache with three revisions of the tiny backbone. Each one's first weights are its revision's digit."""
    name = hub.repository_of(TINY_TRUNK)
    folder = tmp_path / f"models--{name.replace('/', '--')}"
    for revision in (FIRST, PINNED, ASKED):
        model = timm.create_model(TINY_TRUNK)
        torch.nn.init.constant_(next(model.parameters()), int(revision[0]))
        (folder / "snapshots" / revision).mkdir(parents=True)
        save_file(model.state_dict(), folder / "snapshots" / revision / "model.safetensors")
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(FIRST, encoding="utf-8")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return name


@pytest.mark.parametrize(("pinned", "asked", "used"), [(False, "", FIRST), (True, "", PINNED), (True, ASKED, ASKED)])
def test_the_revision_is_the_asked_the_pinned_or_the_first_downloaded(pinned, asked, used, repository, monkeypatch):
    if pinned:
        monkeypatch.setitem(hub.REVISIONS, repository, PINNED)
    model = model_of(tiny_config("mfsmnet"))
    assert InitialWeights.read("pretrained").load_into(model, [], asked) == used
    assert next(model.backbone.trunk.parameters()).unique().tolist() == [int(used[0])]


@pytest.mark.parametrize("name", ["detr_resnet50", "resnet18.a1_in1k", "resnet50.tv_in1k"])
def test_the_default_backbones_are_pinned(name):
    assert hub.repository_of(name) in hub.REVISIONS
