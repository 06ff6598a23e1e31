"""Inside other people's parallel code, a run ends, and leaves the process as it found it."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.utils import offload
from sklearn.model_selection import cross_val_score

import everyk
from everyk import EveryKClassifier, EverykError
from everyk.execution import process
from everyk.execution.process import blas_libraries, one_blas_thread
from everyk.execution.schedulers import scheduler_for
from everyk.options.running import Running
from studies_in_small import assert_same, run

pytestmark = pytest.mark.integration

y = np.arange(90) % 3
X = np.random.default_rng(0).normal(size=(90, 4)) + y[:, None]
PATIENCE = 600
"""Seconds after which a hang fails its test."""


@pytest.fixture(scope="module")
def lone_thread():
    """A cluster with one thread in all, which a task that waits for other tasks would hold for ever."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, memory_limit="4GB", **loopback) as cluster:
        yield cluster


def blas_threads():
    return {library["num_threads"] for library in blas_libraries().info()}


@pytest.fixture
def three_blas_threads():
    before = blas_threads().pop()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(blas_libraries().limit, limits=3).result()
    yield
    with ThreadPoolExecutor(1) as thread:
        thread.submit(blas_libraries().limit, limits=before).result()


def test_the_estimator_under_joblibs_dask_back_end(lone_thread):
    expected = cross_val_score(EveryKClassifier(), X, y, cv=3)
    with Client(lone_thread), joblib.parallel_config("dask"):
        np.testing.assert_array_equal(cross_val_score(EveryKClassifier(), X, y, cv=3, n_jobs=-1), expected)


def test_a_task_takes_its_share_of_the_worker_or_waits_without_its_thread(lone_thread):
    def budget():
        with scheduler_for(Running()) as scheduler:
            return scheduler.remote, scheduler.budget.threads, scheduler.budget.memory

    with Client(lone_thread) as client:
        assert client.submit(budget).result(PATIENCE) == (False, 1, 2_650_000_000)
        nested = client.submit(everyk.sweep, X, y, k=3, scheduler=lone_thread.scheduler_address)
        assert_same(nested.result(PATIENCE), everyk.sweep(X, y, k=3, workers=1))


def test_workers_are_left_as_they_were(lone_thread):
    def set_limit():
        from everyk.execution.process import blas_libraries

        with ThreadPoolExecutor(1) as thread:
            thread.submit(blas_libraries().limit, limits=3).result()

    def state():
        from everyk.execution.process import blas_libraries

        return {library["num_threads"] for library in blas_libraries().info()}, len(process._cache)

    with Client(lone_thread) as client:
        client.run(set_limit)
        everyk.sweep(X, y, k=3)
        assert list(client.run(state).values()) == [({3}, 0)]


def test_the_estimator_takes_a_scratch(lone_thread, tmp_path):
    with Client(lone_thread):
        with pytest.raises(EverykError, match="scratch"):
            EveryKClassifier(3, scratch="memory://only-here").fit(X, y)
        model = EveryKClassifier(3, scratch=tmp_path / "shared").fit(X, y)
    assert list((tmp_path / "shared").iterdir()) == []
    assert model.score(X, y) == EveryKClassifier(3).fit(X, y).score(X, y)


def stored_accuracy(store):
    return float(everyk.sweep(X, y, k=3, out=store).correct.mean().compute(scheduler="threads"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_after_a_run(lone_thread, tmp_path):
    async def offloaded():
        return await offload(int)

    def child():
        assert stored_accuracy(tmp_path / "child.zarr") == expected
        assert asyncio.run(offloaded()) == 0  # As a scheduler of the child's own would.

    expected = stored_accuracy(tmp_path / "parent.zarr")
    with Client(lone_thread):
        (fork := multiprocessing.get_context("fork").Process(target=child)).start()
        fork.join(PATIENCE)
        fork.kill()
    assert fork.exitcode == 0


def test_blas_is_held_until_the_last_of_overlapping_runs_ends(three_blas_threads):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        one, other = one_blas_thread(), one_blas_thread()
        first.submit(one.__enter__).result()
        second.submit(other.__enter__).result()
        first.submit(one.__exit__, None, None, None).result()
        assert second.submit(blas_threads).result() == {1}
        second.submit(other.__exit__, None, None, None).result()
        assert blas_threads() == {3}


def test_a_run_on_threads_leaves_nothing_even_if_it_fails(data, three_blas_threads):
    def fail(done, total):
        assert blas_threads() == {1}
        if done == 3:
            raise ZeroDivisionError

    kept, threads = set(process._cache), set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        run("sweep", data, None, fail, workers=2, block=20)
    assert not [thread for thread in set(threading.enumerate()) - threads if thread.name.startswith("everyk")]
    assert set(process._cache) <= kept
    assert blas_threads() == {3}


def test_a_task_that_outlives_its_run_keeps_nothing():
    process.clear_run_caches(["stopped"])
    assert process.cached_for_run("stopped", "key", 0, 100, lambda: 7) == 7
    assert ("stopped", "key") not in process._cache


def test_minus_one_worker_is_one_for_each_core(command):
    assert f"on {CPU_COUNT} threads" in command("sweep", "uci:iris", "--workers", "-1", "--dry-run").out
    assert EveryKClassifier(3, workers=-1).fit(X, y).k_ == 3
    for wrong in (0, -2, 2000, "all"):
        with pytest.raises(EverykError, match=r"^workers: "):
            Running.parse({"workers": wrong})
