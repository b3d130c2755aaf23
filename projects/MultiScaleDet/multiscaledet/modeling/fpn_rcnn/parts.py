"""Stable names for these parts; see `modeling/parts.py`."""

from collections.abc import Callable
from typing import Any

PARTS: dict[str, Callable[..., Any]] = {}
