"""How pixels that are not plain 8-bit values (12-bit, thermal, float, signed, transparent) become 8 bits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import InputError

_USUAL_WHITES = (255, 1023, 4095, 16383, 65535)
_FILLS_USUAL_RANGE = 0.4  # an image that spans this share of 0..white is scaled from that range, and not stretched
_LEAST_LEVELS = 16  # of 256; with fewer, a picture is nearly blank
_LEAST_LEVELS_APART = 40  # asked of images with no values in common, which may be from different sensors
_MEASURED_PIXELS = 250_000  # percentiles come from a grid of about this many
_OUTLIER_REACH = 3  # the range reaches at most this many times the span of the bulk beyond it


class Pixels(NamedTuple):
    """An image's values as its file stores them."""

    colors: np.ndarray  # (H, W, 1) grey or (H, W, 3) BGR, of any type
    alpha: np.ndarray | None = None  # (H, W)

    @property
    def kind(self) -> str:
        """Such as "uint16x1". Images of different kinds come from different sensors, and do not share a range."""
        return f"{self.colors.dtype.name}x{self.colors.shape[2]}"


@dataclass(frozen=True)
class Intensity:
    """The mapping to 8 bits that all images of a data set share. `Intensity()` maps each image by its own values.

    For example, to give a temperature the same grey as in the training images:

        intensity = load_dataset("thermal").intensity
        pixels = read_image("new_frame.tif", intensity)
    """

    ranges: tuple[tuple[str, float, float], ...] = ()  # a kind of pixels, and its values for black and for white
    backdrop: int | None = None  # the grey behind transparent pixels
    format_1: bool = False  # read files as the runs of checkpoint format 1 did

    def state(self) -> dict[str, object]:
        """Plain data for a checkpoint or an exported model."""
        ranges = {kind: [black, white] for kind, black, white in self.ranges}
        return {"ranges": ranges, "backdrop": self.backdrop, "format_1": self.format_1}

    @classmethod
    def from_state(cls, state: Mapping | None) -> "Intensity":
        """The inverse of `state`. Format 1 stored nothing, so None stands for its way of reading."""
        if state is None:
            return cls(format_1=True)
        try:
            ranges = tuple((kind, float(black), float(white)) for kind, (black, white) in state["ranges"].items())
            return cls(ranges, state["backdrop"], bool(state["format_1"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"the stored intensity mapping is damaged: {state!r}") from error

    @classmethod
    def measure(cls, images: Iterable[Pixels]) -> "Intensity":
        """The mapping that keeps the contrast of these images, and gives a value the same grey in all of them."""
        spans, brightness = defaultdict(list), []
        for pixels in images:
            if pixels.colors.dtype != np.uint8:
                spans[pixels.kind].append(_value_span(pixels.colors))
            if _is_transparent(pixels.alpha):
                brightness.append(_visible_brightness(cls().apply(Pixels(pixels.colors)), pixels.alpha))
        ranges = []
        for kind, own in sorted(spans.items()):
            lows, highs = np.transpose(own)
            low, high = np.percentile(lows, 2, method="lower"), np.percentile(highs, 98, method="higher")
            # Where the sensor's offset drifts far more than a picture varies, a shared range would blank them all.
            overlap = np.percentile(lows, 90, method="higher") <= np.percentile(highs, 10, method="lower")
            levels = _LEAST_LEVELS if overlap else _LEAST_LEVELS_APART
            if 256 * np.percentile(highs - lows, 75) >= levels * (high - low) > 0:
                ranges.append((kind, *_black_and_white(float(low), float(high), kind)))
        return cls(tuple(ranges), _backdrop_for(float(np.median(brightness))) if brightness else None)

    def apply(self, pixels: Pixels) -> np.ndarray:
        """(H, W, 3) uint8 BGR. Opaque 8-bit values never change."""
        import cv2  # slow to import, and scoring reads no pixels

        colors = pixels.colors if pixels.colors.dtype == np.uint8 else self._to_8_bits(pixels)
        image = cv2.cvtColor(colors, cv2.COLOR_GRAY2BGR) if colors.shape[2] == 1 else np.ascontiguousarray(colors)
        if pixels.alpha is None or not _is_transparent(pixels.alpha):
            return image
        brightness, backdrop = _visible_brightness(image, pixels.alpha), self.backdrop
        if backdrop is None or abs(brightness - backdrop) < 2 * _LEAST_LEVELS:
            backdrop = _backdrop_for(brightness)
        opacity = (pixels.alpha / np.float32(_opaque(pixels.alpha))).astype(np.float32).clip(0, 1)
        return cv2.blendLinear(image, np.full_like(image, backdrop), opacity, 1 - opacity)

    def _to_8_bits(self, pixels: Pixels) -> np.ndarray:
        for kind, black, white in self.ranges:
            if kind == pixels.kind:
                scaled = _scale(pixels.colors, black, white)
                sample = _grid(scaled)
                clipped = (sample == 0).mean() > 0.99 or (sample == 255).mean() > 0.99
                if not clipped or _touches(_value_span(pixels.colors), black, white):
                    return scaled
        return _scale(pixels.colors, *_black_and_white(*_value_span(pixels.colors), pixels.kind))


def _touches(span: tuple[float, float], black: float, white: float) -> bool:
    return span[0] <= white and span[1] >= black


def _grid(values: np.ndarray) -> np.ndarray:
    step = max(int((values.shape[0] * values.shape[1] / _MEASURED_PIXELS) ** 0.5), 1)
    return values[::step, ::step]


def _scale(colors: np.ndarray, black: float, white: float) -> np.ndarray:
    """NaN becomes black."""
    values: np.ndarray = colors.astype(np.promote_types(colors.dtype, np.float32))
    np.fmin(np.fmax(values, black, out=values), white, out=values)
    values -= black
    values *= 255 / (white - black)
    return np.rint(values, out=values).astype(np.uint8)


def _value_span(colors: np.ndarray) -> tuple[float, float]:
    """The least and greatest values of the picture itself, without no-data marks and dead or hot pixels."""
    import cv2

    valid = np.isfinite(colors)
    for mark in _no_data_marks(colors[valid]):
        valid &= colors != mark
    if not valid.any():
        return 0.0, 0.0
    values = colors[valid]
    least, most = float(values.min()), float(values.max())
    low, middle, high = np.percentile(values[:: max(len(values) // _MEASURED_PIXELS, 1)], [0.5, 50, 99.5]).tolist()
    # A small hot object lies outside the percentiles too, but unlike a lone bad pixel it survives a median filter.
    smooth = cv2.medianBlur(np.where(valid, colors - np.float64(middle), 0).astype(np.float32), 3)
    reach = _OUTLIER_REACH * (high - low) or np.inf
    low = max(min(middle + float(smooth.min()), low), low - reach)
    high = min(max(middle + float(smooth.max()), high), high + reach)
    margin = (high - low) / 4 or np.inf
    return least if least >= low - margin else low, most if most <= high + margin else high


def _no_data_marks(values: np.ndarray) -> list[float]:
    """Extremes such as -9999, 0 or 65535 that lie farther from all other values than those spread."""
    if not len(values):
        return []
    least, most = values.min(), values.max()
    rest = values[(values > least) & (values < most)]
    if not len(rest) or not (spread := float(rest.max()) - float(rest.min())):
        return []
    marks = [least] if least <= 0 and float(rest.min()) - float(least) > spread else []
    return [*marks, most] if most >= 32767 and float(most) - float(rest.max()) > spread else marks


def _black_and_white(low: float, high: float, kind: str) -> tuple[float, float]:
    """A picture that uses a usual range well, such as 0..1 or 12 bits, keeps its brightness. Others are stretched."""
    for white in (1, *_USUAL_WHITES) if kind.startswith("float") else _USUAL_WHITES:
        if low >= -0.05 * white and high <= 1.05 * white:
            if high - low >= _FILLS_USUAL_RANGE * white or high == low:
                return 0.0, float(white)
            break
    return (low, high) if high > low else (low - abs(low), low + abs(low))


def _opaque(alpha: np.ndarray) -> float:
    return 1.0 if alpha.dtype.kind == "f" and alpha.max() <= 1 else float(alpha.max())


def _is_transparent(alpha: np.ndarray | None) -> bool:
    """An alpha channel of one value shows nothing, and some programs leave it at zero."""
    return alpha is not None and bool(alpha.min() < alpha.max())


def _visible_brightness(image: np.ndarray, alpha: np.ndarray | None) -> float:
    assert alpha is not None
    weights = _grid(alpha).astype(np.float64)
    return float((_grid(image).mean(2) * weights).sum() / (weights.sum() or 1))


def _backdrop_for(brightness: float) -> int:
    """White, as image viewers and labelling tools show it, unless the content itself is bright."""
    return 0 if brightness > 170 else 255
