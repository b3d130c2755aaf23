"""Progress bars for a terminal and for a notebook."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable[Any] | None, description: str, *, disable: bool | None = None, **options: Any) -> tqdm:
    """A tqdm bar. With `disable=None` it shows in a terminal or a notebook, and not in a log file.

    A notebook gets a text bar too, because tqdm's widget needs ipywidgets and is lost when the notebook is reopened.
    """
    if "ipykernel" in sys.modules:  # a notebook is no terminal, and shows standard error in red
        return tqdm(items, description, disable=bool(disable), **{"file": sys.stdout, "ncols": 100, **options})
    return tqdm(items, description, disable=disable, **options)
