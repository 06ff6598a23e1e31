"""Choosing between threads and a cluster."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from everyk.cluster.schedulers import Scheduler, Threads
from everyk.options.running import Running


@contextmanager
def scheduler_for(running: Running) -> Iterator[Scheduler]:
    """The cluster that `running` asks for; else an active Client, unless `workers` is given; else threads."""
    # If distributed was never imported there is no Client, and importing it takes a second.
    client = None if running.workers or "distributed" not in sys.modules else _active_client()
    if running.scheduler or running.processes or client:
        from everyk.cluster.remote import connected

        with connected(running, client) as cluster:
            yield cluster
    else:
        yield Threads(running)


def _active_client() -> Any:
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None
