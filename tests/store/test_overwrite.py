"""`overwrite` keeps the old result until the new one is whole, and resumes its own work."""

import errno
import logging
import shutil

import numpy as np
import pytest
import xarray as xr

import everyk
from everyk import EverykError
from everyk.store import writing
from everyk.store.paths import StorePath
from everyk.store.writing import Writer
from spying import spy
from store.small_runs import expected, interrupt_at, sweep
from studies_in_small import assert_same


def assert_holds(store, k):
    assert_same(everyk.open_store(store), expected(k))
    assert everyk.verify(store) == []


def test_an_interrupted_replacement_resumes(stored, caplog):
    with pytest.raises(KeyboardInterrupt):
        sweep(stored, 3, interrupt_at(2), overwrite=True)
    assert_holds(stored, 1)
    assert_same(xr.open_zarr(stored), expected(1))
    assert_same(sweep(stored, 1), expected(1))
    with caplog.at_level(logging.INFO, "everyk"):
        sweep(stored, 3, overwrite=True)
    assert "2 of 3 blocks" in caplog.text
    assert_holds(stored, 3)
    assert not (stored / "_work").exists()


def test_a_first_run_resumes_too(tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path / "s.zarr", 1, interrupt_at(2), overwrite=True)
    writes = spy(monkeypatch, Writer, "write")
    assert_same(sweep(tmp_path / "s.zarr", overwrite=True), expected())
    assert len(writes) == 1


def test_a_refusal_in_a_task_and_a_full_disk_spare_the_old_result(stored, monkeypatch):
    X = np.array([[1.0, 1], [2, 3], [4, 2], [3, 3]])
    with pytest.raises(EverykError, match="zero vector"):
        everyk.sweep(X, [0, 0, 1, 1], metric="cosine", scale="minmax", out=stored, overwrite=True)
    assert_holds(stored, 1)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("everyk.store.writing.write_checksums", full)
        sweep(stored, 3, overwrite=True)
    assert_holds(stored, 1)
    sweep(stored, 5, overwrite=True)
    assert_holds(stored, 5)


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_swap_that_stops_again_and_again_never_shows_a_mixture(on_disk, stored, memory, monkeypatch):
    out = str(stored) if on_disk else f"{memory}/s.zarr"
    if not on_disk:
        sweep(out)
    swap, move_or_copy, left, seen = writing._swap, StorePath.move_or_copy, [0], set()

    def stopping(place, target):
        if not left[0]:
            raise KeyboardInterrupt
        left[0] -= 1
        move_or_copy(place, target)

    monkeypatch.setattr(StorePath, "move_or_copy", stopping)
    monkeypatch.setattr(writing, "_swap", lambda place: swap(place) if left[0] else stopping(place, place))
    writes = spy(monkeypatch, Writer, "write")
    for left[0] in (0, 3, 14, 7):
        with pytest.raises(KeyboardInterrupt):
            sweep(out, 3, overwrite=True)
        try:
            result = everyk.open_store(out)
        except EverykError as error:
            assert "Repeat the command" in str(error)
            seen.add(None)
        else:
            seen.add(k := result.k.item())
            assert_same(result, expected(k))
    left[0] = 100
    sweep(out, 3, overwrite=True)
    assert_holds(out, 3)
    assert (seen, len(writes)) == ({1, None if on_disk else 3}, 3)
    assert not StorePath.at(f"{out}/_work").exists()


def test_a_users_copy_of_some_variables_is_no_store(stored, tmp_path):
    xr.open_zarr(stored)[["correct"]].drop_vars("rule").drop_attrs(deep=False).to_zarr(
        tmp_path / "mine.zarr", consolidated=False
    )
    shutil.copytree(tmp_path / "mine.zarr", tmp_path / "folder" / "label")
    for name in ("mine.zarr", "folder"):
        with pytest.raises(EverykError, match="not an everyk store"):
            sweep(tmp_path / name, overwrite=True)
