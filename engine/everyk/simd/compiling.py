"""How Numba compiles the kernels, and where it keeps them."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])

# Numba's own cache goes stale when a helper in another file changes, so the folder is named after all the sources.
_FILES = [path for name in ("simd", "kernels") for path in sorted((Path(__file__).parents[1] / name).glob("*.py"))]
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in _FILES))
_CACHE = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("everyk"), "kernels", _SOURCES.hexdigest()[:16])


def kernel(function: F) -> F:
    """A loop that Python calls: compiled on first use, without fast-math, and cached on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        compiled.enable_caching()
    numba.config.CACHE_DIR = usual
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
