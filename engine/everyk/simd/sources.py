"""Which of the package's source files can affect compiled code."""

import hashlib
import re
from pathlib import Path

_COMPILERS = ("simd", "numba", "llvmlite")
# Parsing the files would add a tenth of a second to every run. Ruff keeps each import at the start of a line.
_IMPORT = re.compile(r"\n *(?:from (\.*)([\w.]*) )?import (\((?:[^#)]|#.*\n)*|[^\n#]*)")


def compiled_sources(package: Path) -> set[Path]:
    """The files that import Numba or `simd`, and every file of `package` that they import, directly or not."""
    depth = len(package.parts) - 1
    files = {
        tuple(part for part in (*path.parts[depth:-1], path.stem) if part != "__init__"): path
        for path in package.rglob("[!.]*.py")
    }
    pending = [path for path in files.values() if _compiles(package, path)]
    found: set[Path] = set()
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += [file for name in _imports(package, path) if (file := files.get(name) or files.get(name[:-1]))]
    return found


def sources_hash(package: Path) -> str:
    """A hash of the names and contents of `compiled_sources`, the same wherever the package is installed."""
    digest = hashlib.sha256()
    for path in sorted(compiled_sources(package)):
        digest.update(path.relative_to(package).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def _compiles(package: Path, path: Path) -> bool:
    text = path.read_text("utf-8")
    return any(word in text and any(word in name for name in _imports(package, path)) for word in _COMPILERS)


def _imports(package: Path, path: Path) -> list[tuple[str, ...]]:
    """The full name, part by part, of each module or member of a module that a file imports."""
    names = []
    for dots, module, members in _IMPORT.findall("\n" + path.read_text("utf-8")):
        base = path.relative_to(package.parent).parts[: -len(dots)] if dots else ()
        for member in re.findall(r"(?:^|[(,])\s*([\w.*]+)", re.sub("#.*", "", members)):
            names.append((*base, *filter(None, f"{module}.{member}".split("."))))
    return names
