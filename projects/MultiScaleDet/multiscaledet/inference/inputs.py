"""The kinds of image that a `Detector` takes, each turned into an 8-bit BGR array."""

import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..data.images import pil_to_bgr, read_image, to_bgr
from ..data.intensity import Intensity
from ..errors import InputError

ImageLike = str | os.PathLike[str] | np.ndarray | Image.Image | Tensor


def as_bgr(image: ImageLike, intensity: Intensity) -> np.ndarray:
    """(H, W, 3) uint8 BGR. A file and a Pillow image are turned upright by their EXIF data."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser(), intensity)
    if isinstance(image, np.ndarray):
        return to_bgr(image, intensity)
    if isinstance(image, Tensor):
        return to_bgr(_channels_last(image), intensity)
    if isinstance(image, Image.Image):
        if not image.width * image.height:
            raise InputError("the Pillow image is empty")
        return pil_to_bgr(ImageOps.exif_transpose(image), intensity)
    kinds = "a path, a BGR array, a Pillow image or an RGB tensor"
    raise InputError(f"an image must be {kinds}, not a {type(image).__name__}")


def _channels_last(image: Tensor) -> np.ndarray:
    """From torchvision's layout: (3, H, W) RGB or (1, H, W) grey, as integers or as floats from 0 to 1."""
    if image.dim() != 3 or len(image) not in (1, 3):
        raise InputError(
            f"an image tensor must be (3, height, width) RGB, not {tuple(image.shape)}; for a batch, give list(batch)"
        )
    image = image.detach().cpu()
    if image.is_floating_point():
        if not ((image > -0.01) & (image < 1.01)).all():
            raise InputError("a float image tensor must hold values from 0 to 1: the detector normalises it itself")
        image = (image.float() * 255).round().clamp(0, 255).to(torch.uint8)
    return np.stack(list(image.numpy()[::-1]), axis=2)
