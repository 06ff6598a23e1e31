"""Holding BLAS to one thread while everyk computes, since Dask owns all parallelism."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from everyk.execution.sharing import shared


@cache
def blas() -> Any:
    """The BLAS libraries of NumPy and the kernels."""
    import scipy.linalg.cython_blas  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Safe to nest, and to use in many threads at once. The limits are as before when the last has left."""
    # Some libraries have one limit for the process (most OpenBLAS builds), others one for each thread (MKL).
    with _process_limit(), blas().limit(limits=1):
        yield


@shared
@contextmanager
def _process_limit() -> Iterator[None]:
    libraries = blas()
    limit = _in_a_new_thread(lambda: libraries.limit(limits=1))
    try:
        yield
    finally:
        _in_a_new_thread(limit.restore_original_limits)


def _in_a_new_thread(function: Callable[[], Any]) -> Any:
    """Once a thread has set OpenBLAS's limit, threadpoolctl ignores all others for as long as that one lives."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
