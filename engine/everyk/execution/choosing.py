"""Choosing between threads and a cluster."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import dask.threaded

from everyk.execution.machine import worker_memory
from everyk.execution.schedulers import Scheduler, Threads
from everyk.options.running import Running
from everyk.search.budget import Budget

_parents_client: Any = None
"""The Client that was active when this process was forked. The thread that served it did not come along."""


@contextmanager
def scheduler_for(running: Running) -> Iterator[Scheduler]:
    """The cluster that `running` asks for; else an active Client, unless `workers` is given; else threads.

    Inside a Dask task there is no active Client: waiting there for other tasks could leave no thread to run them.
    """
    if uses_cluster(running):
        from everyk.execution.remote import connected

        with connected(running, _active_client(running)) as cluster:
            yield cluster
    else:
        yield _threads(running)


def uses_cluster(running: Running) -> bool:
    return bool(running.scheduler or running.processes or _active_client(running))


def local_budget(running: Running) -> Budget:
    """The threads and memory that work in this process may take."""
    return _threads(running).budget


def _active_client(running: Running) -> Any:
    client = None if running.workers or _from_distributed("get_worker") else _from_distributed("default_client")
    return None if client is _parents_client or (client and client.asynchronous) else client


def _threads(running: Running) -> Threads:
    worker = _from_distributed("get_worker")
    return Threads(_as_a_task(running, worker) if worker else running)


def _as_a_task(running: Running, worker: Any) -> Running:
    """By default, a run inside a Dask task takes that task's share of the worker: one thread, and its memory."""
    workers, limit = running.workers or 1, worker.memory_manager.memory_limit
    share = worker_memory(limit) // worker.state.nthreads // workers if limit else None
    return running.model_copy(update={"workers": workers, "memory": running.memory or share})


def _from_distributed(getter: str) -> Any:
    """The current worker or Client, if any. There is none unless `distributed` is imported, which takes a second."""
    if "distributed" in sys.modules:
        import distributed

        with suppress(ValueError):
            return getattr(distributed, getter)()
    return None


def _after_fork() -> None:
    """A fork has none of its parent's threads, and would wait for them for ever. Lazy results use Dask's pools."""
    global _parents_client
    _parents_client = _from_distributed("default_client")
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()
    if utils := sys.modules.get("distributed.utils"):  # A scheduler reads each graph on this thread.
        vars(utils)["_offload_executor"] = ThreadPoolExecutor(1)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
