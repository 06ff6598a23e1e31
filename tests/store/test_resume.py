"""An interrupted run carries on, and a place that is not this run's is left alone."""

import errno
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import xarray as xr

import everyk
from everyk import EverykError
from everyk.search.backends.backend import Exhaustive
from everyk.store.writing import Writer
from store.small_runs import interrupt_after
from studies_in_small import OPTIONS, assert_same, chunk_times, flags, run, table

pytestmark = pytest.mark.integration


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("kind", "task"),
    [
        ("sweep", 14),
        pytest.param("bag", 300, marks=pytest.mark.slow),
        pytest.param("local-k", 70, marks=pytest.mark.slow),
    ],
)
def test_finished_work_is_not_repeated(kind, task, tmp_path, monkeypatch):
    store = tmp_path / "s.zarr"
    with pytest.raises(KeyboardInterrupt):
        run(kind, table(), store, interrupt_after(task), block=100, workers=1)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(store)
    before, after, finish = chunk_times(store), {}, Writer.finish
    monkeypatch.setattr(Writer, "finish", lambda *given: (after.update(chunk_times(store)), finish(*given)))
    assert_same(run(kind, table(), store, workers=2), run(kind, table()))
    assert before
    assert before.items() < after.items()
    assert not (store / "_work").exists()


def test_shared_tiles_are_saved_as_they_are_done(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X, y, pairs = rng.normal(size=(7000, 20)), rng.integers(2, size=7000), []
    expected, collect = everyk.sweep(X, y, k=5), Exhaustive.shortlist_both

    def counted(*given):
        pairs.append(given[3])
        if len(pairs) == 7:
            raise KeyboardInterrupt
        return collect(*given)

    monkeypatch.setattr(Exhaustive, "shortlist_both", counted)
    with pytest.raises(KeyboardInterrupt):
        everyk.sweep(X, y, k=5, block=1750, workers=1, out=tmp_path / "s.zarr")
    assert_same(everyk.sweep(X, y, k=5, workers=1, out=tmp_path / "s.zarr"), expected)
    assert (len(set(pairs)), len(pairs)) == (10, 11)


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGINT, 130), pytest.param(signal.SIGKILL, -9, marks=pytest.mark.slow)]
)
def test_the_same_command_carries_on_after_a_signal(stop, code, tmp_path, command):
    store, data = tmp_path / "s.zarr", tmp_path / "data.csv"
    table().to_csv(data, index=False)
    words = ["sweep", data, *flags(OPTIONS["sweep"] | {"out": store, "block": 20})]
    # A shell that starts tests in the background makes its children ignore Ctrl-C.
    first = subprocess.Popen(
        [sys.executable, "-m", "everyk", *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(chunk_times(store)) < 3 and first.poll() is None:
        time.sleep(0.005)
    first.send_signal(stop)
    assert "Traceback" not in first.communicate()[1]
    assert first.returncode == code
    assert "Resuming" in command(*words).err
    assert_same(everyk.open_store(store), run("sweep", data))


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    store, write = tmp_path / "s.zarr", Writer.write

    def filling(self, chunks):
        if len(chunk_times(store)) < 2:
            return write(self, chunks)
        write(self, dict(list(chunks.items())[:2]))
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Writer, "write", filling)
        run("sweep", table(), store, block=100, workers=1)
    assert_same(run("sweep", table(), store), run("sweep", table()))


@pytest.mark.parametrize("finished", [True, False])
def test_other_data_or_settings_are_refused_until_overwrite(finished, tmp_path):
    store, changed = tmp_path / "s.zarr", table()
    changed.loc[17, "a"] = 0.123
    if finished:
        run("sweep", table(), store)
    else:
        with pytest.raises(KeyboardInterrupt):
            run("sweep", table(), store, interrupt_after(5), block=100, workers=1)
    (store / "notes.txt").write_text("mine")
    before = snapshot(store)
    with pytest.raises(EverykError, match="on other data"):
        run("sweep", changed, store)
    with pytest.raises(EverykError, match=r"other settings \(ties\)"):
        run("sweep", table(), store, options=OPTIONS["sweep"] | {"ties": "all"})
    with pytest.raises(EverykError, match="another study"):
        run("bag", table(), store)
    assert snapshot(store) == before
    few = {"repeats": 1, "replicas": 2}
    assert_same(run("bag", changed, store, options=few, overwrite=True), run("bag", changed, options=few))
    assert (store / "notes.txt").read_text() == "mine"
    assert not (store / "neighbour").exists()


def test_a_finished_store_is_returned_untouched_whatever_the_score(tmp_path):
    first = everyk.sweep(table(), out=tmp_path / "s.zarr")
    before = chunk_times(tmp_path / "s.zarr")
    again = everyk.sweep(table(), out=tmp_path / "s.zarr", score="balanced")
    assert_same(again, first)
    assert '"balanced"' in again.attrs["settings"]
    assert chunk_times(tmp_path / "s.zarr") == before


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["file", "folder", "other.zarr"])
def test_what_everyk_did_not_write_is_never_touched(name, overwrite, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "folder" / "_work").mkdir(parents=True)
    (tmp_path / "folder" / "_work" / "thesis.txt").write_text("mine")
    xr.Dataset({"correct": ("x", [1, 2])}, attrs={"kind": "sweep"}).to_zarr(tmp_path / "other.zarr", consolidated=False)
    before = snapshot(tmp_path)
    with pytest.raises(EverykError, match="not an everyk store"):
        run("sweep", table(), tmp_path / name, overwrite=overwrite)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_on_one_store_is_refused(overwrite, tmp_path):
    refusals = []

    def intrude():
        with pytest.raises(EverykError, match="Another run is writing") as refusal:
            run("sweep", table(), tmp_path / "s.zarr", overwrite=overwrite)
        refusals.append(refusal)

    def meanwhile(done, total):
        if done == 4:
            other = threading.Thread(target=intrude)
            other.start()
            other.join()

    assert_same(run("sweep", table(), tmp_path / "s.zarr", meanwhile, block=300), run("sweep", table()))
    assert len(refusals) == 1


def test_a_result_larger_than_the_disk_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 1000}))
    with pytest.raises(EverykError, match="kiB of disk"):
        run("sweep", table(), tmp_path / "s.zarr")
    assert not (tmp_path / "s.zarr").exists()
