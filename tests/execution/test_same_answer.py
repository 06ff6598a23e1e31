"""Threads, processes and a real cluster give identical arrays, whoever is killed on the way."""

import subprocess
import sys
from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import everyk
from everyk.execution.run import execute
from everyk.options.running import Running
from everyk.studies.base.request import Request
from slow_cases import slow_except
from studies_in_small import FUNCTIONS, OPTIONS, assert_same, chunk_times, flags, run

pytestmark = pytest.mark.integration

each_study = pytest.mark.parametrize("kind", OPTIONS)
a_sweep_then_each_study = pytest.mark.parametrize("kind", slow_except(OPTIONS, "sweep"))


@pytest.fixture(scope="module")
def on_threads(data):
    return cache(lambda kind: run(kind, data))


@pytest.mark.parametrize(
    ("kinds", "workers"), [(("sweep", "neighbours"), 1), pytest.param(OPTIONS, 2, marks=pytest.mark.slow)]
)
def test_local_processes(kinds, workers, data, on_threads):
    expected = [on_threads(kind) for kind in kinds]  # First, so that the workers find the kernels compiled.
    studies = [(Request(kind, data, OPTIONS[kind]).ready(), None) for kind in kinds]
    results = execute(studies, Running(processes=True, workers=workers, block=250))
    for ours, theirs in zip(results, expected, strict=True):
        assert_same(ours, theirs)


@each_study
def test_a_cluster_by_its_scheduler_file(kind, data, cluster, on_threads, tmp_path):
    expected = on_threads(kind)
    assert_same(FUNCTIONS[kind](data, **OPTIONS[kind], scheduler=cluster.file, out=tmp_path / "s.zarr"), expected)


@pytest.mark.parametrize("target", slow_except(["class", "a"], "a"))
def test_kernels_and_a_function_for_classes_and_numbers(target, data, cluster):
    width = 0.3
    options = {"target": target, "k": "1-9", "rules": ["triweight", lambda distance: np.exp(-distance / width)]}
    assert_same(everyk.sweep(data, **options, scheduler=cluster.file, block=250), everyk.sweep(data, **options))


@pytest.mark.parametrize("metric", ["tanimoto", "precomputed"])
def test_bits_and_given_distances(metric, cluster):
    rng = np.random.default_rng(0)
    X, options = rng.random((300, 300)) < 0.3, {"y": rng.integers(3, size=300), "k": 5, "metric": metric}
    options["copies"] = "vote" if metric == "precomputed" else "auto"  # Most of these distances are zero.
    assert_same(everyk.sweep(X, **options), everyk.sweep(X, **options, scheduler=cluster.file, block=120))


@pytest.mark.parametrize("options", [{"time": "b"}, {"fold_column": "nest"}, {"shots": "1,5", "repeats": 2}])
def test_time_own_folds_and_shots(options, data, cluster):
    frame = pd.read_csv(data).assign(nest=lambda frame: frame.index // 250)
    assert_same(
        everyk.sweep(frame, k=9, **options, scheduler=cluster.file, block=200), everyk.sweep(frame, k=9, **options)
    )


def test_an_active_client_shares_tiles_of_a_dask_array(cluster):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(7000, 40)).astype(np.float32), rng.integers(3, size=7000)
    with Client(cluster.address) as client:
        result = everyk.sweep(da.from_array(X, chunks=(999, 40)), y, k=5, block=2500)
        ran = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any(name.startswith("pair") for name in ran)
    assert_same(result, everyk.sweep(X, y, k=5))


def test_a_stored_graph_is_swept_under_an_active_client(data, cluster, tmp_path):
    frame = pd.read_csv(data).dropna(subset="class").round().assign(nest=lambda frame: frame.index // 3)
    with Client(cluster.address):
        graph = everyk.neighbours(frame, k=9, group="nest", out=tmp_path / "g.zarr", block=250)
        result = everyk.sweep(graph, frame["class"], block=170)
    # A graph cannot name a copy within the example's own group.
    assert result.drop_vars("copy_of").equals(everyk.sweep(frame, k="1-9", group="nest").drop_vars("copy_of"))


def test_predictions(data, cluster, tmp_path):
    here = everyk.predict(data, data, k=5)
    there = everyk.predict(data, data, k=5, scheduler=cluster.address, block=100, scratch=tmp_path / "shared")
    pd.testing.assert_frame_equal(there, here)
    assert list((tmp_path / "shared").iterdir()) == []


@a_sweep_then_each_study
def test_a_killed_worker_costs_only_time_and_a_new_one_joins(kind, data, cluster, on_threads, tmp_path):
    def replace_a_worker(done, total):
        if done == 1:
            assert total > 10
            cluster.workers.pop(0).kill()
            cluster.add_worker()

    assert_same(
        run(kind, data, tmp_path / "s.zarr", replace_a_worker, scheduler=cluster.address, block=50), on_threads(kind)
    )
    cluster.await_workers()


@a_sweep_then_each_study
def test_a_killed_driver_carries_on(kind, data, cluster, on_threads, tmp_path):
    store = tmp_path / "s.zarr"
    arguments = flags(OPTIONS[kind] | {"scheduler": cluster.address, "out": store, "block": 50})
    driver = subprocess.Popen([sys.executable, "-m", "everyk", kind, data, *arguments], stderr=subprocess.DEVNULL)
    inner = store / "clean.zarr" if kind == "clean" else store  # A cleaning's `out` is a folder around its store.
    cluster.until(lambda: len(chunk_times(inner)) >= 3 or driver.poll() is not None)
    driver.kill()
    driver.wait()
    with pytest.raises(everyk.EverykError, match="unfinished"):
        everyk.open_store(inner)
    assert_same(run(kind, data, inner, scheduler=cluster.address), on_threads(kind))
