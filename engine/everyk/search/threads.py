"""Splitting one piece of work, such as building an index, among threads that would otherwise wait for it."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

T = TypeVar("T")
VALUES_PER_RANGE = 1 << 19
"""The number of values in a range of rows: enough to be worth a call, and few enough for the cache."""
VALUES_PER_READ = 1 << 21
"""The same for work that only reads each value, in which the threads would otherwise wait for the GIL."""
ROW_ALIGNMENT = 64
"""Every range begins at a multiple of this many rows, so that no vector of rows is split."""
SEARCH_THREADS = ContextVar("search threads", default=1)
"""How many threads a search, or a pass over an input, may use from this one. A task has one: Dask keeps all busy."""


@contextmanager
def searching_on(threads: int) -> Iterator[None]:
    """Let the calling thread split the rows that it searches or checks among so many threads."""
    token = SEARCH_THREADS.set(threads)
    try:
        yield
    finally:
        SEARCH_THREADS.reset(token)


def map_row_ranges(work: Callable[[int, int], T], rows: int, columns: int, threads: int, values: int = 0) -> list[T]:
    """Return `work(start, stop)` for consecutive ranges of the rows, computed on up to `threads` threads."""
    step = math.ceil((values or VALUES_PER_RANGE) / max(columns, 16) / ROW_ALIGNMENT) * ROW_ALIGNMENT
    parts = [partial(work, start, min(start + step, rows)) for start in range(0, rows, step)]
    return run_on_threads(parts, threads if len(parts) > 2 else 1)


def read_row_ranges(work: Callable[[int, int], T], rows: int, columns: int) -> list[T]:
    """Do as `map_row_ranges` for a pass over an input, on the threads that `searching_on` allows."""
    return map_row_ranges(work, rows, columns, SEARCH_THREADS.get(), VALUES_PER_READ)


def run_on_threads(calls: Sequence[Callable[[], T]], threads: int) -> list[T]:
    """Make the calls on up to `threads` threads, and return their results in order."""
    if threads == 1 or len(calls) == 1:
        return [call() for call in calls]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda call: call(), calls))
