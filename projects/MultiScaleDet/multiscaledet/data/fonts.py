"""Finding a font that has the characters of a class name."""

import logging
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

logger = logging.getLogger(__name__)


def _font_files() -> Iterator[Path]:
    """Matplotlib's DejaVu Sans (Latin, Greek, Cyrillic, Arabic, Hebrew), Noto Sans CJK, then the system's fonts."""
    import matplotlib

    yield Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf"
    if spec := find_spec("noto_cjk_sans_otc"):
        yield from Path(spec.origin or "").parent.glob("*.ttc")
    from matplotlib.font_manager import findSystemFonts

    yield from map(Path, sorted(findSystemFonts()))


@cache
def font_for(text: str) -> Path:
    """The first font file that has every character of `text`, or else the one that lacks the fewest."""
    from matplotlib.ft2font import FT2Font

    lacking = {}
    for path in _font_files():
        try:
            font = FT2Font(str(path))
        except (OSError, RuntimeError):  # a damaged or bitmap-only system font
            continue
        lacking[path] = {letter for letter in text if not letter.isascii() and not font.get_char_index(ord(letter))}
        if not lacking[path]:
            return path
    best = min(lacking, key=lambda path: len(lacking[path]))
    logger.warning("No one font has all the characters of %r; install one that does, to see it in drawings.", text)
    return best
