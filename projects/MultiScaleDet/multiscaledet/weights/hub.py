"""Which revision of a model to take from the Hugging Face hub, so that a command keeps giving the same weights."""

from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache

REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet34.tv_in1k": "1b7b21cca82ff974d341713f777bf740c2db38c4",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def repository_of(timm_name: str) -> str:
    """The hub repository with that timm model's weights, or "" if it has none."""
    with torch.device("meta"):
        model: Any = timm.create_model(timm_name)
    return str(model.pretrained_cfg.get("hf_hub_id") or "").partition("@")[0]


def revision_of(repository: str) -> str:
    """The pinned revision, or else the one that this machine has already downloaded, or else ""."""
    if repository in REVISIONS:
        return REVISIONS[repository]
    cached = (try_to_load_from_cache(repository, name) for name in ("model.safetensors", "pytorch_model.bin"))
    return next((Path(file).parent.name for file in cached if isinstance(file, str)), "")  # snapshots/REVISION/FILE
