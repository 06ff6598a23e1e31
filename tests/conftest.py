import gc
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import everyk
from everyk.simd import interpreting

collect_ignore = ["cluster"]  # It needs root, and runs only when it is named, as by `make test-cluster`.
NO_TORCH = "The GPU's tests need PyTorch. Any build will do: pip install torch"


def pytest_configure(config):
    gc.set_threshold(50_000)  # As the program does. At the default, much time goes into searching modules for garbage.
    interpreting.MAX_TURNS = 0  # Small inputs must test the compiled kernels, whatever the cache holds.
    os.fsync = lambda descriptor: None  # Only a power cut could tell, and a small store would wait for fifty of them.
    if config.option.markexpr.startswith("not slow"):
        settings.register_profile("quick", max_examples=40)  # `seeded` takes it for a percentage.
        settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # The modules and the tests stay to the end.


def pytest_terminal_summary(terminalreporter):
    if skipped := sum(NO_TORCH in report.longreprtext for report in terminalreporter.stats.get("skipped", [])):
        terminalreporter.write_line(f"{NO_TORCH} ({skipped} skipped)", yellow=True)


@pytest.fixture(scope="session")
def uci_folder() -> Path:
    """The folder of all the catalogue's files, most of which are not shipped."""
    folder = os.environ.get("EVERYK_DATA")
    if not (folder and Path(folder).is_dir()):
        stop = pytest.fail if os.environ.get("EVERYK_REQUIRE_DATA") == "1" else pytest.skip
        stop("EVERYK_DATA does not name a folder of the catalogue's files.")
    return Path(folder)


@pytest.fixture
def gpu(monkeypatch):
    """PyTorch. On a machine without a GPU, its CPU device stands in for one."""
    if find_spec("torch") is None:
        stop = pytest.fail if os.environ.get("EVERYK_REQUIRE_DATA") == "1" else pytest.skip
        stop(NO_TORCH)
    import torch

    from everyk.search.gpu import DEVICE_VARIABLE

    torch.set_num_threads(1)
    if not torch.cuda.is_available():
        monkeypatch.setenv(DEVICE_VARIABLE, "cpu")
    return torch


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `everyk` with some words in an empty folder, requires an exit code, and returns what was printed."""
    from everyk.cli import main

    def run(*words, code=0):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def no_figures(monkeypatch):
    """Reports leave out their figures, which take most of a small job's time."""
    monkeypatch.setattr("everyk.report.page.MAX_FIGURES", 0)


@pytest.fixture(scope="session")
def patients() -> pd.DataFrame:
    """Two unequal classes on a coarse grid, so that distances tie. Some rows have no label, which leaves gaps."""
    rng = np.random.default_rng(0)
    sick = rng.random(300) < 0.25
    frame = pd.DataFrame((rng.normal(size=(300, 3)) + sick[:, None]).round(1), columns=["a", "b", "c"])
    frame["name"] = [f"p{row}" for row in range(300)]
    frame["class"] = np.where(sick, "sick", "well")
    frame.loc[[0, 17, 150], "class"] = None
    return frame


@pytest.fixture(scope="session")
def swept(patients):
    return everyk.sweep(patients, id="name", k="1-15", vote_ties="abstain", ties="order", name="patients")


@pytest.fixture(scope="session")
def glass():
    return everyk.sweep("uci:glass", copies="vote")


@pytest.fixture(scope="session")
def bagged(patients):
    return everyk.bag(patients, id="name", sizes=[8, 60], k=["sqrt", 1], repeats=6, replicas=7, name="patients")


@pytest.fixture(scope="session")
def predicted_k(patients):
    return everyk.local_k(patients, id="name", k="1-9:2", predictors="nearest", folds=3, name="patients")
