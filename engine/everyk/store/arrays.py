"""Zarr arrays in a place: their metadata, their chunks and the chunks' checksums."""

import asyncio
import json
import warnings
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import google_crc32c
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype, cpu

from everyk.store.contents import GROUP
from everyk.store.place import ABSENT, Place

CHECKSUM_BYTES = 4
"""A chunk ends in the CRC-32C of the rest of it."""


class PlaceStore(Store):
    """Zarr's access to a place, which thereby writes whole files, tries again and reads no stale listing."""

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, place: Place, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self.place = place

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlaceStore) and (self.place, self.read_only) == (other.place, other.read_only)

    def __repr__(self) -> str:
        return str(self.place)

    def read(self, key: str) -> bytes | None:
        try:
            return (self.place / key).read()
        except (*ABSENT, IsADirectoryError):
            return None

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        content = await asyncio.to_thread(self.read, key)
        return None if content is None else prototype.buffer.from_bytes(content[_span(byte_range)])

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.place / key).is_file)

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        await asyncio.to_thread((self.place / key).write, value.as_numpy_array().data)

    async def delete(self, key: str) -> None:
        self._check_writable()
        await asyncio.to_thread((self.place / key).remove)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(self.place.files):
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread((self.place / prefix).entries):
            yield name


def _span(request: ByteRequest | None) -> slice:
    if request is None:
        return slice(None)
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    return slice(request.offset if isinstance(request, OffsetByteRequest) else -request.suffix, None)


def open_array(place: Place) -> "zarr.Array[Any]":
    """It writes empty chunks too, so that a missing chunk means damage or unfinished work."""
    return zarr.open_array(PlaceStore(place), mode="r+", zarr_format=3).with_config({"write_empty_chunks": True})


def ensure_array(
    place: Place,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: np.dtype[Any],
    compress: bool = True,
    **metadata: Any,
) -> None:
    """Make an array with checksums and no group above it. Chunks that are there stay, unless their form differs.

    A `dtype` of objects stands for Python strings, which are stored as UTF-8 of variable length.
    """
    made: dict[str, Buffer] = {}
    stored = np.dtypes.StringDType() if dtype.kind == "O" else np.dtype(dtype.str)  # Zarr knows no `long long`.
    codecs = [*([ZstdCodec(level=1)] if compress else []), Crc32cCodec()]
    with quietly():
        zarr.create_array(made, shape=shape, chunks=chunks, dtype=stored, compressors=codecs, **metadata)
    wanted, found = json.loads(made[GROUP].to_bytes()), (place / GROUP).read_json()
    if found != wanted:
        if found and form(found) != form(wanted):
            place.remove()
        (place / GROUP).write(made[GROUP].to_bytes())


def group_metadata(attrs: Mapping[str, Any], arrays: Mapping[str, bytes]) -> bytes:
    """The `zarr.json` of a group, with the `zarr.json` of each of its arrays consolidated into it."""
    made: dict[str, Buffer] = {f"{name}/{GROUP}": cpu.Buffer.from_bytes(array) for name, array in arrays.items()}
    with quietly():
        zarr.create_group(made, attributes=dict(attrs))
        zarr.consolidate_metadata(made)
    return made[GROUP].to_bytes()


def parsed_group(metadata: Mapping[str, Any]) -> zarr.Group:
    """A group without chunks, from its consolidated `zarr.json`. Zarr raises if that is malformed."""
    with quietly():
        held: dict[str, Buffer] = {GROUP: cpu.Buffer.from_bytes(json.dumps(metadata).encode())}
        return zarr.open_group(held, mode="r", zarr_format=3, use_consolidated=True)


def form(array: Mapping[str, Any]) -> dict[str, Any]:
    """The part of an array's metadata that says how its chunks are read."""
    names = ("shape", "data_type", "chunk_grid", "chunk_key_encoding", "codecs", "dimension_names")
    return {name: array.get(name) for name in names}


def positions(shape: Sequence[int], chunk_shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return np.ndindex(*(-(-n // length) for n, length in zip(shape, chunk_shape, strict=True)))


def chunk_key(position: tuple[int, ...]) -> str:
    """A chunk's path within its array."""
    return "/".join(["c", *map(str, position)])


def chunk_keys(arrays: Mapping[str, Any]) -> Iterator[str]:
    """The paths of all chunks within a group, from its arrays' metadata."""
    for name, array in arrays.items():
        grid = positions(array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"])
        yield from (f"{name}/{chunk_key(position)}" for position in grid)


def sound(chunk: bytes) -> bool:
    body, checksum = chunk[:-CHECKSUM_BYTES], chunk[-CHECKSUM_BYTES:]
    return bool(body) and google_crc32c.value(body) == int.from_bytes(checksum, "little")


@contextmanager
def quietly() -> Iterator[None]:
    """Zarr warns that fixed-width text and consolidated metadata are not yet in its specification."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr")
        warnings.filterwarnings("ignore", category=zarr.errors.ZarrUserWarning)
        warnings.filterwarnings("ignore", category=zarr.errors.UnstableSpecificationWarning)
        yield
