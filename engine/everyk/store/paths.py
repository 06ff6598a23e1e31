"""Files and folders on a disk or behind an fsspec URL. Every read and write of a store goes through `StorePath`.

Writes are atomic, transient errors are retried, and no message shows the password or token in a URL.
"""

import io
import json
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import fsspec
import numpy as np

from everyk.arrays import Array, aligned_empty
from everyk.errors import EverykError, redact_url
from everyk.remote import PERMANENT_ERRORS, filesystem_at, reason_of, retried
from everyk.store.atomic import atomic_write

NOT_FOUND = (FileNotFoundError, NotADirectoryError)

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


def _retried(method: Callable[Concatenate["StorePath", P], T]) -> Callable[Concatenate["StorePath", P], T]:
    """Retry a method that is safe to repeat. If it still fails, raise an `OSError` that shows no secret."""

    @wraps(method)
    def retrying(path: "StorePath", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return retried(path.url, partial(method, path, *args, **kwargs))
        except (MemoryError, UnicodeEncodeError):
            raise
        except Exception as error:  # Each storage back end has errors of its own.
            has_secrets = path.url != str(path)
            if isinstance(error, OSError) and path.url in str(error) and not has_secrets:
                raise
            kind = next((kind for kind in PERMANENT_ERRORS if isinstance(error, kind)), OSError)
            raise kind(f"Cannot use {path}: {reason_of(error, path.url)}") from None

    return retrying


@dataclass(frozen=True, repr=False)
class StorePath:
    """A file or folder, on a disk or in an object store.

    It avoids fsspec's `exists`, `isdir` and `walk`, which take any error for a missing file, and its `rm` and `copy`,
    which take a name such as `run[1]` for a pattern.
    """

    url: str
    """An absolute path or a URL, which means the same to every worker. It may hold secrets; `str(path)` does not."""

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "StorePath":
        """Parse a path or URL that a user gave. Refuse a protocol that no installed package serves."""
        text = os.fspath(location).removeprefix("file://")
        if "://" not in text:
            return cls(str(Path(text).expanduser().absolute()))
        try:
            fsspec.get_filesystem_class(fsspec.utils.get_protocol(text))
        except (ImportError, ValueError) as error:
            raise EverykError(f"Cannot use {redact_url(text)}: {error}") from None
        return cls(text.rstrip("/"))

    def __repr__(self) -> str:
        return redact_url(self.url)

    def __truediv__(self, name: str) -> "StorePath":
        return StorePath(f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def each(self, operation: Callable[[S], T], items: Iterable[S]) -> list[T]:
        """Apply an operation within this folder to each item: in turn on a disk, and side by side over a network."""
        return list(map(operation, items)) if self.is_local else map_concurrently(operation, items)

    @_retried
    def exists(self) -> bool:
        return self._type() is not None

    @_retried
    def is_file(self) -> bool:
        return self._type() == "file"

    @_retried
    def entries(self) -> list[str]:
        """Return the sorted names directly inside this folder, or none if it is no folder."""
        try:
            if self.is_local:
                return sorted(entry.name for entry in Path(self.url).iterdir())
            system, path = filesystem_at(self.url)
            # A file lists itself, and so does the empty object that marks a folder.
            inside = {entry.rstrip("/") for entry in system.ls(path, detail=False)} - {path}
        except NOT_FOUND:
            return []
        return sorted(entry.rpartition("/")[2] for entry in inside)

    @_retried
    def file_sizes(self) -> dict[str, int]:
        """Return the size of every file below this folder, by its relative path."""
        if self.is_local:
            return dict(_local_file_sizes(Path(self.url), ""))
        system, path = filesystem_at(self.url)
        listing = system.find(path, detail=True).items()
        return {name[len(path) + 1 :]: info["size"] for name, info in listing if name != path and name[-1] != "/"}

    @_retried
    def read(self, last: int | None = None) -> bytes:
        """Read the whole file, or only its `last` bytes."""
        if not self.is_local:
            system, path = filesystem_at(self.url)
            return bytes(system.cat_file(path, start=-last if last else None))
        with Path(self.url).open("rb") as file:
            if last:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last))
            return file.read()

    @_retried
    def read_array(self) -> Array:
        """Read the whole file into writable bytes that start on a cache line."""
        with Path(self.url).open("rb") if self.is_local else io.BytesIO(self.read()) as file:
            content = aligned_empty((file.seek(0, os.SEEK_END),), np.uint8)
            file.seek(0)
            return content[: file.readinto(content.data)]

    def read_json(self) -> dict[str, Any]:
        """Read a JSON object. Return an empty one if the file is missing or holds anything else."""
        try:
            content = json.loads(self.read())
        except (*NOT_FOUND, IsADirectoryError, ValueError):
            return {}
        return content if isinstance(content, dict) else {}

    @_retried
    def write(self, content: bytes | memoryview) -> None:
        """Write the file atomically."""
        if not self.is_local:
            system, path = filesystem_at(self.url)
            system.pipe_file(path, bytes(content))
            return
        Path(self.url).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(Path(self.url)) as file:
            file.write(content)

    def write_json(self, content: dict[str, Any]) -> None:
        self.write(json.dumps(content).encode())

    @_retried
    def remove(self) -> None:
        """Delete this file or folder, if it exists."""
        with suppress(*NOT_FOUND):
            if not self.is_local:
                system, path = filesystem_at(self.url)
                map_concurrently(system.rm_file, system.find(path))
            elif stat.S_ISDIR(Path(self.url).lstat().st_mode):
                shutil.rmtree(self.url)
            else:
                Path(self.url).unlink()

    @_retried
    def move_or_copy(self, target: "StorePath") -> None:
        """Put this file or folder at `target`: on a disk by renaming it, and in an object store by copying it."""
        if self.is_local:
            Path(target.url).parent.mkdir(exist_ok=True)
            Path(self.url).replace(target.url)
            return
        (system, source), (_, destination) = filesystem_at(self.url), filesystem_at(target.url)
        names = [name for name in system.find(source) if name[-1] != "/"]
        map_concurrently(lambda name: system.cp_file(name, destination + name[len(source) :]), names)

    def _type(self) -> str | None:
        try:
            if self.is_local:
                return "directory" if stat.S_ISDIR(Path(self.url).stat().st_mode) else "file"
            system, path = filesystem_at(self.url)
            return str(system.info(path)["type"])
        except NOT_FOUND:
            return None


def map_concurrently(operation: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """Apply a file operation to each item, several at a time, since each mostly waits for the storage."""
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(operation, items))


@contextmanager
def temporary_store(folder: str | None) -> Iterator[StorePath]:
    """Yield a path for a store that is deleted afterwards: in `folder`, or else in a private folder of this machine."""
    with ExitStack() as stack:
        folder = folder or stack.enter_context(tempfile.TemporaryDirectory(prefix="everyk-"))
        store = StorePath.at(folder) / f"everyk-{uuid.uuid4().hex}.zarr"
        stack.callback(store.remove)
        yield store


def _local_file_sizes(folder: Path, prefix: str) -> Iterator[tuple[str, int]]:
    with suppress(*NOT_FOUND), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _local_file_sizes(folder / entry.name, f"{prefix}{entry.name}/")
            else:
                with suppress(*NOT_FOUND):  # A running task may rename its temporary file meanwhile.
                    yield prefix + entry.name, entry.stat().st_size
