"""How Numba compiles the kernels."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from everyk.simd.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """A loop that Python calls: compiled on first use, without fast-math, and cached on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = KernelCache(function)
    return cast(F, compiled)


def helper(function: F) -> F:
    """A part of a kernel. It may not allocate, which spares it atomic reference counts on its arrays."""
    return cast(F, _part(function, forceinline=False))


def inlined(function: F) -> F:
    """A helper that is copied into each caller, so that tests of constant arguments fold away."""
    return cast(F, _part(function, forceinline=True))


def _part(function: Callable[..., Any], forceinline: bool) -> Any:
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", _nrt=False, forceinline=forceinline, **unwrapped)(function)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once why a first run is slow."""

    said = False

    def on_start(self, compilation: Any) -> None:
        if not self.said and compilation.data["dispatcher"].py_func.__module__.startswith("everyk."):
            self.said = True
            logging.getLogger("everyk").info("Compiling kernels for this processor. Later runs skip this step.")

    def on_end(self, compilation: Any) -> None:
        """Nothing more to say."""


event.register("numba:compile", _Announcer())
