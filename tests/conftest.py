import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def uci_folder() -> Path:
    """The folder of all the catalogue's files, most of which are not shipped."""
    folder = os.environ.get("EVERYK_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    stop = pytest.fail if os.environ.get("EVERYK_REQUIRE_DATA") == "1" else pytest.skip
    stop("EVERYK_DATA does not name a folder of the catalogue's files.")
