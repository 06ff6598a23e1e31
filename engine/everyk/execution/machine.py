"""The cores and memory that a run may take, here or on a Dask worker."""

import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from dask.system import CPU_COUNT

from everyk.options.running import MIN_MEMORY, Running

LIBRARIES = 350_000_000
"""Bytes that a worker takes before it holds any array."""


def local_workers(running: Running) -> tuple[int, int]:
    """The number of workers on this machine, and the memory of each: by default they share half of it."""
    workers = running.workers or CPU_COUNT
    return workers, running.memory or memory_limit() // 2 // workers


def worker_memory(limit: int) -> int:
    """Bytes for arrays on a Dask worker with this memory limit. Dask pauses a worker at 80% of it."""
    return max(int(0.75 * limit) - LIBRARIES, MIN_MEMORY)


@cache
def memory_limit() -> int:
    """The machine's memory, or its container's limit, as Dask finds it."""
    # The module is run alone, because importing `distributed` would add a second to every run.
    package = find_spec("distributed")
    assert package and package.origin
    return int(runpy.run_path(str(Path(package.origin).with_name("system.py")))["MEMORY_LIMIT"])
