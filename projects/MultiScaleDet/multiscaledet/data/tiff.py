"""TIFF files that Pillow cannot open, or would cut to 8 bits: deep colour, floats, signed values and many bands."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from .intensity import Pixels

if TYPE_CHECKING:
    from tifffile import TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MOST_BYTES = 4 * 2**30
_ORIENTATION_TAG = 274
_WHITE_IS_ZERO = 0
_ALPHA_SAMPLES = (1, 2)  # TIFF's ExtraSamples; 0 is one more band, such as near infrared


@contextmanager
def _first_page(path: str) -> Iterator["TiffPage"]:
    """Raises ValueError if the file is damaged or too large."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file.filehandle.size:
                raise ValueError("the file is cut off")
            if page.dtype is None or page.dtype.kind not in "buif":
                raise ValueError("its values are not real numbers")
            if page.nbytes > _MOST_BYTES:
                raise ValueError(f"its bands hold more than the limit of {_MOST_BYTES >> 30} GiB")
            yield page
    except OSError:
        raise
    except Exception as error:  # each codec has error types of its own
        raise ValueError(str(error)) from error


def read_size(path: str) -> tuple[int, int]:
    """The upright width and height."""
    with _first_page(path) as page:
        size = page.imagewidth, page.imagelength
        return size[::-1] if _orientation(page) >= 5 else size


def read_pixels(path: str) -> tuple[Pixels, int]:
    """The first page and its orientation. Three or more bands give colour from the first three, and fewer give grey."""
    with _first_page(path) as page:
        planes = page.asarray(squeeze=False)[:, 0]  # (separate bands, H, W, interleaved bands)
        bands = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHA_SAMPLES
        colors = bands[..., 2::-1] if bands.shape[2] - has_alpha >= 3 else bands[..., :1]
        if page.photometric == _WHITE_IS_ZERO:
            colors = -colors if colors.dtype.kind == "f" else ~colors
        return Pixels(colors, bands[..., -1] if has_alpha else None), _orientation(page)


def _orientation(page: "TiffPage") -> int:
    orientation = page.tags.valueof(_ORIENTATION_TAG, 1)
    return int(orientation) if orientation in range(1, 9) else 1
