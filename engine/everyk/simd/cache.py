"""Compiled kernels on disk. Whatever is wrong with the folder or a file in it costs a compile and nothing else."""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, serialize, sigutils
from numba.core.types.containers import BaseNamedTuple, BaseTuple

from everyk.simd.sources import sources_hash

FOLDER = Path(
    numba.config.CACHE_DIR or platformdirs.user_cache_dir("everyk"), "kernels", sources_hash(Path(__file__).parents[1])
)
_TOOLS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """One function's cache: a file for each signature and processor, with a checksum, written aside and renamed.

    Numba's own cache misses edits to other files, runs damaged code, and numbers its files in an index that two
    processes can fill differently. Here a file's name says what it holds, so writers need no lock.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        if stored[:_CHECKSUM] != _checksum(path, content := stored[_CHECKSUM:]):
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # The code holds addresses of this process.
            return
        path, content = self._path(signature, compiled.codegen), serialize.dumps(compiled._reduce())
        aside = path.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            FOLDER.mkdir(parents=True, exist_ok=True)
            aside.write_bytes(_checksum(path, content) + content)
            aside.replace(path)
        except OSError as error:
            logging.getLogger("everyk").info(
                "Kernels cannot be kept in %s (%s), so the next run compiles them again. NUMBA_CACHE_DIR names "
                "another folder.",
                FOLDER,
                error.strerror,
            )
        finally:
            with suppress(OSError):
                aside.unlink()

    def _path(self, signature: Any, codegen: Any) -> Path:
        function, (arguments, _) = self.function, sigutils.normalize_signature(signature)
        key = (
            (function.__module__, function.__qualname__, function.__code__.co_firstlineno),
            serialize.dumps([function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]),
            [_described(argument) for argument in arguments],
            (codegen.magic_tuple(), _TOOLS, numba.config.BOUNDSCHECK),
        )
        return FOLDER / f"{function.__name__.strip('<>')}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.kernel"


def _described(argument: Any) -> Any:
    """A Numba type in full. Its name leaves out a named tuple's module and fields, which any file may declare."""
    if not isinstance(argument, BaseTuple):
        return str(argument)
    named = (argument.instance_class, argument.fields) if isinstance(argument, BaseNamedTuple) else None
    return named, [_described(member) for member in argument]


def _checksum(path: Path, content: bytes) -> bytes:
    """The name and the folder's name count too, so a sound file in the wrong place fails."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + content).digest()
