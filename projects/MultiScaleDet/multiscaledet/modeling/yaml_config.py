"""`add_config`, until the package exports it from stock/config.py."""

from .stock import backbones, meta_arch, roi_heads, rpn  # noqa: F401
from .stock.keys import add_keys as add_config  # noqa: F401
