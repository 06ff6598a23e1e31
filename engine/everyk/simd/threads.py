"""Sharing one piece of work among threads that would otherwise wait for it."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
PART_VALUES = 1 << 19
"""Values in a part: enough to be worth a call, and few enough for the cache."""
ROW_STEP = 64
"""Every part begins at a multiple of this many rows, so that no vector of rows is split."""


def in_parts(work: Callable[[int, int], T], rows: int, columns: int, threads: int) -> list[T]:
    """`work(start, stop)` for consecutive ranges of the rows, on up to `threads` threads."""
    step = math.ceil(PART_VALUES / max(columns, 16) / ROW_STEP) * ROW_STEP
    starts = range(0, rows, step)
    stops = [min(start + step, rows) for start in starts]
    if threads == 1 or len(starts) <= 2:
        return list(map(work, starts, stops))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, starts, stops))
