"""DETR (Carion et al., 2020) without its classifier, as the timm model `detr_resnet50` with its COCO weights.

B: images, N: locations of the feature map at stride 32, Q: queries, D: the transformer's width.
"""

import math
import re
from typing import Any

import timm
import torch
from timm.models import build_model_with_cfg, register_model
from timm.models.resnet import Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from ..trunk import TimmPart

DETR = "detr_resnet50"
HUB_ID, HUB_CLASSIFIER = "facebook/detr-resnet-50", "class_labels_classifier."
WIDTH = 256
_HEADS, _LAYERS, _QUERIES, _HIDDEN, _STRIDE = 8, 6, 100, 2048, 32


class _Attention(nn.Module):
    """Attention with its residual connection and norm. Positions are added to the queries and keys only."""

    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, at: Tensor, source: Tensor, source_at: Tensor, visible: Tensor | None) -> Tensor:
        projected = self.q_proj(x + at), self.k_proj(source + source_at), self.v_proj(source)
        queries, keys, values = (part.unflatten(2, (_HEADS, WIDTH // _HEADS)).transpose(1, 2) for part in projected)
        attended = F.scaled_dot_product_attention(queries, keys, values, visible)
        return self.norm(x + self.out_proj(torch.cat(attended.unbind(1), dim=2)))


class _Layer(nn.Module):
    def __init__(self, *, decodes: bool) -> None:
        super().__init__()
        self.self_attn = _Attention()
        self.encoder_attn = _Attention() if decodes else None
        self.fc1, self.fc2, self.norm = nn.Linear(WIDTH, _HIDDEN), nn.Linear(_HIDDEN, WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, at: Tensor, visible: Tensor | None, *memory: Tensor) -> Tensor:
        x = self.self_attn(x, at, x, at, visible)
        if self.encoder_attn:
            x = self.encoder_attn(x, at, *memory)
        return self.norm(x + self.fc2(self.fc1(x).relu()))


def _positions(height: int, width: int, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The sine position encoding, (B, N, D), and the mask of the locations that are not padding, (B, 1, 1, N)."""
    rows, columns = (torch.arange(length, device=sizes.device) + 1.0 for length in (height, width))
    places = torch.stack(torch.meshgrid(rows, columns, indexing="ij"), dim=-1).flatten(0, 1)
    shares = places / ((sizes[:, None] + _STRIDE - 1) // _STRIDE)  # (B, N, 2)
    periods = 10000 ** (torch.arange(WIDTH // 4, device=sizes.device) / (WIDTH // 4))
    angles = 2 * math.pi * shares[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(2), shares.amax(2)[:, None, None] <= 1


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(512 * Bottleneck.expansion, WIDTH)
        self.encoder = nn.ModuleList(_Layer(decodes=False) for _ in range(_LAYERS))
        self.decoder = nn.ModuleList(_Layer(decodes=True) for _ in range(_LAYERS))
        self.queries = nn.Parameter(torch.randn(_QUERIES, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)
        self.locate = nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 4)
        )

    def forward(self, x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        at, visible = _positions(x.shape[2], x.shape[3], sizes)
        memory = self.project(x.flatten(2).transpose(1, 2)).float()  # residuals stay float32, for exact boxes
        for layer in self.encoder:
            memory = layer(memory, at, visible)
        found = memory.new_zeros(x.shape[0], _QUERIES, WIDTH)
        for layer in self.decoder:
            found = layer(found, self.queries, None, memory, at, visible)
        found = self.norm(found)
        with torch.autocast(x.device.type, enabled=False):
            center, side = (self.locate(found.float()).sigmoid() * sizes.flip(1).repeat(1, 2)[:, None]).chunk(2, dim=2)
        boxes = torch.cat([center - side / 2, center + side / 2], dim=2)
        return memory.transpose(1, 2).unflatten(2, x.shape[2:]), found, boxes


class _DetrResNet(ResNet):
    """As a backbone this is a plain ResNet-50, because timm drops what follows the last feature map."""

    def __init__(self, **options: Any) -> None:
        super().__init__(block=Bottleneck, layers=(3, 4, 6, 3), **options)  # type: ignore[arg-type]
        self.transformer = _Transformer()


# Patterns in the published tensors' names and their replacements, applied in this order.
_RENAMINGS = {
    r"^model\.backbone\.conv_encoder\.model\.": "",
    r"^model\.input_projection": "transformer.project",
    r"^model\.query_position_embeddings\.weight": "transformer.queries",
    r"^model\.decoder\.layernorm": "transformer.norm",
    r"^model\.(\w+)\.layers": r"transformer.\1",
    r"^bbox_predictor\.layers\.(\d)": lambda match: f"transformer.locate.{2 * int(match[1])}",
    r"final_layer_norm": "norm",
    r"_layer_norm": ".norm",
}


def rename_hub_tensors(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The published tensors under the timm model's names, without the classifier."""
    renamed = {}
    for name, tensor in state.items():
        for pattern, replacement in _RENAMINGS.items():
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        if not name.startswith(HUB_CLASSIFIER):
            renamed[name] = tensor.flatten(1) if name == "transformer.project.weight" else tensor
    return renamed


def _from_hub_layout(state: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    return model.get_submodule("fc").state_dict(prefix="fc.") | rename_hub_tensors(state)  # timm expects an fc layer


@register_model
def detr_resnet50(pretrained: bool = False, **options: Any) -> nn.Module:
    options["pretrained_cfg"] = {"hf_hub_id": HUB_ID, "first_conv": "conv1", "classifier": "fc"}
    return build_model_with_cfg(_DetrResNet, DETR, pretrained, pretrained_filter_fn=_from_hub_layout, **options)


class Queries(TimmPart):
    """DETR's transformer. It gives the encoder's (B, D, H, W) map, (B, Q, D) query vectors and (B, Q, 4) boxes."""

    name = DETR

    def __init__(self) -> None:
        super().__init__()
        self.body = _Transformer()

    def cut(self, **options: Any) -> nn.Module:
        return timm.create_model(DETR, **options).get_submodule("transformer")

    def forward(self, x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.body(x, sizes)
