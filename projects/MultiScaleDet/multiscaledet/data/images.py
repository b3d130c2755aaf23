"""Reading images of any common format and mode as 8-bit BGR."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".gif", ".ppm", ".pgm", ".pnm", ".jp2", ".avif"),
)
MAX_PIXELS = 160_000_000
_JPEG = ("JPEG", "MPO")
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # EXIF orientation -> OpenCV's flip code
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

# Pillow warns from 89 million pixels on; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageHeader(NamedTuple):
    width: int  # as stored
    height: int
    orientation: int  # EXIF: 1 is upright, 2-4 keep the size, 5-8 swap width and height


class ImageError(InputError):
    """Its arguments are the path and the cause."""

    @property
    def cause(self) -> str:
        return self.args[-1]

    def __str__(self) -> str:
        return ": ".join(self.args)


def read_image(source: Mapping[str, Any] | str | os.PathLike[str]) -> np.ndarray:
    """(H, W, 3) uint8 BGR. A record is read in the frame of its labels, and a path upright."""
    import cv2  # slow to import, and scoring reads no pixels

    record = source if isinstance(source, Mapping) else {"file_name": source}
    path, upright = os.fspath(record["file_name"]), not record.get("ignore_exif")
    with open_image(path) as image:
        orientation = _orientation(image) if upright else 1
        pixels = None
        # OpenCV is quicker than Pillow, but would fill a cut-off JPEG with grey.
        if image.format in _JPEG and image.mode != "CMYK" and _ends_properly(image, path):
            pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is None:
            pixels = cv2.cvtColor(_to_rgb(image), cv2.COLOR_RGB2BGR)
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels


def read_header(path: str, *, verify: bool) -> ImageHeader:
    """With `verify`, a file that was cut off is refused. Only one that does not end as it should is decoded."""
    with open_image(path) as image:
        header = ImageHeader(*image.size, _orientation(image))
        if verify and not _ends_properly(image, path):
            image.load()
        return header


@contextmanager
def open_image(path: str) -> Iterator[Image.Image]:
    too_large = f"larger than the limit of {MAX_PIXELS:,} pixels; cut it into tiles"
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ImageError(path, too_large) from None
    except UnidentifiedImageError:
        raise ImageError(path, "not an image, or a damaged one") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ImageError(path, getattr(error, "strerror", None) or f"damaged image ({error})") from None


def _orientation(image: Image.Image) -> int:
    # Pillow itself turns a TIFF upright, and would decode a whole PNG in search of late EXIF data.
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _ends_properly(image: Image.Image, path: str) -> bool:
    ending = _ENDINGS.get(image.format or "")
    if ending is None:
        return False
    with Path(path).open("rb", buffering=0) as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    return np.asarray(image.convert("RGBA").convert("RGB") if image.has_transparency_data else image.convert("RGB"))


def _to_8_bits(grey: np.ndarray) -> np.ndarray:
    """Sensors put 10, 12 or 14 bits into 16-bit files, so the range is the smallest even bit depth that fits."""
    grey = np.nan_to_num(grey.astype(np.float32), copy=False, posinf=0, neginf=0)
    grey -= min(grey.min(), 0)
    peak = float(grey.max())
    white = 1 if peak <= 1 else max(255, 4 ** np.ceil(np.log2(peak + 1) / 2) - 1)
    grey *= 255 / white
    return grey.round().astype(np.uint8)
