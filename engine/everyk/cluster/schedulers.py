"""What runs a graph, and running it on threads."""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import dask.threaded
import psutil
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from everyk.cluster.budget import Budget
from everyk.cluster.graph import Graph
from everyk.options.running import Running

Progress = Callable[[int, int], None]
"""Is told how many tasks are done, and of how many."""


class Scheduler(Protocol):
    budget: Budget
    remote: bool
    """Whether tasks run in other processes, which read their input from the store."""

    def check(self, probe: Callable[[], None]) -> None:
        """Raise, naming the workers on which `probe` fails."""

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None: ...


def local_workers(running: Running) -> tuple[int, int]:
    """The number of workers on this machine, and the memory of each: by default they share half of it."""
    workers = running.workers or CPU_COUNT
    return workers, running.memory or psutil.virtual_memory().total // 2 // workers


@cache
def blas() -> Any:
    """The BLAS libraries of NumPy and the kernels. Dask owns all parallelism, so runs hold them to one thread."""
    import scipy.linalg.cython_blas  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


class Threads:
    remote = False

    def __init__(self, running: Running) -> None:
        workers, memory = local_workers(running)
        self.budget = Budget(workers, memory, sharing=workers, block=running.block)

    def check(self, probe: Callable[[], None]) -> None:
        probe()

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None:
        def finished(key: Any, result: Any, tasks: Any, state: dict[str, Any], worker: Any) -> None:
            progress(len(state["finished"]), len(graph.tasks))

        callbacks = [(None, None, None, finished, None)]
        dask.threaded.get(graph.tasks, graph.milestones, num_workers=self.budget.threads, callbacks=callbacks)
