"""The Zarr side of a store, which its reader and writer share: arrays, their metadata, and their chunks' checksums."""

import asyncio
import hashlib
import json
import threading
import warnings
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import google_crc32c
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype, cpu

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.store.contents import ZARR_JSON
from everyk.store.layout import chunk_positions, chunk_slices
from everyk.store.paths import NOT_FOUND, StorePath, map_concurrently

CHECKSUM_BYTES = 4
"""A chunk ends in the CRC-32C of the rest of it."""
CHECKSUMS = "checksums.json"
"""The list of all checksums. It lies in the first variable's folder, since at the root Zarr would warn of it."""
_FILTERS_LOCK = threading.Lock()
"""Arrays are created side by side, and two threads would leave the process's filters of warnings in disorder."""


class ZarrAdapter(Store):
    """Lets Zarr read and write through a `StorePath`.

    Zarr's own stores would not do: `LocalStore` never flushes a file to the disk, and `FsspecStore` deletes by
    pattern, caches listings and retries nothing. A `WrapperStore` around them would have to replace every method.
    """

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, root: StorePath, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self.root = root
        self.written: dict[str, str] = {}
        """The checksum of each chunk that was written through this adapter."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZarrAdapter) and (self.root, self.read_only) == (other.root, other.read_only)

    def __repr__(self) -> str:
        return str(self.root)

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read()
        except (*NOT_FOUND, IsADirectoryError):
            return None

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        content = await asyncio.to_thread(self.read, key)
        return None if content is None else prototype.buffer.from_bytes(content[_as_slice(byte_range)])

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.root / key).is_file)

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        await asyncio.to_thread((self.root / key).write, value.as_numpy_array().data)
        self.written[key] = value.as_numpy_array()[-CHECKSUM_BYTES:].tobytes().hex()

    async def delete(self, key: str) -> None:
        self._check_writable()
        await asyncio.to_thread((self.root / key).remove)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(self.root.file_sizes):
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread((self.root / prefix).entries):
            yield name


def _as_slice(request: ByteRequest | None) -> slice:
    if request is None:
        return slice(None)
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    return slice(request.offset if isinstance(request, OffsetByteRequest) else -request.suffix, None)


def open_array(path: StorePath) -> "zarr.Array[Any]":
    """Open an array for writing. It gets empty chunks too, so that a missing one means damage or unfinished work."""
    return zarr.open_array(ZarrAdapter(path), mode="r+", zarr_format=3).with_config({"write_empty_chunks": True})


class _WorkAdapter(ZarrAdapter):
    """Reads an array that a run has written for its steps. Zarr would read a missing chunk as zeros."""

    def read(self, key: str) -> bytes | None:
        content = super().read(key)
        if (content is None and key == ZARR_JSON) or (key.startswith("c/") and not checksum_ok(content or b"")):
            raise lost_work_error(self.root / key)
        return content


def open_written(path: StorePath) -> Any:
    """Open a whole array for reading. A chunk that is missing or damaged raises an error when it is read."""
    return zarr.open_array(_WorkAdapter(path, read_only=True), mode="r", zarr_format=3)


def lost_work_error(file: StorePath) -> EverykError:
    return EverykError(f"{file} is missing or damaged. Repeat the command, and it will be made again.")


def write_chunks(path: StorePath, values: Array, position: tuple[int, ...] | None = None) -> dict[str, str]:
    """Write one chunk of an array, or without a `position` all of them. Return their checksums, by their keys."""
    array = open_array(path)
    array[... if position is None else chunk_slices(position, array.chunks)] = values
    return cast(ZarrAdapter, array.store).written


def ensure_array(
    path: StorePath,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: np.dtype[Any],
    compress: bool = True,
    **metadata: Any,
) -> bytes:
    """Create an array with checksums and no group above it, and return its `zarr.json`.

    Existing chunks stay, unless they are encoded otherwise. A `dtype` of objects stands for Python strings, which are
    stored as UTF-8 of variable length.
    """
    files: dict[str, Buffer] = {}
    stored = np.dtypes.StringDType() if dtype.kind == "O" else np.dtype(dtype.str)  # Zarr knows no `long long`.
    codecs = [*([ZstdCodec(level=1)] if compress else []), Crc32cCodec()]
    with _FILTERS_LOCK, ignore_zarr_warnings():
        zarr.create_array(files, shape=shape, chunks=chunks, dtype=stored, compressors=codecs, **metadata)
    wanted, existing = json.loads(files[ZARR_JSON].to_bytes()), (path / ZARR_JSON).read_json()
    if existing != wanted:
        if existing and not same_encoding(existing, wanted):
            path.remove()
        (path / ZARR_JSON).write(files[ZARR_JSON].to_bytes())
    return files[ZARR_JSON].to_bytes()


def consolidated_metadata(attrs: Mapping[str, Any], arrays: Mapping[str, bytes]) -> bytes:
    """Return the `zarr.json` of a group, with the `zarr.json` of each of its arrays consolidated into it."""
    files: dict[str, Buffer] = {f"{name}/{ZARR_JSON}": cpu.Buffer.from_bytes(array) for name, array in arrays.items()}
    with ignore_zarr_warnings():
        zarr.create_group(files, attributes=dict(attrs))
        zarr.consolidate_metadata(files)
    return files[ZARR_JSON].to_bytes()


def parse_group(metadata: Mapping[str, Any]) -> zarr.Group:
    """Return a group without chunks from its consolidated `zarr.json`. Zarr raises if that is malformed."""
    with ignore_zarr_warnings():
        files: dict[str, Buffer] = {ZARR_JSON: cpu.Buffer.from_bytes(json.dumps(metadata).encode())}
        return zarr.open_group(files, mode="r", zarr_format=3, use_consolidated=True)


def same_encoding(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Return whether two arrays' metadata agree in all that decides how their chunks are read."""
    names = ("shape", "data_type", "chunk_grid", "chunk_key_encoding", "codecs", "dimension_names")
    return all(one.get(name) == other.get(name) for name in names)


def chunk_shape_of(array: Mapping[str, Any]) -> list[int]:
    return list(array["chunk_grid"]["configuration"]["chunk_shape"])


def chunk_key(position: tuple[int, ...]) -> str:
    """Return a chunk's path within its array."""
    return "/".join(["c", *map(str, position)])


def chunk_keys(arrays: Mapping[str, Any]) -> Iterator[str]:
    """Yield the path of every chunk within a group, given its arrays' metadata by name."""
    for name, array in arrays.items():
        positions = chunk_positions(array["shape"], chunk_shape_of(array))
        yield from (f"{name}/{chunk_key(position)}" for position in positions)


def checksum_ok(chunk: bytes) -> bool:
    body, checksum = chunk[:-CHECKSUM_BYTES], chunk[-CHECKSUM_BYTES:]
    return bool(body) and google_crc32c.value(body) == int.from_bytes(checksum, "little")


def read_checksums(store: StorePath, keys: Collection[str]) -> dict[str, str]:
    """Return the checksum in which each of these chunks ends."""
    checksums = map_concurrently(lambda key: (store / key).read(last=CHECKSUM_BYTES).hex(), keys)
    return dict(zip(keys, checksums, strict=True))


def write_checksums(store: StorePath, group: dict[str, Any], checksums: dict[str, str]) -> None:
    """List every chunk's checksum, and hash the attributes, given what the root's `zarr.json` is about to hold.

    A chunk's own checksum shows only that it is intact. The list also shows that it lies where it was written.
    """
    listing = {"attributes": json_hash(group["attributes"]), "chunks": checksums}
    first = min(group["consolidated_metadata"]["metadata"])
    (store / first / CHECKSUMS).write_json(listing | {"sha256": json_hash(listing)})


def json_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def ignore_zarr_warnings() -> Iterator[None]:
    """Silence Zarr's warnings that fixed-width text and consolidated metadata are not yet in its specification."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr")
        warnings.filterwarnings("ignore", category=zarr.errors.ZarrUserWarning)
        warnings.filterwarnings("ignore", category=zarr.errors.UnstableSpecificationWarning)
        yield
