"""A run that makes no progress says why and ends. One that is only slow, or waits its turn, goes on."""

import signal
import time
from contextlib import contextmanager

import dask
import pytest
from dask.task_spec import Task
from distributed import Client, LocalCluster

from everyk import EverykError
from everyk.execution import stalls
from everyk.execution.cluster import Cluster, connect
from everyk.execution.memory import worker_memory
from everyk.execution.steps import Graph
from everyk.options.running import Running


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("everyk.execution.cluster.POLL_SECONDS", 0.1)


@contextmanager
def in_this_process(workers=1, **options):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=workers, processes=False, threads_per_worker=1, protocol="tcp", **loopback, **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def until(ready):
    deadline = time.monotonic() + 60
    while not ready():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def compute(cluster, seconds=0):
    cluster.compute(Graph({"nap": Task("nap", time.sleep, seconds)}, ["nap"]), ["stalls"], lambda done, total: None)


def test_a_paused_worker_is_named():
    with in_this_process(memory_limit="20MB") as client:
        until(lambda: next(iter(client.scheduler_info(n_workers=-1)["workers"].values()))["status"] == "paused")
        with pytest.raises(EverykError, match=r"for 0\.3 s: Dask has paused .* of 19\.07 MiB.* lower `memory`"):
            compute(Cluster(client, Running(timeout=0.3)))


def test_a_task_that_no_worker_may_run_ends_the_run(monkeypatch):
    with in_this_process() as client:
        cluster = Cluster(client, Running(timeout=0.3))
        monkeypatch.setattr(stalls, "SILENCE_SECONDS", 1.5)
        with dask.annotate(resources={"GPU": 1}), pytest.raises(EverykError, match="starts none of its tasks"):
            compute(cluster)


@pytest.mark.slow
def test_a_long_task_and_the_tasks_of_others_are_waited_for(monkeypatch, caplog):
    monkeypatch.setattr(stalls, "SILENCE_SECONDS", 2)
    with in_this_process() as client:
        cluster = Cluster(client, Running(timeout=0.3))
        compute(cluster, 4)
        others = client.submit(time.sleep, 4)
        until(lambda: any(others.key in keys for keys in client.processing().values()))
        compute(cluster)
        assert others.done()


def test_an_adaptive_cluster_keeps_its_workers_until_the_run_begins():
    with in_this_process(2) as client:
        cluster, scheduler = Cluster(client, Running()), client.cluster.scheduler
        until(lambda: all(worker.long_running for worker in scheduler.workers.values()))
        assert client.sync(client.scheduler.adaptive_target) == 2
        compute(cluster)
        until(lambda: not client.sync(client.scheduler.adaptive_target))
        until(lambda: not any(worker.state.long_running for worker in client.cluster.workers.values()))


def test_workers_in_one_job_share_its_memory(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2000")
    with in_this_process(2, memory_limit="4GB") as client:
        assert Cluster(client, Running()).budget.memory == worker_memory(1000 << 20)


@pytest.mark.slow
def test_a_frozen_worker_or_scheduler_ends_the_run(start_cluster, monkeypatch):
    processes = start_cluster()
    processes.add_worker()
    for frozen, message in [(processes.workers[0], "do not answer: tcp://127"), (processes.scheduler, "is silent")]:
        with (
            pytest.raises(EverykError, match=message),
            monkeypatch.context() as patch,
            connect(Running(scheduler=processes.address, timeout=120), None) as cluster,
        ):
            patch.setattr(stalls, "SILENCE_SECONDS", 2)
            cluster.timeout = 1
            frozen.send_signal(signal.SIGSTOP)
            compute(cluster)
        frozen.send_signal(signal.SIGCONT)
