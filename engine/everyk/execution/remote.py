"""Running the graph on a `distributed` cluster, whose workers come and go."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, as_completed, get_worker, rejoin, secede
from distributed.client import FutureCancelledError

from everyk.errors import EverykError
from everyk.execution.admission import BUILD, Probe, other_builds, out_of_reach, probed, sealed
from everyk.execution.local import dask_silenced, local_client
from everyk.execution.machine import local_workers, worker_memory
from everyk.execution.memo import forget
from everyk.execution.schedulers import Progress
from everyk.execution.steps import Graph
from everyk.options.running import Running
from everyk.search.budget import Budget
from everyk.search.gpu import gpu_fault

log = logging.getLogger("everyk")


@contextmanager
def connected(running: Running, active: Client | None) -> Iterator["Cluster"]:
    with ExitStack() as stack:
        if running.processes:
            workers, memory = local_workers(running)
            running = running.model_copy(update={"memory": memory})
            stack.enter_context(dask_silenced())
            client = stack.enter_context(local_client(workers))
            if find_spec("bokeh"):
                log.info("Dashboard: %s", client.dashboard_link)
        elif running.scheduler:
            stack.enter_context(_as_a_guest())
            client = stack.enter_context(_connect(running.scheduler, running.timeout))
        else:
            assert active
            client = active
        yield Cluster(client, running)


@contextmanager
def _as_a_guest() -> Iterator[None]:
    """Inside a Dask task, free its thread for the tasks that it waits for. Elsewhere, silence the Client's log."""
    with ExitStack() as stack:
        try:
            get_worker()
        except ValueError:
            stack.enter_context(dask_silenced())
        else:
            with suppress(KeyError):  # The task has freed its thread already.
                secede()
                stack.callback(rejoin)
        yield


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


def _wait(ready: Callable[[], object], timeout: float, pause: float = 0.02) -> bool:
    deadline = time.monotonic() + timeout
    while not ready():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


class Cluster:
    remote = True

    def __init__(self, client: Client, running: Running) -> None:
        self.client, self.timeout = client, running.timeout
        self.probes: list[Probe] = []
        demand = client.submit(int, pure=False)  # An adaptive cluster starts no worker until it has a task.
        try:
            workers = self._await_workers()
        finally:
            demand.release()
        self._check_code()
        limits = [worker_memory(worker["memory_limit"]) for worker in workers if worker["memory_limit"]]
        sharing = max(worker["nthreads"] for worker in workers)
        memory = (running.memory or min(limits, default=2_000_000_000)) // sharing
        threads = sum(worker["nthreads"] for worker in workers)
        self.budget = Budget(threads, memory, sharing, running.block, self._device(running.device))

    def check(self, probe: Probe) -> None:
        self.probes.append(probe)
        if faults := {worker: fault for worker, fault in self._ask(probed, [probe]).items() if fault}:
            raise out_of_reach(faults)

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None:
        futures = self.client.get(sealed(graph.tasks, runs[0], self.probes), graph.milestones, sync=False)
        try:
            finishing = as_completed(futures, loop=self.client.loop)
            for done in range(len(futures)):
                while not _wait(finishing.has_ready, 2):
                    self._await_workers()
                if (future := next(finishing)).status != "finished":
                    self._raise_from(future)
                progress(done + 1, len(futures))
        finally:
            with suppress(OSError, RuntimeError, EverykError):
                if self.client.status == "running":
                    self.client.cancel(futures)
                    self._ask(forget, runs, callback_timeout=5)

    def _raise_from(self, future: Any) -> None:
        try:
            future.result()
        except EverykError:
            raise
        except KilledWorker as error:
            raise EverykError(
                f"The task {error.task} lost its worker too often, last {error.last_worker.address}. The workers' logs "
                "say why. If they were pre-empted or out of time, repeat the command, or raise Dask's "
                "distributed.scheduler.allowed-failures. If they ran out of memory, lower --memory."
            ) from None
        except FutureCancelledError as error:
            raise _lost() from error
        except Exception:
            self._check_code()  # A worker without our everyk can fail before it gets to say so.
            raise

    def _ask(self, question: Callable[..., Any], *arguments: Any, **options: Any) -> dict[str, Any]:
        """Each worker's answer. One that leaves meanwhile has none, and is no fault."""
        try:
            return dict(self.client.run(question, *arguments, on_error="ignore", **options))
        except ConnectionError as error:
            raise _lost() from error

    def _await_workers(self) -> list[dict[str, Any]]:
        workers: list[dict[str, Any]] = []

        def present() -> bool:
            if self.client.status == "running":
                workers[:] = self.client.scheduler_info(n_workers=-1).get("workers", {}).values()
            return bool(workers)

        if not _wait(present, self.timeout, pause=0.1):
            raise EverykError(
                f"The scheduler has had no workers for {self.timeout:g} s, or is gone. "
                "Start some with `dask worker ADDRESS`, or raise --timeout; the same command then carries on."
            )
        return workers

    def _device(self, asked: str) -> str:
        """Only the workers' GPUs count."""
        answers = {} if asked == "cpu" else self._ask(_gpu_fault)
        if not (faults := {worker: fault for worker, fault in answers.items() if fault}):
            return asked
        if asked == "cuda":
            raise EverykError(f"These workers have no GPU: {', '.join(faults)}. {next(iter(faults.values()))}")
        return "cpu"

    def _check_code(self) -> None:
        def build() -> str:  # Nested, so that it travels by value to workers that lack everyk.
            if find_spec("everyk") is None:
                return "is not installed"
            try:
                return f"is build {import_module('everyk.execution.admission').BUILD}"
            except Exception as error:
                return f"is another release, or is broken: {error}"

        if faults := {worker: theirs for worker, theirs in self._ask(build).items() if theirs != f"is build {BUILD}"}:
            raise other_builds(BUILD, faults)


async def _gpu_fault() -> str:
    """Loading PyTorch takes seconds, during which a worker must answer its scheduler."""
    return await asyncio.to_thread(gpu_fault)


def _lost() -> EverykError:
    return EverykError("The scheduler was lost, or cancelled the run. Repeat the command to carry on.")
