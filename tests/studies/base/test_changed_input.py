"""A result is that of the bytes which were hashed. An input that changes, or a lost copy of it, ends the run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sparse
import xarray as xr
import zarr

import everyk
from everyk import EverykError
from everyk.data import prepare
from everyk.data.readers import delimited, parquet
from everyk.data.sources import open_table
from everyk.execution.run import execute
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.store.writing import Writer
from everyk.studies.base.request import Request
from studies_in_small import assert_same, run, table

X = np.random.default_rng(0).random((120, 3))
Y = np.arange(len(X)) % 2
FRAME = pd.DataFrame(X, columns=list("abc")).assign(label=Y)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 16)


def stage_everything(monkeypatch):
    """As on a cluster, or with a file that is too large to load."""
    monkeypatch.setattr("everyk.execution.run.arrays_to_stage", lambda study, _: dict(study.arrays))


WRITERS = {
    "x.npy": np.save,
    "x.zarr": lambda name, rows: zarr.create_array(name, data=rows, chunks=(50, 3), overwrite=True),
    "x.parquet": lambda name, rows: pd.DataFrame(rows, columns=list("abc")).to_parquet(name),
}


@pytest.mark.parametrize(
    ("name", "open_it", "is_staged"),
    [
        ("x.npy", str, False),
        ("x.parquet", str, True),
        ("x.zarr", str, False),
        ("x.zarr", zarr.open, True),
        ("x.npy", lambda name: np.load(name, mmap_mode="r"), False),
        ("x.npy", lambda name: np.asarray(np.load(name, mmap_mode="r"))[:], True),
    ],
)
def test_one_value_that_changes_after_the_hash_ends_the_run(name, open_it, is_staged, monkeypatch):
    if is_staged:
        stage_everything(monkeypatch)
    WRITERS[name](name, X)
    study = Request("sweep", open_it(name), {"k": 3}, Y).ready()
    WRITERS[name](name, np.where(X[70, 1] == X, 0.5, X))
    with pytest.raises(EverykError, match="changed while it was being read"):
        execute([(study, "out.zarr")], Running())
    with pytest.raises(EverykError, match=r"unfinished|no store"):
        everyk.open_store("out.zarr")


def test_the_rows_of_a_prediction_are_guarded_too():
    stored = WRITERS["x.zarr"]("x.zarr", X)
    train, new, *_ = Request("sweep", "x.zarr", {}, Y, "x.zarr").examples(unlabelled_test=True)
    for rows in (train.values, new.values):
        rows[:]
        stored[70, 1] += 1
        np.testing.assert_array_equal(rows[:70], X[:70])
        with pytest.raises(EverykError, match="changed while it was being read"):
            rows[60:80]


def test_rows_from_a_memory_map_are_copies_and_a_shortened_one_is_refused():
    np.save("x.npy", X)
    values = prepare(np.load("x.npy", mmap_mode="r"), Y, reading=Reading())[0].values
    rows = values[:]
    np.save("x.npy", X[::-1])
    np.testing.assert_array_equal(rows, X)
    np.save("x.npy", X[:1])
    with pytest.raises(EverykError, match="changed while it was being read"):
        values[:]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_all_columns_come_from_one_version_of_a_file(name, monkeypatch):
    monkeypatch.setattr(delimited, "LARGE_BYTES", 0)
    write = pd.DataFrame.to_csv if name == "t.csv" else pd.DataFrame.to_parquet
    write(FRAME, name, index=False)
    opened = open_table(name, Reading())
    write(FRAME[:0:-1], name, index=False)
    with pytest.raises(EverykError, match="changed while it was being read"):
        opened.column("a")


@pytest.mark.parametrize(
    ("data", "lost", "left"),
    [
        (X, "train/c/0/0", None),
        pytest.param(X, "train/c/0/0", b"damaged", marks=pytest.mark.slow),
        pytest.param(X, "train_label/c/0", None, marks=pytest.mark.slow),
        pytest.param(X, "train/zarr.json", None, marks=pytest.mark.slow),
        (sparse.eye_array(len(X)).tocsr()[:, 1:], "train/value/c/0", None),
    ],
)
def test_a_lost_part_of_the_staged_input_ends_the_run_and_is_made_again(data, lost, left, monkeypatch, tmp_path):
    def lose_and_open(writer, name):
        for file in tmp_path.glob(f"out.zarr/_work/input/*/{lost}"):
            file.write_bytes(left) if left else file.unlink(missing_ok=True)
        return staged(writer, name)

    expected, staged = everyk.sweep(data, Y, k=3), Writer.staged
    stage_everything(monkeypatch)
    with monkeypatch.context() as patch, pytest.raises(EverykError, match=f"{lost} is missing or damaged"):
        patch.setattr(Writer, "staged", lose_and_open)
        everyk.sweep(data, Y, k=3, out="out.zarr")
    assert_same(everyk.sweep(data, Y, k=3, out="out.zarr"), expected)


def test_a_lost_step_ends_the_run(monkeypatch):
    monkeypatch.setattr(Writer, "save", lambda *_: None)
    with pytest.raises(EverykError, match=r"\.arrays is missing or damaged"):
        run("local-k", table(60), "out.zarr")


def test_a_graph_that_changes_after_the_hash_ends_the_run():
    everyk.neighbours(X, k=5, out="graph.zarr")
    study = Request("sweep", xr.open_zarr("graph.zarr"), {"k": 3}, Y).ready()
    Path("graph.zarr/neighbour/c/0/0").unlink()
    with pytest.raises(EverykError, match="changed while it was being read"):
        execute([(study, None)], Running())
