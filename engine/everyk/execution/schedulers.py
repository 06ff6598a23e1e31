"""What runs a graph, and running it on threads."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import dask.threaded

from everyk.execution.blas import one_blas_thread
from everyk.execution.machine import local_workers
from everyk.execution.steps import Graph
from everyk.options.running import Running
from everyk.search.budget import Budget
from everyk.search.gpu import resolve_device

Progress = Callable[[int, int], None]
"""Is told how many tasks are done, and of how many."""


class Scheduler(Protocol):
    budget: Budget
    remote: bool
    """Whether tasks run in other processes, which read their input from the store."""

    def check(self, probe: Callable[[], None]) -> None:
        """Raise, naming the workers on which `probe` fails. A worker that joins later runs it before its first task."""

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None: ...


class Threads:
    remote = False

    def __init__(self, running: Running) -> None:
        workers, memory = local_workers(running)
        self.budget = Budget(workers, memory, workers, running.block, resolve_device(running.device))

    def check(self, probe: Callable[[], None]) -> None:
        probe()

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None:
        def finished(key: Any, result: Any, tasks: Any, state: dict[str, Any], worker: Any) -> None:
            progress(len(state["finished"]), len(graph.tasks))

        pool, interrupted = _Pool(self.budget.threads, "everyk"), False
        try:
            dask.threaded.get(graph.tasks, graph.milestones, pool=pool, callbacks=[(None, None, None, finished, None)])
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            # After an error, the tasks in flight finish while the store is still ours. Ctrl-C waits for none.
            pool.shutdown(wait=not interrupted, cancel_futures=True)


class _Pool(ThreadPoolExecutor):
    """One run's threads. Dask would keep its own pool's threads until the process ends."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(one_blas_thread()(fn), *args, **kwargs)
