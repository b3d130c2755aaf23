"""Drawing boxes and their labels on an image. Every picture that the package makes is drawn here."""

import colorsys
import threading
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from .fonts import font_for

Colour = tuple[int, int, int]  # blue, green, red

_SMALLEST_TEXT = 12  # pixels
_WEIGHT = 420
_FONT_LOCK = threading.Lock()  # OpenCV keeps the text size in the font object


def class_colour(index: int) -> Colour:
    """A class keeps its colour from image to image, and neighbouring classes get distant hues."""
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb((0.3 + 0.618 * index) % 1, 0.75, 1.0))
    return blue, green, red


def draw_detections(
    image: np.ndarray,
    boxes: ArrayLike,
    classes: ArrayLike,
    class_names: Sequence[str],
    scores: ArrayLike | None = None,
    *,
    in_place: bool = False,
) -> np.ndarray:
    """`draw_boxes` in the classes' colours, labelled with their names and scores. The highest score is on top."""
    indices = np.asarray(classes, int)
    order = np.arange(len(indices)) if scores is None else np.argsort(-np.asarray(scores), kind="stable")
    labels = [class_names[index] for index in indices[order]]
    notes = None if scores is None else [f"{score:.0%}" for score in np.asarray(scores)[order].tolist()]
    colours = [class_colour(index) for index in indices[order].tolist()]
    return draw_boxes(image, np.asarray(boxes).reshape(-1, 4)[order], colours, labels, notes=notes, in_place=in_place)


def draw_boxes(
    image: np.ndarray,
    boxes: ArrayLike,
    colours: Sequence[Colour],
    labels: Sequence[str] | None = None,
    *,
    notes: Sequence[str] | None = None,
    text_size: int | None = None,
    in_place: bool = False,
) -> np.ndarray:
    """A copy of a BGR image with (N, 4) x1, y1, x2, y2 boxes on it. Where marks overlap, the first box's are on top.

    A box's note, such as its score, follows its label. An empty label is not drawn. A label lies wholly inside the
    image. It moves off an earlier label if there is room above, below or in its box, and is left out if it would be
    mostly hidden.
    """
    drawn = image if in_place else np.array(image, order="C")
    height, width = drawn.shape[:2]
    corners = np.nan_to_num(np.asarray(boxes, float).reshape(-1, 4)).round()
    corners = corners.clip(0, [width - 1, height - 1] * 2).astype(int)
    if not len(corners):
        return drawn
    size = text_size or _text_size(corners, height, width)
    for (x1, y1, x2, y2), colour in reversed(list(zip(corners.tolist(), colours, strict=True))):
        for inset in range(max(round(size / 7), 1)):  # a thick line would have round corners, and is slower
            cv2.rectangle(drawn, (x1 - inset, y1 - inset), (x2 + inset, y2 + inset), colour)
    taken = np.zeros((height // 4 + 1, width // 4 + 1), bool)  # where labels lie, at a quarter of the resolution
    placed = []
    for index, label in enumerate(labels or ()):
        if label:
            tag = _tag(label, size, colours[index])
            tag = _shrunk(np.hstack([tag, _tag(notes[index], size, colours[index])]) if notes else tag, height, width)
            if spot := _place(corners[index].tolist(), tag.shape[:2], (height, width), taken):
                placed.append((tag, *spot))
    for tag, x, y in reversed(placed):
        drawn[y : y + tag.shape[0], x : x + tag.shape[1]] = tag
    return drawn


def _text_size(corners: np.ndarray, height: int, width: int) -> int:
    """Text grows with the image, but not so far that it would bury the small objects of a large one."""
    typical_side = np.median(np.abs(corners[:, 2:] - corners[:, :2]).prod(1)) ** 0.5
    return int(max(min((height * width) ** 0.5 / 40, typical_side / 4), _SMALLEST_TEXT))


@cache
def _font(name: str) -> cv2.FontFace:
    return cv2.FontFace(name)


@lru_cache(maxsize=512)
def _tag(text: str, size: int, colour: Colour) -> np.ndarray:
    """A BGR picture of the text on a coloured ground."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    ink = (0, 0, 0) if np.dot(colour, (0.114, 0.587, 0.299)) > 110 else (255, 255, 255)
    margin = size // 6
    with _FONT_LOCK:
        name = "sans" if text.isascii() else str(font_for(text))
        # OpenCV's size is that of the font's ascent, which in Noto's CJK font lies well above the characters.
        style = (_font(name), round(size * 1.25) if "CJK" in name else size, _WEIGHT)
        left, _, width, _ = cv2.getTextSize((0, 0), text, (0, 0), *style)
        tag = np.full((size + 2 * margin + 1, width + 2 * margin, 3), colour, np.uint8)
        cv2.putText(tag, text, (margin - left, size), ink, *style)
    return tag


def _shrunk(tag: np.ndarray, height: int, width: int) -> np.ndarray:
    scale = min(height / tag.shape[0], width / tag.shape[1])
    if scale >= 1:
        return tag
    size = (max(int(tag.shape[1] * scale), 1), max(int(tag.shape[0] * scale), 1))
    return cv2.resize(tag, size, interpolation=cv2.INTER_AREA)


def _place(box: list[int], tag: tuple[int, ...], image: tuple[int, int], taken: np.ndarray) -> tuple[int, int] | None:
    """The x and y of a label's corner: above the box, else inside it or below. The spot is marked as taken."""
    spots = []
    inside = (box[1], box[3] - tag[0]) if box[3] - box[1] > 3 * tag[0] else ()  # it would hide a small object
    for top in (box[1] - tag[0], *inside, box[3]):
        x, y = min(box[0], image[1] - tag[1]), min(max(top, 0), image[0] - tag[0])
        spots.append((x, y, taken[(y + 2) // 4 : (y + tag[0]) // 4, (x + 2) // 4 : (x + tag[1]) // 4]))
        if not spots[-1][2].any():
            break
    x, y, area = min(spots, key=lambda spot: np.count_nonzero(spot[2]))
    if 3 * np.count_nonzero(area) > area.size:
        return None
    area[:] = True
    return x, y
