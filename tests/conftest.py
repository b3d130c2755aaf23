import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real data (`data/`) and awkward label sets (`cases/`)."""
    folder = os.environ.get("MULTISCALEDET_TEST_DATA")
    if not folder:
        pytest.skip("set MULTISCALEDET_TEST_DATA to run the tests on real data")
    return Path(folder)
