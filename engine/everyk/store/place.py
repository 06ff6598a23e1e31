"""A file or folder, on a disk or behind an fsspec URL. Its name is never taken for a pattern."""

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
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from everyk.errors import EverykError, redact_url
from everyk.store.drafts import written_aside
from everyk.store.retrying import retried

S = TypeVar("S")
T = TypeVar("T")
ABSENT = (FileNotFoundError, NotADirectoryError)


@dataclass(frozen=True, repr=False)
class Place:
    """fsspec's `exists`, `isdir` and `walk` take any error for an absent file, and its `rm` and `copy` expand patterns.

    So none of them is used here.
    """

    url: str
    """An absolute path or a URL, which means the same to every worker. It may hold secrets; `str(place)` does not."""

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Place":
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

    def __truediv__(self, name: str) -> "Place":
        return Place(f"{self.url}/{name}")

    @property
    def local(self) -> bool:
        return "://" not in self.url

    @property
    def _remote(self) -> tuple[Any, str]:
        system, path = fsspec.core.url_to_fs(self.url)
        system.invalidate_cache()  # Other processes write here too.
        return system, path

    def _type(self) -> str | None:
        try:
            if self.local:
                return "directory" if stat.S_ISDIR(Path(self.url).stat().st_mode) else "file"
            system, path = self._remote
            return str(system.info(path)["type"])
        except ABSENT:
            return None

    @retried
    def exists(self) -> bool:
        return self._type() is not None

    @retried
    def is_file(self) -> bool:
        return self._type() == "file"

    @retried
    def entries(self) -> list[str]:
        """The names directly inside, sorted."""
        try:
            if self.local:
                return sorted(entry.name for entry in Path(self.url).iterdir())
            system, path = self._remote
            # A file lists itself, and so does the empty object that marks a folder.
            inside = {entry.rstrip("/") for entry in system.ls(path, detail=False)} - {path}
        except ABSENT:
            return []
        return sorted(entry.rpartition("/")[2] for entry in inside)

    @retried
    def files(self) -> dict[str, int]:
        """The sizes of all files below, by their paths from here."""
        if self.local:
            return dict(_sizes(Path(self.url), ""))
        system, path = self._remote
        found = system.find(path, detail=True).items()
        return {name[len(path) + 1 :]: about["size"] for name, about in found if name != path and name[-1] != "/"}

    @retried
    def read(self, last: int | None = None) -> bytes:
        """The file, or only its `last` bytes."""
        if not self.local:
            system, path = self._remote
            return bytes(system.cat_file(path, start=-last if last else None))
        with Path(self.url).open("rb") as file:
            if last:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last))
            return file.read()

    def read_json(self) -> dict[str, Any]:
        """Empty if there is no such file, or it is not a JSON object."""
        try:
            found = json.loads(self.read())
        except (*ABSENT, IsADirectoryError, ValueError):
            return {}
        return found if isinstance(found, dict) else {}

    @retried
    def write(self, content: bytes | memoryview, exclusive: bool = False) -> None:
        """All of it or nothing. With `exclusive`, an object store refuses to replace what is there."""
        if not self.local:
            system, path = self._remote
            system.pipe_file(path, bytes(content), mode="create" if exclusive else "overwrite")
            return
        Path(self.url).parent.mkdir(parents=True, exist_ok=True)
        with written_aside(Path(self.url)) as file:
            file.write(content)

    @retried
    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        with suppress(*ABSENT):
            if not self.local:
                system, path = self._remote
                each(system.rm_file, system.find(path))
            elif stat.S_ISDIR(Path(self.url).lstat().st_mode):
                shutil.rmtree(self.url)
            else:
                Path(self.url).unlink()

    @retried
    def hand_to(self, target: "Place") -> None:
        """Put this file or folder at `target`: on a disk by renaming it, in an object store by copying it."""
        if self.local:
            Path(target.url).parent.mkdir(exist_ok=True)
            Path(self.url).replace(target.url)
            return
        (system, path), (_, to) = self._remote, target._remote
        names = [name for name in system.find(path) if name[-1] != "/"]
        each(lambda name: system.cp_file(name, to + name[len(path) :]), names)


def _sizes(folder: Path, prefix: str) -> Iterator[tuple[str, int]]:
    with suppress(*ABSENT), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _sizes(folder / entry.name, f"{prefix}{entry.name}/")
            else:
                with suppress(*ABSENT):  # A running task renames its drafts.
                    yield prefix + entry.name, entry.stat().st_size


def each(operation: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """The results of an operation on files, of which a few wait for the storage at a time."""
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(operation, items))


@contextmanager
def temporary(folder: str | None) -> Iterator[Place]:
    """A place for a store that goes when its run ends: within `folder`, or else in a private folder of this machine."""
    with ExitStack() as stack:
        folder = folder or stack.enter_context(tempfile.TemporaryDirectory(prefix="everyk-"))
        place = Place.at(folder) / f"everyk-{uuid.uuid4().hex}.zarr"
        stack.callback(place.remove)
        yield place
