"""What all runs in one process share: a cache that lasts from task to task, and the limit on BLAS's threads."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


@dataclass
class _CacheEntry:
    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None


_cache: OrderedDict[tuple[str, Hashable], _CacheEntry] = OrderedDict()
"""The entries by run and key, the least recently used first."""
_cached_bytes = 0
"""The sum of the entries' sizes. A run of many folds has too many entries to add up for each new one."""
_ended_runs: deque[str] = deque(maxlen=1024)
"""A task can outlive a run that was stopped. It must cache nothing, since nothing would free that."""
_cache_lock = threading.Lock()


def cached_for_run(run: str, key: Hashable, size: int, limit: int, make: Callable[[], T]) -> T:
    """Return `make()`, such as an index, computing it once for all of a run's tasks in this process.

    Its `size` counts towards a `limit` in bytes, past which the least recently used entries are dropped. An entry of
    size 0 stays until its run ends.
    """
    global _cached_bytes
    with _cache_lock:
        if (run, key) not in _cache and run not in _ended_runs:
            while _cached_bytes and _cached_bytes + size > limit:
                oldest = next(old for old, entry in _cache.items() if entry.size)
                _cached_bytes -= _cache.pop(oldest).size
            _cached_bytes += size
            _cache[run, key] = _CacheEntry(size)
        if entry := _cache.get((run, key)):
            _cache.move_to_end((run, key))
    if entry is None:
        return make()
    with entry.lock:
        if entry.value is None:
            entry.value = make()
        return entry.value  # type: ignore[no-any-return]


def clear_run_caches(runs: list[str]) -> None:
    """Free all that these runs have cached, because they have ended."""
    global _cached_bytes
    with _cache_lock:
        _ended_runs.extend(runs)
        for key in [key for key in _cache if key[0] in runs]:
            _cached_bytes -= _cache.pop(key).size


def reference_counted(change: Callable[[], AbstractContextManager[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Let overlapping runs share a change to the whole process: the first to enter makes it, and the last undoes it."""
    lock, stack, holders = threading.Lock(), ExitStack(), 0

    @contextmanager
    def hold() -> Iterator[None]:
        nonlocal holders
        with lock:
            if not holders:
                stack.enter_context(change())
            holders += 1
        try:
            yield
        finally:
            with lock:
                holders -= 1
                if not holders:
                    stack.close()

    return hold


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, since Dask owns all parallelism. It is safe to nest, and to use in many threads."""
    # Some libraries have one limit for the process (most OpenBLAS builds), others one for each thread (MKL).
    with _process_wide_blas_limit(), blas_libraries().limit(limits=1):
        yield


@cache
def blas_libraries() -> Any:
    """Return a controller of the BLAS libraries that NumPy and the kernels use."""
    import scipy.linalg.cython_blas  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


@reference_counted
@contextmanager
def _process_wide_blas_limit() -> Iterator[None]:
    libraries = blas_libraries()
    limit = _call_in_new_thread(lambda: libraries.limit(limits=1))
    try:
        yield
    finally:
        _call_in_new_thread(limit.restore_original_limits)


def _call_in_new_thread(function: Callable[[], Any]) -> Any:
    # Once a thread has set OpenBLAS's limit, threadpoolctl ignores all other threads for as long as that one lives.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
