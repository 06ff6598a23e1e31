"""Running a graph on a `distributed` cluster: the user's own, or processes that everyk starts on this machine.

Workers come and go, so each one checks before its first task that it has the same everyk and can reach the store.
"""

import asyncio
import logging
import operator
import os
import pickle
import pkgutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import resource_tracker
from pathlib import Path
from statistics import fmean
from typing import Any

import dask.config
from dask.task_spec import Task, TaskRef
from distributed import Client, KilledWorker, LocalCluster, as_completed, get_worker, rejoin, secede
from distributed.client import FutureCancelledError
from distributed.protocol.pickle import dumps

from everyk.errors import EverykError, option
from everyk.execution.memory import memory_limits, smallest_share, worker_memory
from everyk.execution.process import cached_for_run, clear_run_caches, one_blas_thread, reference_counted
from everyk.execution.schedulers import Probe, Progress, is_inside_task, local_workers
from everyk.execution.stalls import POLL_SECONDS, RECOVERY_SECONDS, Watchdog, lost_scheduler_error
from everyk.execution.steps import Graph
from everyk.options.running import Running
from everyk.search.backends.int8 import BYTE_SPEED
from everyk.search.budget import Budget
from everyk.search.gpu import gpu_fault
from everyk.store.writing import BUILD

_TASKS_PER_PICKLE = 32
"""Pickled one by one, tasks would each repeat what they share, and the graph would be many times larger."""
_DASK_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "bokeh", "tornado", "tornado.application")
"""Dask gives each of these loggers its own handler, which prints."""
log = logging.getLogger("everyk")


@contextmanager
def connect(running: Running, active: Client | None) -> Iterator["Cluster"]:
    """Yield new local processes or the scheduler that `running` names, and otherwise the `active` Client's cluster."""
    with ExitStack() as stack:
        if running.processes:
            workers, memory = local_workers(running)
            running = running.model_copy(update={"memory": memory})
            stack.enter_context(_silence_dask())
            client = stack.enter_context(_local_client(workers))
            if find_spec("bokeh"):
                log.info("Dashboard: %s", client.dashboard_link)
        elif running.scheduler:
            if is_inside_task():
                with suppress(KeyError):  # The task has given up its thread already.
                    secede()  # The tasks that this one waits for may need its thread.
                    stack.callback(rejoin)
            else:
                stack.enter_context(_silence_dask())
            client = stack.enter_context(_remote_client(running.scheduler, running.timeout))
        else:
            assert active
            client = active
        cluster = Cluster(client, running)
        stack.callback(cluster.release_workers)
        stack.callback(BYTE_SPEED.reset, BYTE_SPEED.set(cluster.byte_speed()))
        yield cluster


class Cluster:
    """The `Scheduler` that runs a graph on a Client's workers, and says in plain words what is wrong with them."""

    remote = True

    def __init__(self, client: Client, running: Running) -> None:
        self.client, self.timeout = client, running.timeout
        self.probes: list[Probe] = []
        self.holds: list[Any] = []
        try:
            self._hold_worker(None)  # An adaptive cluster starts no worker until it has a task.
            workers = Watchdog(client, self.timeout).await_workers()
            for address in workers:
                self._hold_worker(address)
            self._check_builds()
            threads = [worker["nthreads"] for worker in workers.values()]
            memory = (running.memory or self._default_memory(workers)) // max(threads)
            self.budget = Budget(sum(threads), memory, max(threads), running.block, self._device(running.device))
        except BaseException:
            self.release_workers()
            raise

    def _hold_worker(self, address: str | None) -> None:
        """Keep an adaptive cluster from retiring a worker while the driver stages the input. It takes no thread."""

        def hold() -> None:  # It is nested, so that it travels by value to workers that lack everyk.
            worker = get_worker()
            task = worker.state.tasks[worker.get_current_task()]
            secede()
            while task.state in ("executing", "long-running") and worker.status.name in ("running", "paused"):
                time.sleep(0.1)  # The task is cancelled when its future is released, or its driver dies.

        self.holds.append(self.client.submit(hold, pure=False, workers=address, allow_other_workers=bool(address)))

    def release_workers(self) -> None:
        while self.holds:
            self.holds.pop().release()

    def _default_memory(self, workers: dict[str, Any]) -> int:
        """Return the bytes for arrays that fit every worker's limit in Dask, and its share of its job or machine."""
        limits = [worker_memory(worker["memory_limit"]) for worker in workers.values() if worker["memory_limit"]]
        share = smallest_share(self._run_on_workers(memory_limits).values())
        return min(worker_memory(share), min(limits, default=2_000_000_000))

    def check(self, probe: Probe) -> None:
        self.probes.append(probe)
        if faults := self._faults(_probe_fault, [probe]):
            raise _unreachable_store_error(faults)

    def compute(self, graph: Graph, runs: list[str], progress: Progress) -> None:
        futures = self.client.get(pack_tasks(graph.tasks, runs[0], self.probes), graph.outputs, sync=False)
        try:
            self.release_workers()
            completed = as_completed(futures, loop=self.client.loop)
            watchdog = Watchdog(self.client, self.timeout, graph.tasks)
            for done in range(len(futures)):
                while not _wait_until(completed.has_ready, POLL_SECONDS):
                    watchdog.check()
                if (future := next(completed)).status != "finished":
                    self._raise_failure(future)
                progress(done + 1, len(futures))
                watchdog.note_progress()
        finally:
            with suppress(OSError, RuntimeError, EverykError):
                if self.client.status == "running":
                    for future in futures:  # `cancel` fails in the scheduler where one output feeds another's steps.
                        future.release()
                    self._run_on_workers(clear_run_caches, runs, patience=5)

    def _raise_failure(self, future: Any) -> None:
        try:
            future.result()
        except EverykError:
            raise
        except KilledWorker as error:
            raise EverykError(
                f"The task {error.task} lost its worker too often, last {error.last_worker.address}. The workers' logs "
                "say why. If they were pre-empted or out of time, repeat the command, or raise Dask's "
                f"distributed.scheduler.allowed-failures. If they ran out of memory, lower {option('memory')}."
            ) from None
        except FutureCancelledError as error:
            raise lost_scheduler_error() from error
        except Exception:
            self._check_builds()  # A worker without this everyk can fail before it gets to say so.
            raise

    def _run_on_workers(self, function: Callable[..., Any], *arguments: Any, patience: float = 0) -> dict[str, Any]:
        """Return each worker's result, by its address. A worker that leaves meanwhile is left out."""
        patience = patience or self.timeout + RECOVERY_SECONDS  # A first import from a shared disk can take minutes.
        try:
            return dict(self.client.run(function, *arguments, on_error="ignore", callback_timeout=patience))
        except TimeoutError:
            raise EverykError(
                f"The scheduler or a worker has not answered for {patience:g} s. Restart it, and repeat the command."
            ) from None
        except OSError as error:
            raise lost_scheduler_error() from error

    def _faults(self, find_fault: Callable[..., Any], *arguments: Any) -> dict[str, str]:
        return {worker: fault for worker, fault in self._run_on_workers(find_fault, *arguments).items() if fault}

    def _device(self, requested: str) -> str:
        """Return the `requested` device if every worker has it. The driver needs no GPU of its own."""
        if requested == "cpu" or not (faults := self._faults(_worker_gpu_fault)):
            return requested
        if requested == "cuda":
            raise EverykError(f"These workers have no GPU: {', '.join(faults)}. {next(iter(faults.values()))}")
        return "cpu"

    def byte_speed(self) -> float:
        """Return the workers' mean `BYTE_SPEED`. They share a back end, since they rank each other's shortlists."""
        return fmean(self._run_on_workers(_worker_byte_speed).values() or [BYTE_SPEED.get()])

    def _check_builds(self) -> None:
        def describe_build() -> str:  # It is nested, so that it travels by value to workers that lack everyk.
            if find_spec("everyk") is None:
                return "is not installed"
            try:
                return f"is build {import_module('everyk.store.writing').BUILD}"
            except Exception as error:
                return f"is another release, or is broken: {error}"

        builds = self._run_on_workers(describe_build)
        if others := {worker: build for worker, build in builds.items() if build != f"is build {BUILD}"}:
            raise _other_builds_error(BUILD, others)


def pack_tasks(tasks: dict[Any, Task], run: str, probes: Sequence[Probe]) -> dict[Any, Task]:
    """Return the same graph with everyk's objects pickled to bytes, so that the scheduler needs no everyk."""
    runner, checks = Task(None, pkgutil.resolve_name, f"{__name__}:run_packed_task"), dumps(list(probes))
    packed, listed = {}, list(tasks.values())
    for start in range(0, len(listed), _TASKS_PER_PICKLE):
        batch = [(task, list(task.dependencies)) for task in listed[start : start + _TASKS_PER_PICKLE]]
        content = dumps(batch)
        for at, (task, dependencies) in enumerate(batch):
            arguments = (BUILD, run, checks, content, at, *map(TaskRef, dependencies))
            packed[task.key] = Task(task.key, operator.call, runner, *arguments)
    return packed


def run_packed_task(build: str, run: str, probes: bytes, batch: bytes, at: int, *results: Any) -> Any:
    """Run task `at` of a pickled batch, if this worker has the driver's `build` and can reach the run's stores."""
    if build != BUILD:
        raise _other_builds_error(build, {get_worker().address: f"is build {BUILD}"})
    if fault := cached_for_run(run, "probed", 0, sys.maxsize, lambda: _probe_fault(pickle.loads(probes))):
        raise _unreachable_store_error({get_worker().address: fault})
    task, dependencies = pickle.loads(batch)[at]
    with one_blas_thread():
        return task(dict(zip(dependencies, results, strict=True)))


def _probe_fault(probes: Sequence[Probe]) -> str:
    """Return why this process cannot reach a store, or an empty string if it can."""
    try:
        for probe in probes:
            probe()
    except Exception as error:
        return str(error) or repr(error)
    return ""


def _worker_byte_speed() -> float:
    return BYTE_SPEED.get()


async def _worker_gpu_fault() -> str:
    # Loading PyTorch takes seconds, during which a worker must still answer its scheduler.
    return await asyncio.to_thread(gpu_fault)


def _other_builds_error(ours: str, theirs: dict[str, str]) -> EverykError:
    workers = "; ".join(f"{worker} (everyk {build})" for worker, build in theirs.items())
    return EverykError(
        f"Here everyk is build {ours}, but not on these workers: {workers}. "
        "Install the same everyk there, and restart them."
    )


def _unreachable_store_error(faults: dict[str, str]) -> EverykError:
    workers = "; ".join(f"{worker} ({fault})" for worker, fault in faults.items())
    return EverykError(
        f"These workers cannot reach the store: {workers}. Keep the store ({option('out')}, or else "
        f"{option('scratch')}) on a shared disk, or at a URL such as s3://."
    )


def _remote_client(scheduler: str, timeout: float) -> Client:
    """Connect to a scheduler by its address or its scheduler file."""
    is_file = "://" not in scheduler and (scheduler.endswith(".json") or Path(scheduler).is_file())
    try:
        if is_file and not _wait_until(Path(scheduler).is_file, timeout):
            raise FileNotFoundError("there is no such file")
        where: dict[str, Any] = {"scheduler_file" if is_file else "address": scheduler}
        return Client(**where, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise EverykError(
            f"No Dask scheduler answers at {scheduler} ({error}). "
            f"Start one with `dask scheduler`, check the address, or raise {option('timeout')}."
        ) from None


def _wait_until(ready: Callable[[], object], timeout: float) -> bool:
    """Poll until `ready()` holds, and return whether it did so within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not ready():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


@contextmanager
def _local_client(workers: int) -> Iterator[Client]:
    """Yield a Client of new worker processes, which listen on loopback only and leave nothing behind."""
    stack = ExitStack()
    # Ctrl-C reaches only the main thread, so another starts and stops the cluster, and neither is left half done.
    with _restore_environment(), ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(_start_local_cluster, workers, stack).result()
        finally:
            thread.submit(stack.close).result()


def _start_local_cluster(workers: int, stack: ExitStack) -> Client:
    if sys.platform != "win32":
        # A terminal sends Ctrl-C to the workers too. They inherit this mask, which starting the tracker would clear.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    # `host` alone would leave the dashboards open on every interface.
    loopback: dict[str, Any] = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    try:
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, preload=[__name__], **loopback)
    except RuntimeError as error:
        raise EverykError(
            f"The worker processes did not start ({error}). "
            'A script that passes processes=True needs an `if __name__ == "__main__":` guard.'
        ) from error
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))  # type: ignore[no-any-return]


@reference_counted
@contextmanager
def _restore_environment() -> Iterator[None]:
    """Undo the variables, such as OMP_NUM_THREADS=1, that Dask sets in this process for its workers to inherit."""
    names = ["PYTHONHASHSEED", "__DASK_PARENT_PID", "DASK_PARENT"]
    names += dask.config.get("distributed.nanny.pre-spawn-environ")
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@reference_counted
@contextmanager
def _silence_dask() -> Iterator[None]:
    """Stop Dask logging a traceback for each failed task and closed connection. What ends a run is raised anyway."""
    before = {logger: (logger.handlers, logger.propagate) for logger in map(logging.getLogger, _DASK_LOGGERS)}
    dask_setup(None)
    try:
        yield
    finally:
        for logger, (handlers, propagate) in before.items():
            logger.handlers, logger.propagate = handlers, propagate


def dask_setup(worker: object) -> None:
    """Silence Dask's loggers. Dask calls a function of this name in each local worker, since this file is preloaded."""
    for logger in map(logging.getLogger, _DASK_LOGGERS):
        logger.handlers, logger.propagate = [logging.NullHandler()], False
