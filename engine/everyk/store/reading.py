"""Opening and checking finished stores."""

import json
import math
import os
from collections.abc import Collection, Iterator
from typing import Any

import google_crc32c
import numpy as np
import xarray as xr
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from everyk.errors import EverykError
from everyk.schema import refuse_newer
from everyk.store.place import GROUP, RUN, Place, chunk_key, quietly

REMEDY = "Restore it from a copy, or run the study again with --overwrite."
READ_AT_ONCE = 50_000_000
"""A store of fewer bytes is checked whole when it is opened. In a larger one, each chunk is checked as it is read."""


def open_store(location: str | os.PathLike[str]) -> xr.Dataset:
    """A stored result, opened lazily. Unlike `xarray.open_zarr`, it refuses a chunk that is missing or damaged."""
    place = Place.at(location)
    _require_result(place)
    files, guarded = place.files(), _guarded(place)
    small = place.local and sum(files.values()) <= READ_AT_ONCE
    if fault := next(_faults(place, guarded, files, read=small), None):
        raise EverykError(f"In {place}, {fault}. {REMEDY}")
    store = LocalStore(place.url, read_only=True) if place.local else FsspecStore.from_url(place.url, read_only=True)
    with quietly():
        result: xr.Dataset = xr.open_zarr(_Checked(store) if guarded else store, zarr_format=3, consolidated=True)
    result.encoding["source"] = place.url
    return result


def open_stores(location: str | os.PathLike[str]) -> list[xr.Dataset]:
    """The result at `location`, or all results in the folders below it, by name."""
    return [open_store(place.url) for place in find_stores(location)]


def find_stores(location: str | os.PathLike[str]) -> list[Place]:
    place = Place.at(location)
    if not place.exists():
        raise EverykError(f"There is no store or folder {place}. Check the path.")
    if found := list(_below(place, levels=3)):
        return found
    raise EverykError(f"{place} holds no everyk store. Make one with `everyk sweep DATA --out STORE`.")


def verify(location: str | os.PathLike[str]) -> list[str]:
    """Read every chunk of a store. Returns what is wrong, a line each; nothing for a sound store."""
    place = Place.at(location)
    _require_result(place)
    return list(_faults(place, _guarded(place), place.files(), read=True))


def _faults(place: Place, arrays: dict[str, Any], files: Collection[str], read: bool) -> Iterator[str]:
    yield from (f"{name}/{GROUP} is missing" for name in arrays if f"{name}/{GROUP}" not in files)
    for key in _chunk_keys(arrays):
        if key not in files:
            yield f"{key} is missing"
        elif read and not _sound((place / key).read()):
            yield f"{key} is damaged"


def _below(place: Place, levels: int) -> Iterator[Place]:
    if place.result_attrs() or (place / RUN).exists():
        yield place
    elif levels and not (place / GROUP).exists():
        for name in place.entries():
            yield from _below(place / name, levels - 1)
    elif place.url.endswith(".zarr") and (place / "correct").exists():
        raise EverykError(f"{place / GROUP} is damaged. {REMEDY}")


def _require_result(place: Place) -> None:
    if (place / RUN).exists():
        raise EverykError(f"{place} is unfinished. Repeat the command that began it, and it will carry on.")
    if not (attrs := place.result_attrs()):
        raise EverykError(
            f"{place} is not an everyk store." if place.exists() else f"There is no store {place}. Check the path."
        )
    refuse_newer(attrs)


def _guarded(place: Place) -> dict[str, Any]:
    """The metadata of the arrays that have checksums: all that everyk wrote, and none of a copy that xarray wrote."""
    arrays = ((place / GROUP).read_json().get("consolidated_metadata") or {}).get("metadata")
    if not arrays or any("pickle" in json.dumps(array.get("codecs")) for array in arrays.values()):
        raise EverykError(f"{place / GROUP} is not as everyk wrote it. {REMEDY}")
    return {name: array for name, array in arrays.items() if array.get("codecs", [{}])[-1].get("name") == "crc32c"}


def _chunk_keys(arrays: dict[str, Any]) -> Iterator[str]:
    for name, array in arrays.items():
        grid = map(math.ceil, np.divide(array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"]))
        yield from (chunk_key(name, position) for position in np.ndindex(*grid))


def _sound(chunk: bytes) -> bool:
    return len(chunk) > 4 and google_crc32c.value(chunk[:-4]) == int.from_bytes(chunk[-4:], "little")


class _Checked(WrapperStore[Store]):
    """Zarr reads a missing chunk as zeros, and does not say which chunk fails its checksum."""

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        chunk = await super().get(key, prototype, byte_range)
        if "/c/" in key and (chunk is None or not _sound(chunk.to_bytes())):
            raise EverykError(
                f"The chunk {key} of {self._store} is {'missing' if chunk is None else 'damaged'}. {REMEDY}"
            )
        return chunk
