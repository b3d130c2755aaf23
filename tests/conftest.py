import logging
import os
from pathlib import Path

import pytest

from multiscaledet.data.scenes import write_scenes

# Tests import these libraries directly, and each calls its maker unless told not to.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NO_ALBUMENTATIONS_UPDATE="1")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["MULTISCALEDET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real data (`data/`) and awkward label sets (`cases/`)."""
    folder = os.environ.get("MULTISCALEDET_TEST_DATA")
    if not folder:
        pytest.skip("set MULTISCALEDET_TEST_DATA to run the tests on real data")
    return Path(folder)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Generated data: 10 training and 5 validation images. Copy it before changing it."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, 10, 5)
    return root


@pytest.fixture(autouse=True)
def _forget_console_logging():
    """A command run in this process points the package's logger at that test's captured stream."""
    yield
    logger = logging.getLogger("multiscaledet")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)
