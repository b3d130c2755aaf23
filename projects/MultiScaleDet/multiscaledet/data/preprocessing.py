"""From a BGR image to a model's input. Training, evaluation and detection all go through here."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ..errors import InputError

MAX_SIDE = 8192


def check_size(name: str, size: Sequence[int]) -> None:
    pair = isinstance(size, list | tuple) and len(size) == 2
    if not (pair and all(type(side) is int and 16 <= side <= MAX_SIDE for side in size)):
        raise InputError(f"{name} must be [width, height] in whole pixels from 16 to {MAX_SIDE}, not {size}")


def fitted_shape(height: int, width: int, size: Sequence[int], keep_ratio: bool) -> tuple[int, int]:
    """The height and width that an image gets at `size`.

    That is a [width, height] to stretch to, or with `keep_ratio` the limits of the longer and the shorter side.
    """
    if not keep_ratio:
        return size[1], size[0]
    # An exported model traces this rule and must round the same way, hence whole numbers and symbolic min and max.
    limits = ((max(size), torch.sym_max(height, width)), (min(size), torch.sym_min(height, width)))
    rows, columns = (
        torch.sym_max(torch.sym_min(*((2 * side * limit + own) // (2 * own) for limit, own in limits)), 1)
        for side in (height, width)
    )
    return rows, columns  # type: ignore[return-value]  # symbolic only while tracing


def check_tile(name: str, tile: int) -> None:
    if not (type(tile) is int and (tile == 0 or tile >= 32)):
        raise InputError(f"{name} must be a whole number of pixels, 32 or more, or 0 for no tiles, not {tile!r}")


def tile_shape(height: int, width: int, size: Sequence[int], tile: int) -> tuple[int, int]:
    """The height and width of an image's tiles: `tile` pixels long, shaped like `size`, upright if the image is."""
    if not tile:
        return height, width
    short = max(round(tile * min(size) / max(size)), 16)
    rows, columns = (tile, short) if height > width else (short, tile)
    return min(rows, height), min(columns, width)


def resize(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return image if image.shape[:2] == shape else cv2.resize(image, shape[::-1], interpolation=cv2.INTER_LINEAR)


def to_tensor(image: np.ndarray) -> Tensor:
    """(H, W, 3) BGR -> (3, H, W) RGB, still channels last in memory."""
    return torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_BGR2RGB)).permute(2, 0, 1)
