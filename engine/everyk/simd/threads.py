"""Sharing one piece of work among threads that would otherwise wait for it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

T = TypeVar("T")
VALUES_PER_RANGE = 1 << 19
"""Values in a part: enough to be worth a call, and few enough for the cache."""
ROW_ALIGNMENT = 64
"""Every part begins at a multiple of this many rows, so that no vector of rows is split."""


def map_row_ranges(work: Callable[[int, int], T], rows: int, columns: int, threads: int) -> list[T]:
    """`work(start, stop)` for consecutive ranges of the rows, on up to `threads` threads."""
    step = math.ceil(VALUES_PER_RANGE / max(columns, 16) / ROW_ALIGNMENT) * ROW_ALIGNMENT
    parts = [partial(work, start, min(start + step, rows)) for start in range(0, rows, step)]
    return run_on_threads(parts, threads if len(parts) > 2 else 1)


def run_on_threads(calls: Sequence[Callable[[], T]], threads: int) -> list[T]:
    if threads == 1 or len(calls) == 1:
        return [call() for call in calls]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda call: call(), calls))
