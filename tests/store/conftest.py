import shutil
import uuid

import fsspec
import pytest

from store.small_runs import sweep


@pytest.fixture(scope="session")
def first_result(tmp_path_factory):
    store = tmp_path_factory.mktemp("first") / "s.zarr"
    sweep(store)
    return store


@pytest.fixture
def stored(first_result, tmp_path):
    """A finished `sweep`, to spoil."""
    return shutil.copytree(first_result, tmp_path / "s.zarr")


@pytest.fixture(autouse=True)
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr("everyk.store.locking.BEAT_SECONDS", 0.2)


@pytest.fixture
def memory():
    """A folder of an object store."""
    yield f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").store.clear()
