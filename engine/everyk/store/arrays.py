"""The Zarr side of a store, which its reader and writer share: arrays, their metadata, and their chunks' checksums.

Zarr makes the metadata and reads the chunks. They are encoded here, since Zarr takes milliseconds for the smallest.
"""

import asyncio
import hashlib
import json
import threading
import warnings
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import VLenUTF8, Zstd
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype, cpu
from zarr.dtype import parse_dtype

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.store.contents import ZARR_JSON
from everyk.store.layout import chunk_positions
from everyk.store.paths import NOT_FOUND, StorePath, map_concurrently

CHECKSUM_BYTES = 4
"""A chunk ends in the CRC-32C of the rest of it."""
CHECKSUMS = "checksums.json"
"""The list of all checksums. It lies in the first variable's folder, since at the root Zarr would warn of it."""
ZSTD_LEVEL = 1
_FILTERS_LOCK = threading.Lock()
"""Arrays are created side by side, and two threads would leave the process's filters of warnings in disorder."""


class ZarrAdapter(Store):
    """Lets Zarr read through a `StorePath`. Its own `FsspecStore` caches listings and retries nothing."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, root: StorePath) -> None:
        super().__init__(read_only=True)
        self.root = root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZarrAdapter) and self.root == other.root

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

    async def delete(self, key: str) -> None:
        self._check_writable()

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


class _WorkAdapter(ZarrAdapter):
    """Reads an array that a run has written for its steps. Zarr would read a missing chunk as zeros."""

    def read(self, key: str) -> bytes | None:
        content = super().read(key)
        if (content is None and key == ZARR_JSON) or (key.startswith("c/") and not checksum_ok(content or b"")):
            raise lost_work_error(self.root / key)
        return content


def open_written(path: StorePath) -> Any:
    """Open a whole array for reading. A chunk that is missing or damaged raises an error when it is read."""
    return zarr.open_array(_WorkAdapter(path), mode="r", zarr_format=3)


def lost_work_error(file: StorePath) -> EverykError:
    return EverykError(f"{file} is missing or damaged. Repeat the command, and it will be made again.")


@lru_cache(256)
def array_metadata(
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: np.dtype[Any],
    compress: bool = False,
    dims: tuple[str, ...] | None = None,
    meaning: str | None = None,
) -> bytes:
    """Return the `zarr.json` of an array with checksums. A `dtype` of objects stands for text of variable length."""
    files: dict[str, Buffer] = {}
    stored = np.dtypes.StringDType() if dtype.kind == "O" else np.dtype(dtype.str)  # Zarr knows no `long long`.
    codecs = [*([ZstdCodec(level=ZSTD_LEVEL)] if compress else []), Crc32cCodec()]
    named: dict[str, Any] = {"dimension_names": dims, "attributes": {"long_name": meaning} if meaning else None}
    with _FILTERS_LOCK, ignore_zarr_warnings():
        zarr.create_array(files, shape=shape, chunks=chunks, dtype=stored, compressors=codecs, **named)
    return files[ZARR_JSON].to_bytes()


def ensure_array(path: StorePath, metadata: bytes) -> None:
    """Create an array with this `zarr.json`. Existing chunks stay, unless they are encoded otherwise."""
    wanted, existing = json.loads(metadata), (path / ZARR_JSON).read_json()
    if existing != wanted:
        if existing and not same_encoding(existing, wanted):
            path.remove()
        (path / ZARR_JSON).write(metadata)


def encode_chunk(array: Mapping[str, Any], position: tuple[int, ...], values: Array) -> bytes:
    """Return a chunk as the array's codecs make it. The `values` fill it as far as the array goes."""
    shape, dtype = chunk_shape_of(array), dtype_of(array)
    chunk = np.full(shape, "", object) if dtype.kind == "O" else np.zeros(shape, dtype.newbyteorder("<"))
    edges = zip(array["shape"], position, shape, strict=True)
    chunk[tuple(slice(length - at * size) for length, at, size in edges)] = values
    content: Any = VLenUTF8().encode(chunk.ravel()) if dtype.kind == "O" else chunk.ravel().view(np.uint8)
    if any(codec["name"] == "zstd" for codec in array["codecs"]):
        content = Zstd(ZSTD_LEVEL).encode(content)
    return b"".join([content, checksum_of(np.frombuffer(content, np.uint8))])


def write_chunk(path: StorePath, array: Mapping[str, Any], position: tuple[int, ...], values: Array) -> str:
    """Write one chunk of the array at `path`, given its metadata, and return the chunk's checksum."""
    (path / chunk_key(position)).write(content := encode_chunk(array, position, values))
    return content[-CHECKSUM_BYTES:].hex()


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


def dtype_of(array: Mapping[str, Any]) -> np.dtype[Any]:
    if array["data_type"] == "string":
        return np.dtype(object)
    return np.dtype(parse_dtype(array["data_type"], zarr_format=3).to_native_dtype()).newbyteorder("=")


def chunk_key(position: tuple[int, ...]) -> str:
    """Return a chunk's path within its array."""
    return "/".join(["c", *map(str, position)])


def chunk_keys(arrays: Mapping[str, Any]) -> Iterator[str]:
    """Yield the path of every chunk within a group, given its arrays' metadata by name."""
    for name, array in arrays.items():
        positions = chunk_positions(array["shape"], chunk_shape_of(array))
        yield from (f"{name}/{chunk_key(position)}" for position in positions)


def checksum_of(content: bytes | Array) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(CHECKSUM_BYTES, "little")


def checksum_ok(chunk: bytes) -> bool:
    body, checksum = chunk[:-CHECKSUM_BYTES], chunk[-CHECKSUM_BYTES:]
    return bool(body) and checksum_of(body) == checksum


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
