"""Which of the package's source files can affect compiled code."""

import hashlib
import re
from pathlib import Path

_COMPILERS = {"numba", "llvmlite", "simd"}
# Parsing the files would add a tenth of a second to every run. Ruff keeps each import at the start of a line.
_IMPORT = re.compile(r"\n *(?:from (\.*)([\w.]*) )?import (\((?:[^#)]|#.*\n)*|[^\n#]*)")


def compiled_sources(package: Path) -> set[Path]:
    """The files that import Numba or `simd`, and every file of `package` that they import, directly or not."""
    files = {
        tuple(part for part in path.relative_to(package.parent).with_suffix("").parts if part != "__init__"): path
        for path in package.rglob("[!.]*.py")
    }
    imports = {path: _imports(package, path) for path in files.values()}
    pending = [path for path, names in imports.items() if any(_COMPILERS.intersection(name) for name in names)]
    found: set[Path] = set()
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += [file for name in imports[path] if (file := files.get(name) or files.get(name[:-1]))]
    return found


def sources_hash(package: Path) -> str:
    """A hash of the names and contents of `compiled_sources`, the same wherever the package is installed."""
    digest = hashlib.sha256()
    for path in sorted(compiled_sources(package)):
        digest.update(path.relative_to(package).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def _imports(package: Path, path: Path) -> list[tuple[str, ...]]:
    """The full name, part by part, of each module or member of a module that a file imports."""
    names = []
    for dots, module, members in _IMPORT.findall("\n" + path.read_text("utf-8")):
        base = path.relative_to(package.parent).parts[: -len(dots)] if dots else ()
        for member in re.findall(r"(?:^|[(,])\s*([\w.*]+)", re.sub("#.*", "", members)):
            names.append((*base, *filter(None, f"{module}.{member}".split("."))))
    return names
