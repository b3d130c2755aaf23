"""Reading images of any common format, mode and depth as 8-bit BGR."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError
from . import tiff
from .intensity import Intensity, Pixels

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".gif", ".ppm", ".pgm", ".pnm", ".jp2", ".avif"),
)
MAX_PIXELS = 160_000_000
JPEG_FORMATS = ("JPEG", "MPO")
_ALWAYS_8_BITS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
_MEASURED_IMAGES = 64
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # EXIF orientation -> OpenCV's flip code
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS:,} pixels; cut it into tiles"

# Pillow warns from 89 million pixels on; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageHeader(NamedTuple):
    width: int  # as stored
    height: int
    orientation: int  # EXIF: 1 is upright, 2-4 keep the size, 5-8 swap width and height


class ImageError(InputError):
    """An image file that cannot be read. The arguments are the path and the cause."""

    @property
    def cause(self) -> str:
        return self.args[-1]

    def __str__(self) -> str:
        return ": ".join(self.args)


class _UnknownToPillow(ImageError):
    pass


def read_image(source: Mapping[str, Any] | str | os.PathLike[str], intensity: Intensity | None = None) -> np.ndarray:
    """Read a file, or the image of a data set's record, as an (H, W, 3) uint8 BGR array.

    A path is read upright, and a record is turned as it was when it was labelled. `intensity` maps deep, float and
    transparent pixels to 8 bits. By default a record uses its data set's mapping, and a path the image's own values.

        pixels = read_image("photo.jpg")
        pixels = read_image(load_dataset("folder").splits["train"][0])
    """
    import cv2  # slow to import, and scoring reads no pixels

    record: Mapping[str, Any] = source if isinstance(source, Mapping) else {"file_name": source}
    intensity = intensity or record.get("intensity") or Intensity()
    stored, orientation = _read_pixels(os.fspath(record["file_name"]), intensity.format_1)
    pixels = intensity.apply(stored)
    if record.get("ignore_exif"):
        return pixels
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels


def to_bgr(array: np.ndarray, intensity: Intensity) -> np.ndarray:
    """A grey, BGR or BGRA array of any depth, as `read_image` would give a file with those values."""
    channels = array[..., None] if array.ndim == 2 else array
    if channels.ndim != 3 or channels.shape[2] not in (1, 3, 4) or not array.size or array.dtype.kind not in "buif":
        raise InputError(f"an image array must be (height, width) grey, BGR or BGRA, not {array.shape} {array.dtype}")
    pixels = _split_alpha(channels)
    if intensity.format_1:
        return intensity.apply(Pixels(_format_1_depth(pixels.colors)))
    return intensity.apply(pixels)


def pil_to_bgr(image: Image.Image, intensity: Intensity) -> np.ndarray:
    """A Pillow image, as `read_image` would give its file. An EXIF turn is left to the caller."""
    return intensity.apply(_from_pillow(image, intensity.format_1))


def measure_intensity(file_names: Sequence[str]) -> Intensity:
    """The mapping for a data set, from an even sample of its training images."""
    names = sorted(name for name in file_names if not name.lower().endswith(_ALWAYS_8_BITS))

    def sample() -> Iterator[Pixels]:
        for index in np.linspace(0, len(names) - 1, min(len(names), _MEASURED_IMAGES)).astype(int):
            with suppress(ImageError):  # training names such a file when it meets it
                if needs_mapping(names[index]):
                    yield _read_pixels(names[index], format_1=False)[0]

    return Intensity.measure(sample())


def read_header(path: str, *, verify: bool) -> ImageHeader:
    """With `verify`, a file that was cut off is refused. Only one that does not end as it should is decoded."""
    try:
        with open_image(path) as image:
            if _is_deep_tiff(image):
                return _tiff_header(path)
            header = ImageHeader(*image.size, _orientation(image))
            if verify and not _ends_properly(image, path):
                image.load()
            return header
    except _UnknownToPillow:
        return _tiff_header(path)


@contextmanager
def open_image(path: str) -> Iterator[Image.Image]:
    """Open a file with Pillow. Whatever goes wrong with it inside the block becomes an ImageError."""
    with _naming_errors(path), Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


@contextmanager
def _naming_errors(path: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(path, _TOO_LARGE) from None
    except UnidentifiedImageError:
        with Path(path).open("rb") as file:
            kind = _UnknownToPillow if file.read(4) in tiff.SIGNATURES else ImageError
        raise kind(path, "not an image, or a damaged one") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ImageError(path, getattr(error, "strerror", None) or f"damaged image ({error})") from None


def _read_pixels(path: str, format_1: bool) -> tuple[Pixels, int]:
    """The values as stored, and the EXIF orientation that is still to be applied."""
    import cv2

    with suppress(_UnknownToPillow), open_image(path) as image:
        if format_1 or not _is_deep_tiff(image):
            orientation, array = _orientation(image), None
            # OpenCV is quicker than Pillow, but would fill a cut-off JPEG with grey.
            if image.format in JPEG_FORMATS and image.mode != "CMYK" and _ends_properly(image, path):
                array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
            elif not format_1 and _is_cut_to_8_bits(image):
                array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
            return _from_pillow(image, format_1) if array is None else _split_alpha(np.atleast_3d(array)), orientation
    _tiff_header(path)  # refuses a file with too many pixels
    with _naming_errors(path):
        return tiff.read_pixels(path)


def _tiff_header(path: str) -> ImageHeader:
    with _naming_errors(path):
        width, height = tiff.read_size(path)
    if width * height > MAX_PIXELS:
        raise ImageError(path, _TOO_LARGE)
    return ImageHeader(width, height, 1)


def needs_mapping(path: str) -> bool:
    """Whether the header shows more than 8 bits or transparency, so that an `Intensity` may matter."""
    with suppress(_UnknownToPillow), open_image(path) as image:
        deep = image.mode.startswith(("I", "F")) or _is_deep_tiff(image) or _is_cut_to_8_bits(image)
        return deep or image.has_transparency_data
    return True


def _is_deep_tiff(image: Image.Image) -> bool:
    """Whether it is a TIFF with anything but unsigned values of up to 8 bits, in bands that Pillow knows."""
    if image.format != "TIFF" or image.mode == "CMYK":
        return False
    tags, base = image.tag_v2, ExifTags.Base  # type: ignore[attr-defined]
    bits, formats = (np.max(tags.get(tag, 1)) for tag in (base.BitsPerSample, base.SampleFormat))
    return bool(bits > 8 or formats > 1 or tags.get(base.SamplesPerPixel, 1) > len(image.getbands()))


def _is_cut_to_8_bits(image: Image.Image) -> bool:
    """Whether the file may have deeper colour than Pillow would keep."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    layout = image.tile[0].args if image.tile else ""  # type: ignore[attr-defined]
    if image.format == "PPM":
        return isinstance(layout, tuple) and layout[-1] > 255
    return image.format == "JPEG2000" or (image.format == "PNG" and ";16" in layout)


def _split_alpha(array: np.ndarray) -> Pixels:
    return Pixels(array[..., :-1], array[..., -1]) if array.shape[2] in (2, 4) else Pixels(array)


def _from_pillow(image: Image.Image, format_1: bool) -> Pixels:
    import cv2

    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        grey = np.asarray(image)[..., None]
        return Pixels(_format_1_depth(grey) if format_1 else grey)
    if not image.has_transparency_data:
        return Pixels(cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR))
    rgba = np.asarray(image.convert("RGBA"))
    return Pixels(cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGR), None if format_1 else rgba[..., 3])


def _format_1_depth(colors: np.ndarray) -> np.ndarray:
    """Format 1 kept the upper 8 bits of 16-bit colour, and scaled grey from the least even bit depth that held it."""
    if colors.dtype == np.uint8:
        return colors
    if colors.dtype == np.uint16 and colors.shape[2] == 3:
        return (colors >> 8).astype(np.uint8)
    values = np.nan_to_num(colors.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= min(float(values.min()), 0)
    peak = float(values.max())
    white = 1 if peak <= 1 else max(255, 4 ** np.ceil(np.log2(peak + 1) / 2) - 1)
    values *= 255 / white
    return values.round().astype(np.uint8)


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
