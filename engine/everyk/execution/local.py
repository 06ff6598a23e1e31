"""A cluster of processes on this machine, which prints nothing and leaves nothing behind."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask.config
from distributed import Client, LocalCluster

from everyk.errors import EverykError
from everyk.execution.sharing import shared

_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "bokeh", "tornado", "tornado.application")
"""Dask gives each of these its own handler, which prints."""


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """A Client of `workers` new processes, on loopback."""
    stack = ExitStack()
    # Ctrl-C reaches only the main thread, so another starts and stops the cluster, and neither is left half done.
    with _environment_restored(), ThreadPoolExecutor(1) as keeper:
        try:
            yield keeper.submit(_start, workers, stack).result()
        finally:
            keeper.submit(stack.close).result()


def _start(workers: int, stack: ExitStack) -> Client:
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


@shared
@contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask passes OMP_NUM_THREADS=1 and the like to its workers by setting them in this process."""
    names = (
        "PYTHONHASHSEED",
        "__DASK_PARENT_PID",
        "DASK_PARENT",
        *dask.config.get("distributed.nanny.pre-spawn-environ"),
    )
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@shared
@contextmanager
def dask_silenced() -> Iterator[None]:
    """Dask logs a traceback for each failed task and closed connection. What ends a run is raised anyway."""
    before = {logger: (logger.handlers, logger.propagate) for logger in map(logging.getLogger, _LOGGERS)}
    _silence()
    try:
        yield
    finally:
        for logger, (handlers, propagate) in before.items():
            logger.handlers, logger.propagate = handlers, propagate


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker process as it starts."""
    _silence()


def _silence() -> None:
    for logger in map(logging.getLogger, _LOGGERS):
        logger.handlers, logger.propagate = [logging.NullHandler()], False
