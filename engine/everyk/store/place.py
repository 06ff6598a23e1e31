"""A store's folder, on a disk or behind an fsspec URL."""

import json
import os
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from everyk.errors import EverykError

WORK = "_work"
"""The folder of an unfinished run: its fingerprint, its input and its saved steps."""
RUN = f"{WORK}/run.json"
GROUP = "zarr.json"
"""Written last. Without it, xarray cannot open the store."""


@dataclass(frozen=True)
class Place:
    url: str
    """An absolute path or a URL, which means the same to every worker."""

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Place":
        text = os.fspath(location).removeprefix("file://")  # Zarr's writes are atomic on plain paths only.
        try:
            fsspec.get_filesystem_class(fsspec.utils.get_protocol(text))
        except (ImportError, ValueError) as error:
            raise EverykError(f"Cannot use {text}: {error}") from None
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().absolute()))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Place":
        return Place(f"{self.url}/{name}")

    @property
    def local(self) -> bool:
        return "://" not in self.url

    @property
    def _opened(self) -> tuple[Any, str]:
        files, path = fsspec.core.url_to_fs(self.url)
        files.invalidate_cache()  # Other processes write here too.
        return files, path

    def exists(self) -> bool:
        files, path = self._opened
        return bool(files.exists(path))

    def is_file(self) -> bool:
        files, path = self._opened
        return bool(files.isfile(path))

    def entries(self) -> list[str]:
        """The names directly inside, sorted."""
        files, path = self._opened
        return (
            sorted(entry.rstrip("/").rpartition("/")[2] for entry in files.ls(path, detail=False))
            if files.isdir(path)
            else []
        )

    def files(self) -> dict[str, int]:
        """The sizes of all files below, by their paths from here."""
        files, path = self._opened
        return {name[len(path) + 1 :]: about["size"] for name, about in files.find(path, detail=True).items()}

    def read(self) -> bytes:
        files, path = self._opened
        return bytes(files.cat_file(path))

    def read_json(self) -> dict[str, Any]:
        """Empty if there is no such file, or it is not a JSON object."""
        try:
            found = json.loads(self.read())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return {}
        return found if isinstance(found, dict) else {}

    def write(self, content: bytes, exclusive: bool = False) -> None:
        """All of it or nothing. With `exclusive`, an object store refuses to replace what is there."""
        files, path = self._opened
        if not self.local:
            files.pipe_file(path, content, mode="create" if exclusive else "overwrite")
            return
        draft = Path(f"{path}.{uuid.uuid4().hex}.partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)

    def remove(self) -> None:
        files, path = self._opened
        if files.exists(path):
            files.rm(path, recursive=True)

    def result_attrs(self) -> dict[str, Any]:
        """The attributes of the finished everyk store here; empty if there is none."""
        attrs = dict((self / GROUP).read_json().get("attributes", {}))
        return attrs if {"format_version", "input_hash"} <= attrs.keys() else {}

    def array(self) -> "zarr.Array[Any]":
        """The array here. It writes empty chunks too, so that a missing chunk means damage or unfinished work."""
        return zarr.open_array(self.url, mode="r+", zarr_format=3).with_config({"write_empty_chunks": True})

    def create_array(
        self,
        shape: tuple[int, ...],
        chunks: tuple[int, ...],
        dtype: np.dtype[Any],
        compress: bool = True,
        **metadata: Any,
    ) -> None:
        """An array with checksums and no group above it, unless it is there already."""
        if not (self / GROUP).exists():
            codecs = [*([ZstdCodec(level=1)] if compress else []), Crc32cCodec()]
            with quietly():
                zarr.create_array(self.url, shape=shape, chunks=chunks, dtype=dtype, compressors=codecs, **metadata)


@contextmanager
def temporary(folder: str | None) -> Iterator[Place]:
    """A place for a store that goes when its run ends: within `folder`, or else in a private folder of this machine."""
    with ExitStack() as stack:
        folder = folder or stack.enter_context(tempfile.TemporaryDirectory(prefix="everyk-"))
        place = Place.at(folder) / f"everyk-{uuid.uuid4().hex}.zarr"
        stack.callback(place.remove)
        yield place


def chunk_key(name: str, position: tuple[int, ...]) -> str:
    return "/".join([name, "c", *map(str, position)])


@contextmanager
def quietly() -> Iterator[None]:
    """Zarr warns that fixed-width text and consolidated metadata are not yet in its specification, and of `_work`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr")
        warnings.filterwarnings("ignore", category=zarr.errors.ZarrUserWarning)
        warnings.filterwarnings("ignore", category=zarr.errors.UnstableSpecificationWarning)
        yield
