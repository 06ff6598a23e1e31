"""Data larger than the budget streams, within what the dry run projects, through a small graph."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import everyk
from everyk.errors import EverykError
from everyk.execution import budgeting
from everyk.execution.inputs import TaskInputs
from everyk.execution.memory import memory_limit
from everyk.execution.schedulers import Threads
from everyk.execution.steps import Cost, Step
from everyk.options.running import Running
from everyk.search.budget import Budget
from everyk.studies.base.request import Request
from peak_memory import peak_of
from studies_in_small import FUNCTIONS, assert_same

pytestmark = pytest.mark.integration


def test_a_file_larger_than_the_budget_is_never_held(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.random((400_000, 128), np.float32), rng.integers(3, size=400_000)
    np.save(tmp_path / "X.npy", X)
    options = {"test": (rng.random((300, 128), np.float32), y[:300]), "k": "1-9", "workers": 1}
    whole = everyk.sweep(X, y, **options)
    # Modules and kernels are loaded at their first use, and would count otherwise.
    everyk.sweep(tmp_path / "X.npy", y, **options, memory="32MB", out=tmp_path / "first.zarr")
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
def test_a_run_beyond_its_budget_is_refused_before_it_writes(kind, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(budgeting, "BUFFER_BYTES", -16_000_000)
    run = partial(FUNCTIONS[kind], "uci:iris", memory="16MB", workers=1, out=tmp_path / "s.zarr")
    with pytest.raises(EverykError, match=r"its budget is 15.26 MiB. The largest part is for .* Raise `memory`, or"):
        run()
    assert not any(tmp_path.iterdir())
    assert not run(dry_run=True).budget_kept
    assert "its budget is 15.26 MiB" in caplog.text


def footprint(sizes, **options):
    """Of steps that take so many GB each, on four threads."""
    steps = {f"fit-{at}": Step(lambda work: work(), Cost(int(size * 1e9))) for at, size in enumerate(sizes)}
    running = Running.parse({"workers": 4} | options)
    return budgeting.Footprint.of(steps, [], 0, Threads(running), running)


def test_the_default_budget_refuses_only_what_the_machine_cannot_hold():
    machine = memory_limit() / 1e9
    footprint([0.9 * machine] * 4).check()
    with pytest.raises(EverykError, match="this machine can give it"):
        footprint([1.1 * machine]).check()


def test_steps_that_do_not_fit_side_by_side_take_turns():
    planned, pairs, running, seen = footprint([1.5] * 8, memory="1GB"), threading.Barrier(2, timeout=30), [], []

    def work():
        running.append(None)
        pairs.wait()  # Two must run at once, and a third would have time to start.
        time.sleep(0.01)
        seen.append(len(running))
        running.pop()

    planned.check()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: step.function(work), planned.taking_turns().values()))
    assert max(seen) == 2


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_the_graph_of_ten_million_rows_is_small_and_holds_no_data(kind):
    rng = np.random.default_rng(0)
    study = Request(kind, rng.random((2000, 64), np.float32), {}, rng.integers(3, size=2000)).ready()
    # Plans read only the number of rows, so a long view of one value stands in for them.
    rows = np.broadcast_to(np.int64(0), 10_000_000)
    data = study.graph.data if kind in ("sweep", "clean") else study.data
    data.train = data.evaluated = replace(data.train, row=rows)
    budget = Budget(threads=100, memory=2_000_000_000, threads_per_process=1)
    layout = replace(study.layout, known=study.layout.known | {"example": rows}, chunks=study.chunks(budget))
    steps = study.steps(TaskInputs(budget, {}), layout)
    assert 1000 < len(steps) < 150_000
    assert max(len(pickle.dumps(step.function)) for step in list(steps.values())[::97]) < 8000
