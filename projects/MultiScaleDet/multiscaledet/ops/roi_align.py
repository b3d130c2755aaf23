"""RoIAlign as two matrix products, since bilinear pooling is separable.

It equals torchvision's `roi_align(aligned=True, sampling_ratio=0)` for boxes inside the image.
B: images, R: regions per image, P: bins per side, H, W, C: the feature map's height, width and channels.
"""

import torch
from torch import Tensor


def _axis_weights(start: Tensor, end: Tensor, bins: int, length: int) -> Tensor:
    """(R, P, length): how much each location along one axis counts in each bin."""
    cells = torch.arange(length, device=start.device)
    bin_size = ((end - start) / bins)[:, None, None]
    sample_count = bin_size.ceil().clamp(min=1)
    samples = torch.arange(length // bins + 1, device=start.device)
    in_bins = torch.arange(bins, device=start.device)[:, None] + (samples + 0.5) / sample_count  # (R, P, samples)
    positions = (start[:, None, None] - 0.5 + in_bins * bin_size).clamp(min=0).minimum(cells[-1])
    tents = (1 - (positions[..., None] - cells).abs()).clamp(min=0)
    return (tents * ((samples < sample_count) / sample_count)[..., None]).sum(2)


def pooling_weights(boxes: Tensor, bins: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """(B, R, 4) boxes in units of the feature map -> (B, R, P, H) row weights and (B, R, P, W) column weights."""
    x1, y1, x2, y2 = boxes.flatten(0, 1).unbind(-1)
    rows, columns = _axis_weights(y1, y2, bins, height), _axis_weights(x1, x2, bins, width)
    return rows.unflatten(0, boxes.shape[:2]), columns.unflatten(0, boxes.shape[:2])


def pool(features: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """(B, C, H, W) features -> (B * R, C, P, P), channels last."""
    images, channels, height, width = features.shape
    bins = rows.shape[2]
    by_row = rows.to(features.dtype).flatten(1, 2) @ features.permute(0, 2, 3, 1).reshape(images, height, -1)
    columns = columns.to(features.dtype)[:, :, None].expand(-1, -1, bins, -1, -1).reshape(-1, bins, width)
    pooled = torch.bmm(columns, by_row.view(-1, width, channels))
    return pooled.view(-1, bins, bins, channels).permute(0, 3, 1, 2)
