"""Storage as it is: names that look like patterns, and errors that pass or stay."""

import errno
import gc
import os
import threading

import pytest
from fsspec.implementations.memory import MemoryFileSystem

import everyk
from everyk import remote
from everyk.store.paths import StorePath
from slow_cases import slow_except
from spying import spy
from store.small_runs import expected, sweep
from studies_in_small import assert_same, table


@pytest.mark.parametrize("name", slow_except(["run?.zarr", "run[1].zarr", "run*"], "run[1].zarr"))
def test_a_name_is_no_pattern(name, memory):
    for key in ("zarr.json", "correct/c/0/0/0", "_work/run.json"):
        StorePath.at(f"{memory}/run1.zarr/{key}").write(b"mine")
    sweep(f"{memory}/{name}")
    assert_same(sweep(f"{memory}/{name}", 3, overwrite=True), expected(3))
    assert list(StorePath.at(f"{memory}/run1.zarr").file_sizes().values()) == [4, 4, 4]


def test_a_local_name_is_no_chain_of_urls(tmp_path):
    table(60).to_csv(data := tmp_path / "a::[b].csv.gz", index=False, compression="gzip")
    everyk.sweep(data, k=1, out=tmp_path / "a::b.zarr")
    assert_same(everyk.open_stores(tmp_path)[0], expected())


def test_any_operation_may_fail_once(memory, monkeypatch, caplog):
    failed = set()

    def fail_once(name):
        operation = getattr(MemoryFileSystem, name)

        def flaky(system, path, *args, **kwargs):
            if (key := (name, path.rpartition("/")[2] in ("0", "zarr.json", "run.json") and path[-4:])) not in failed:
                failed.add(key)
                if name == "pipe_file":  # It is done, but the answer is lost.
                    operation(system, path, *args, **kwargs)
                raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")
            return operation(system, path, *args, **kwargs)

        monkeypatch.setattr(MemoryFileSystem, name, flaky)

    names = {"info", "ls", "find", "cat_file", "pipe_file", "rm_file", "cp_file"}
    for name in names:
        fail_once(name)
    monkeypatch.setattr(remote, "FIRST_WAIT", 0)
    sweep(f"{memory}/s.zarr")
    assert_same(sweep(f"{memory}/s.zarr", 3, overwrite=True), expected(3))
    assert {name for name, _ in failed} == names
    assert "again after an error" in caplog.text


@pytest.mark.parametrize(
    ("code", "passing"), [(errno.ESTALE, True), (errno.ENOSPC, False), (errno.EACCES, False), (errno.ENOSYS, False)]
)
def test_an_error_that_stays_ends_the_tries(code, passing, tmp_path, monkeypatch):
    def failing(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.2 if passing else 30)
    monkeypatch.setattr(os, "fsync", failing)
    tries = spy(monkeypatch, os, "fsync")
    with pytest.raises(OSError) as failure:
        StorePath.at(tmp_path / "file").write(b"")
    assert (failure.value.errno, failure.value.filename) == (code, str(tmp_path / "file"))
    assert passing or len(tries) == 1
    assert not list(tmp_path.iterdir())


def test_a_stored_run_leaves_no_thread_local_to_the_collector(tmp_path):
    """Under Python 3.11, collecting one while Dask profiles freezes a worker."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        everyk.sweep("uci:iris", k=3, out=tmp_path / "s.zarr")
        gc.collect()
        assert [type(found) for found in gc.garbage if isinstance(found, threading.local)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
