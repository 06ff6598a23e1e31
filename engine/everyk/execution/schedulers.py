"""Choosing what runs a graph, and with how many cores and how much memory. Threads are here; clusters in `cluster.py`.

Importing `distributed` takes a second, so this file does so only where it is loaded already or a cluster is asked for.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import dask.threaded
from dask.system import CPU_COUNT

from everyk.execution.memory import LIBRARY_BYTES, memory_limit, worker_memory
from everyk.execution.process import one_blas_thread
from everyk.execution.steps import Graph
from everyk.options.running import MIN_MEMORY, Running
from everyk.search.budget import Budget
from everyk.search.gpu import resolve_device

Progress = Callable[[int, int], None]
"""A callback that takes the number of tasks that are done, and their total."""
Probe = Callable[[], None]
"""A function that raises unless its process can reach a run's store."""
_parents_client: Any = None
"""The Client that was active when this process was forked. It is useless, since its thread did not come along."""


class Scheduler(Protocol):
    """What runs a graph: `Threads`, or a `Cluster`."""

    budget: Budget
    remote: bool
    """Whether tasks run in other processes, which read their input from the store."""

    def check(self, probe: Probe) -> None:
        """Raise, naming the workers on which `probe` fails. A worker that joins later runs it before its first task."""

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None:
        """Run the graph to its end. `runs` holds the ids under which workers cache things, to be dropped then."""


@contextmanager
def scheduler_for(running: Running) -> Iterator[Scheduler]:
    """Yield the cluster that `running` asks for; else an active Client, unless `workers` is given; else threads."""
    if uses_cluster(running):
        from everyk.execution.cluster import connect

        with connect(running, _active_client(running)) as cluster:
            yield cluster
    else:
        yield Threads(running)


def uses_cluster(running: Running) -> bool:
    return bool(running.scheduler or running.processes or _active_client(running))


class Threads:
    """Runs a graph on threads of this process."""

    remote = False

    def __init__(self, running: Running) -> None:
        self.budget = local_budget(running)

    def check(self, probe: Probe) -> None:
        probe()

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None:
        def after_task(key: Any, result: Any, tasks: Any, state: dict[str, Any], worker: Any) -> None:
            progress(len(state["finished"]), len(graph.tasks))

        pool, interrupted = _ThreadPool(self.budget.threads, "everyk"), False
        try:
            dask.threaded.get(graph.tasks, graph.outputs, pool=pool, callbacks=[(None, None, None, after_task, None)])
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            # After an error, the tasks in flight finish while the store is still ours. Ctrl-C waits for none.
            pool.shutdown(wait=not interrupted, cancel_futures=True)


class _ThreadPool(ThreadPoolExecutor):
    """One run's threads, each with BLAS held to one thread. Dask's own pool would live until the process ends."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(one_blas_thread()(fn), *args, **kwargs)


def local_budget(running: Running) -> Budget:
    """Return the threads and memory that work in this process may take."""
    if worker := _current("get_worker"):
        # By default, a run inside a Dask task takes only that task's share of the worker: one thread and its memory.
        threads, limit = running.workers or 1, worker.memory_manager.memory_limit
        share = worker_memory(min(limit, memory_limit())) // worker.state.nthreads // threads if limit else None
        running = running.model_copy(update={"workers": threads, "memory": running.memory or share})
    threads, memory = local_workers(running)
    return Budget(
        threads, memory, threads_per_process=threads, block=running.block, device=resolve_device(running.device)
    )


def local_workers(running: Running) -> tuple[int, int]:
    """Return the number of local workers, and the memory of each. By default they share half of the memory limit."""
    workers, limit = running.workers or CPU_COUNT, memory_limit()
    libraries = LIBRARY_BYTES * (1 + workers if running.processes else 1)  # In a small job, they take over half.
    return workers, running.memory or max(min(limit // 2, limit - libraries) // workers, MIN_MEMORY)


def _active_client(running: Running) -> Any:
    # A run inside a Dask task uses no Client: waiting there for other tasks could leave no thread to run them.
    if running.workers or is_inside_task():
        return None
    client = _current("default_client")
    return None if client is _parents_client or (client and client.asynchronous) else client


def is_inside_task() -> bool:
    """Tell whether this code runs in a task on a cluster's worker."""
    return _current("get_worker") is not None


def _current(getter: str) -> Any:
    """Return the current worker or Client from `distributed`'s function of that name, or None if there is none."""
    if "distributed" in sys.modules:
        import distributed

        with suppress(ValueError):
            return getattr(distributed, getter)()
    return None


def _after_fork() -> None:
    """Drop Dask's thread pools. A fork has none of its parent's threads, and would wait for them for ever."""
    global _parents_client
    _parents_client = _current("default_client")
    dask.threaded.default_pool = None  # Lazy results are computed on these pools.
    dask.threaded.pools.clear()
    if utils := sys.modules.get("distributed.utils"):  # A scheduler reads each graph on this thread.
        vars(utils)["_offload_executor"] = ThreadPoolExecutor(1)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
