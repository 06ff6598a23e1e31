"""Running the graph on a `distributed` cluster, whose workers come and go."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, LocalCluster, as_completed
from distributed.client import FutureCancelledError

from everyk.cluster.budget import Budget
from everyk.cluster.graph import Graph
from everyk.cluster.memo import forget
from everyk.cluster.schedulers import Progress, blas, local_workers
from everyk.errors import EverykError
from everyk.options.running import LEAST_MEMORY, Running

LIBRARIES = 350_000_000
"""Bytes that a worker takes before it holds any array."""
log = logging.getLogger("everyk")


@contextmanager
def connected(running: Running, active: Client | None) -> Iterator["Cluster"]:
    with ExitStack() as stack:
        if running.processes:
            workers, memory = local_workers(running)
            running = running.model_copy(update={"memory": memory})
            client = stack.enter_context(Client(stack.enter_context(_local_cluster(workers)), set_as_default=False))
            if find_spec("bokeh"):
                log.info("Dashboard: %s", client.dashboard_link)
        elif running.scheduler:
            client = stack.enter_context(_connect(running.scheduler, running.timeout))
        else:
            client = active
        yield Cluster(client, running)


def _local_cluster(workers: int) -> LocalCluster:
    # `host` alone would leave the dashboards open on every interface.
    loopback: dict[str, Any] = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    return LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, silence_logs=logging.ERROR, **loopback)


def _connect(scheduler: str, timeout: float) -> Client:
    is_file = "://" not in scheduler and (scheduler.endswith(".json") or Path(scheduler).is_file())
    try:
        if is_file and not _wait(Path(scheduler).is_file, timeout):
            raise FileNotFoundError("there is no such file")
        where: dict[str, Any] = {"scheduler_file" if is_file else "address": scheduler}
        return Client(**where, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise EverykError(
            f"No Dask scheduler answers at {scheduler} ({error}). "
            "Start one with `dask scheduler`, check the address, or raise --timeout."
        ) from None


def _wait(ready: Callable[[], object], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not ready():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class Cluster:
    remote = True

    def __init__(self, client: Client, running: Running) -> None:
        self.client, self.timeout = client, running.timeout
        self._await_workers()
        self._check_code()
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        # Dask pauses a worker at 80% of its limit.
        limit = min(
            (0.75 * worker["memory_limit"] - LIBRARIES for worker in workers if worker["memory_limit"]), default=2e9
        )
        sharing = max(worker["nthreads"] for worker in workers)
        memory = int(running.memory or max(limit, LEAST_MEMORY)) // sharing
        self.budget = Budget(sum(worker["nthreads"] for worker in workers), memory, sharing, running.block)

    def check(self, probe: Callable[[], None]) -> None:
        answers = self.client.run(probe, on_error="return")
        if faults := [f"{worker} ({answer})" for worker, answer in answers.items() if answer is not None]:
            raise EverykError(
                f"These workers cannot reach the store: {'; '.join(faults)}. "
                "Keep the store (--out, or else --scratch) on a shared disk, or at a URL such as s3://."
            )

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None:
        self.client.run(_hold_blas, on_error="ignore")
        futures = self.client.get(graph.tasks, graph.milestones, sync=False)
        try:
            finishing = as_completed(futures, loop=self.client.loop)
            for done in range(len(futures)):
                while not _wait(finishing.has_ready, 2):
                    self._await_workers()
                if (future := next(finishing)).status != "finished":
                    future.result()
                progress(done + 1, len(futures))
        except KilledWorker as error:
            raise EverykError(
                f"Workers keep dying on the task {error.task}, most likely for lack of memory. "
                "Lower --memory and repeat the command."
            ) from None
        except (FutureCancelledError, ConnectionError) as error:
            raise EverykError(f"The scheduler was lost ({error}). Repeat the command to carry on.") from None
        finally:
            with suppress(OSError, RuntimeError):
                if self.client.status == "running":
                    self.client.cancel(futures)
                    self.client.run(forget, runs, on_error="ignore")

    def _await_workers(self) -> None:
        if not _wait(lambda: self.client.status == "running" and self.client.nthreads(), self.timeout):
            raise EverykError(
                f"The scheduler has had no workers for {self.timeout:g} s, or is gone. "
                "Start some with `dask worker ADDRESS`, or raise --timeout; the same command then carries on."
            )

    def _check_code(self) -> None:
        def code() -> str:  # Nested, so that it travels by value to workers that lack everyk.
            found = find_spec("everyk")
            if found is None or found.origin is None:
                return "is not installed"
            sources = "".join(path.read_text("utf-8") for path in sorted(Path(found.origin).parent.rglob("*.py")))
            return f"is build {hashlib.sha256(sources.encode()).hexdigest()[:8]}"

        ours = code()
        if faults := [
            f"{worker} (everyk {theirs})" for worker, theirs in self.client.run(code).items() if theirs != ours
        ]:
            raise EverykError(
                f"Here everyk {ours}, but not on these workers: {'; '.join(faults)}. "
                "Install the same everyk there, and restart them."
            )


def _hold_blas() -> None:
    blas().limit(limits=1)
