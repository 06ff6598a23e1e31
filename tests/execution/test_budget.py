"""Data larger than the budget streams, within what the dry run projects, through a small graph."""

import pickle
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import everyk
from everyk.execution.inputs import TaskInputs
from everyk.search.budget import Budget
from everyk.studies.base.request import Request
from studies_in_small import FUNCTIONS, assert_same


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_file_larger_than_the_budget_is_never_held(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.random((400_000, 128), np.float32), rng.integers(3, size=400_000)
    np.save(tmp_path / "X.npy", X)
    options = {"test": (rng.random((300, 128), np.float32), y[:300]), "k": "1-9", "workers": 1}
    whole = everyk.sweep(X, y, **options)
    options |= {"memory": "32MB", "out": tmp_path / "s.zarr"}
    projected = everyk.sweep(tmp_path / "X.npy", y, dry_run=True, **options)
    assert not (tmp_path / "s.zarr").exists()
    streamed, peak = peak_of(lambda: everyk.sweep(tmp_path / "X.npy", y, **options))
    assert_same(streamed, whole)
    assert peak < projected.process_memory < X.nbytes / 2
    assert projected.scratch_bytes == X.nbytes


def test_a_result_that_waited_on_a_disk_is_read_back_in_its_own_room(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", X := rng.random((20_000, 128), np.float32))
    search = partial(everyk.neighbours, X[:1000], k=200, workers=1, memory="32MB")
    search(queries=X[:5000], out=tmp_path / "s.zarr").load()  # Compiling and importing take memory too.
    graph, peak = peak_of(lambda: search(queries=tmp_path / "X.npy"))
    projected = search(queries=tmp_path / "X.npy", dry_run=True)
    assert graph.nbytes < peak < projected.process_memory + projected.result_bytes


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("sweep", {"folds": 2, "scale": "standard"}),
        ("bag", {"sizes": "80%", "repeats": 1, "k": 5, "replicas": 3}),
        pytest.param("local-k", {"folds": 2, "k": "1-5", "predictors": "local"}, marks=pytest.mark.slow),
    ],
)
def test_every_study_streams_a_file(kind, options, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(3000, 600)).astype(float), rng.integers(3, size=3000)
    np.save(tmp_path / "X.npy", X)
    streamed = FUNCTIONS[kind](tmp_path / "X.npy", y, **options, memory="16MB", workers=1)
    assert_same(streamed, FUNCTIONS[kind](X, y, **options))


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_the_graph_of_ten_million_rows_is_small_and_holds_no_data(kind):
    rng = np.random.default_rng(0)
    study = Request(kind, rng.random((2000, 64), np.float32), {}, rng.integers(3, size=2000)).ready()
    # Plans read only the number of rows, so a long view of one value stands in for them.
    rows = np.broadcast_to(np.int64(0), 10_000_000)
    data = study.graph.data if kind == "sweep" else study.data
    data.train = data.evaluated = replace(data.train, row=rows)
    budget = Budget(threads=100, memory=2_000_000_000, threads_per_process=1)
    layout = replace(study.layout, known=study.layout.known | {"example": rows}, chunks=study.chunks(budget))
    steps = study.steps(TaskInputs(budget, {}), layout)
    assert 1000 < len(steps) < 150_000
    assert max(len(pickle.dumps(step.function)) for step in list(steps.values())[::97]) < 8000
