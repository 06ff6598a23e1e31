"""How kernels are compiled by Numba, and cached on disk.

Compiled code takes one of three decorators: `kernel`, `helper` or `inlined`. The cache's folder is named after a hash
of every source file that can affect compiled code, so no edit leaves it stale. Whatever goes wrong with the folder, or
with a file in it, costs a compilation and nothing else.
"""

import hashlib
import logging
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, event, registry, serialize, sigutils
from numba.core.codegen import get_host_cpu_features
from numba.core.types.containers import BaseNamedTuple, BaseTuple
from numba.core.types.scalars import IntegerLiteral

F = TypeVar("F", bound=Callable[..., Any])
_TOOL_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_COMPILERS = ("simd", "numba", "llvmlite")
"""A file that imports one of these can hold compiled code."""
# Imports are found by a pattern, since parsing the files would add a tenth of a second to every run. Ruff keeps each
# import at the start of a line.
_IMPORT = re.compile(r"\n *(?:from (\.*)([\w.]*) )?import (\((?:[^#)]|#.*\n)*|[^\n#]*)")


def kernel(function: F) -> F:
    """Compile a function that Python calls: on first use, without fast-math or the GIL, and cached on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = KernelCache(function)
    return cast(F, compiled)


def helper(function: F) -> F:
    """Compile a function that only kernels call. It may not allocate, which spares it atomic reference counting."""
    return cast(F, _compile_helper(function, forceinline=False))


def inlined(function: F) -> F:
    """Compile a `helper` that is copied into each caller, so that tests of constant arguments fold away."""
    return cast(F, _compile_helper(function, forceinline=True))


def cpu_has(feature: str) -> bool:
    """Return whether the processor that kernels are compiled for has a feature, by LLVM's name for it, such as `avx2`.

    `NUMBA_CPU_FEATURES` overrides the host's features, as it does for Numba.
    """
    features = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    return f"+{feature}" in features.split(",")


def arm_assembly(code: str) -> str:
    """Return the instructions that some LLVM code becomes on this ARM processor, or nothing on any other.

    On ARM, LLVM takes most features from the processor's name and does not list them, so `cpu_has` would miss them.
    """
    triple, name, features = registry.cpu_target.target_context.codegen().magic_tuple()
    if not triple.startswith(("aarch64", "arm64")):
        return ""
    machine = llvm.Target.from_triple(triple).create_target_machine(name, features)
    return str(machine.emit_assembly(llvm.parse_assembly(code)))


def _compile_helper(function: Callable[..., Any], forceinline: bool) -> Any:
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(error_model="numpy", _nrt=False, forceinline=forceinline, **unwrapped)(function)
    template_for = compiled.get_call_template

    def without_constants(types: Any, named: Any) -> Any:
        """Numba would compile it again for each constant integer, such as the first value of a caller's counter."""
        return template_for([t.literal_type if isinstance(t, IntegerLiteral) else t for t in types], named)

    compiled.get_call_template = without_constants
    return compiled


class _CompileAnnouncer(event.Listener):  # type: ignore[misc]
    """Logs, at the first compilation, why a first run is slow."""

    announced = False

    def on_start(self, compilation: Any) -> None:
        if not self.announced and compilation.data["dispatcher"].py_func.__module__.startswith("everyk."):
            self.announced = True
            logging.getLogger("everyk").info("Compiling kernels for this processor. Later runs skip this step.")

    def on_end(self, compilation: Any) -> None:
        """Do nothing. Numba requires this method."""


event.register("numba:compile", _CompileAnnouncer())


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one kernel: a checksummed file for each signature and processor, written atomically.

    Numba's own cache misses edits to other files, runs damaged code, and numbers its files in an index that two
    processes can fill differently. Here a file's name says what it holds, so writers need no lock.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel for a signature, or None if its file is missing or damaged."""
        context.refresh()
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(path, content):
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Save a compiled kernel. A failure is logged, and is not an error."""
        if compiled.library.has_dynamic_globals:  # The code holds addresses of this process.
            return
        path, content = self._path(signature, compiled.codegen), serialize.dumps(compiled._reduce())
        temporary = path.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(_checksum(path, content) + content)
            temporary.replace(path)
        except OSError as error:
            logging.getLogger("everyk").info(
                "Kernels cannot be kept in %s (%s), so the next run compiles them again. NUMBA_CACHE_DIR names "
                "another folder.",
                CACHE_FOLDER,
                error.strerror,
            )
        finally:
            with suppress(OSError):
                temporary.unlink()

    def _path(self, signature: Any, codegen: Any) -> Path:
        function, (arguments, _) = self.function, sigutils.normalize_signature(signature)
        key = (
            (function.__module__, function.__qualname__, function.__code__.co_firstlineno),
            serialize.dumps([function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]),
            [_describe_type(argument) for argument in arguments],
            (codegen.magic_tuple(), _TOOL_VERSIONS, numba.config.BOUNDSCHECK),
        )
        return (
            CACHE_FOLDER
            / f"{function.__name__.strip('<>')}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.kernel"
        )


def _describe_type(argument: Any) -> Any:
    """Describe a Numba type in full. Its own name omits a named tuple's module and fields, so two could be confused."""
    if not isinstance(argument, BaseTuple):
        return str(argument)
    named = (argument.instance_class, argument.fields) if isinstance(argument, BaseNamedTuple) else None
    return named, [_describe_type(member) for member in argument]


def _checksum(path: Path, content: bytes) -> bytes:
    """Hash a file's content, name and folder, so that an intact file in the wrong place fails too."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + content).digest()


def sources_hash(package: Path) -> str:
    """Hash the names and contents of `compiled_sources`, regardless of where the package is installed."""
    digest = hashlib.sha256()
    for path in sorted(compiled_sources(package)):
        digest.update(path.relative_to(package).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def compiled_sources(package: Path) -> set[Path]:
    """Return the files that import Numba or `simd`, and every file of `package` that they import, directly or not."""
    depth = len(package.parts) - 1
    files = {
        tuple(part for part in (*path.parts[depth:-1], path.stem) if part != "__init__"): path
        for path in package.rglob("[!.]*.py")
    }
    pending = [path for path in files.values() if _imports_compiler(package, path)]
    sources: set[Path] = set()
    while pending:
        path = pending.pop()
        if path not in sources:
            sources.add(path)
            # An imported name is a module, or else a member of one.
            imported = (files.get(name) or files.get(name[:-1]) for name in _imported_names(package, path))
            pending += filter(None, imported)
    return sources


def _imports_compiler(package: Path, path: Path) -> bool:
    text = path.read_text("utf-8")
    return any(word in text and any(word in name for name in _imported_names(package, path)) for word in _COMPILERS)


def _imported_names(package: Path, path: Path) -> list[tuple[str, ...]]:
    """Return the dotted name, as a tuple of its parts, of each module or member of a module that a file imports."""
    names = []
    for dots, module, members in _IMPORT.findall("\n" + path.read_text("utf-8")):
        base = path.relative_to(package.parent).parts[: -len(dots)] if dots else ()
        for member in re.findall(r"(?:^|[(,])\s*([\w.*]+)", re.sub("#.*", "", members)):
            names.append((*base, *filter(None, f"{module}.{member}".split("."))))
    return names


CACHE_FOLDER = Path(
    numba.config.CACHE_DIR or platformdirs.user_cache_dir("everyk"), "kernels", sources_hash(Path(__file__).parents[1])
)
"""Where this version of the kernels is cached: under NUMBA_CACHE_DIR if that is set, and else in the user's cache."""
