"""The store of a model: attributes, and series of arrays. `studies/predict/layout.py` says what they mean.

A series is cut into parts. Each part is a Zarr group with a random name, which is written once and never changed. The
root's `zarr.json` lists the parts and their checksums, so one atomic write of that file replaces the whole model. Parts
that the new model shares with the old one stay, and the others are deleted afterwards.

Chunks are not compressed, and are decoded here and not by Zarr, so that opening a model costs little more than a copy.
"""

import json
import math
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numcodecs import VLenUTF8

from everyk.arrays import Array, Matrix
from everyk.errors import EverykError, option
from everyk.store.arrays import (
    CHECKSUM_BYTES,
    array_metadata,
    checksum_of,
    chunk_key,
    chunk_shape_of,
    consolidated_metadata,
    dtype_of,
    encode_chunk,
    json_hash,
)
from everyk.store.atomic import PARTIAL
from everyk.store.contents import LOCKS, MODEL_FORMAT, MODEL_PART, MODEL_REMEDY, WORK, ZARR_JSON, store_state
from everyk.store.locking import locked
from everyk.store.paths import NOT_FOUND, StorePath, map_concurrently

T = TypeVar("T")

VERSION = 1
"""The version of a model's format. Raise it for anything that an older release would misread, or must not ignore."""
CHUNK_BYTES = 1 << 22
_GROUP = json.dumps({"attributes": {}, "zarr_format": 3, "node_type": "group"}).encode()


class Variable(NamedTuple):
    """An array to be stored. Objects in it must be text."""

    dims: tuple[str, ...]
    values: Matrix


class Series(NamedTuple):
    """Arrays that grow at their ends, along their first dimension."""

    length: int
    between: Callable[[int, int], Mapping[str, Variable]]
    """Returns what they hold from a start to before a stop."""


class _DamageError(EverykError):
    """A file of a model is not as it was written."""


# Reading


@dataclass(frozen=True)
class StoredModel:
    """A model as one reading of the root's `zarr.json` describes it. Every chunk is checked whenever it is read."""

    store: StorePath
    attrs: Mapping[str, Any]
    nodes: Mapping[str, Any]
    """The metadata of each part and of each array, by its path."""

    @classmethod
    def at(cls, store: StorePath) -> Self:
        """Read the root of a model. Raise if there is none, or if it is damaged or of a newer format."""
        root = (store / ZARR_JSON).read_json()
        attrs = root["attributes"] if isinstance(root.get("attributes"), dict) else {}
        if isinstance(version := attrs.get(MODEL_FORMAT), int) and version > VERSION:
            raise EverykError(
                f"{store} is a model of format version {version}, and this everyk reads up to version {VERSION}. "
                "Upgrade everyk."
            )
        if attrs.get("sha256") == _root_hash(root):
            return cls(store, attrs, root["consolidated_metadata"]["metadata"])
        if (state := store_state(store)) == "model":
            raise _DamageError(f"In {store}, {_root_fault(store)}. {MODEL_REMEDY}")
        if state in ("finished", "unfinished"):
            raise EverykError(
                f"{store} is a result of a study, and no model: it does not hold the training rows. To make a model "
                f"of a sweep or a tuning, give it to fit under {option('from_')}."
            )
        raise EverykError(
            f"{store} is not a model of everyk's." if store.exists() else f"There is no model {store}. Check the path."
        )

    @property
    def digest(self) -> str:
        """What tells this model from any other, and from any other saving of it."""
        return str(self.attrs["sha256"])

    def names(self, series: str) -> list[str]:
        """Return the names of the arrays of a series."""
        return self._names_in(self.attrs["parts"][series][0]["group"])

    def describe(self, series: str, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """Return the shape and the type of an array, over all its parts."""
        arrays = [self.nodes[path] for path in self._paths(series, name)]
        return (sum(array["shape"][0] for array in arrays), *arrays[0]["shape"][1:]), dtype_of(arrays[0])

    def read(
        self, series: str, name: str, start: int = 0, stop: int | None = None, empty: Callable[..., Array] = np.empty
    ) -> Array:
        """Read an array, or some of its rows, into what `empty` makes."""
        (length, *rest), dtype = self.describe(series, name)
        end = length if stop is None else stop
        values = empty((end - start, *rest), dtype)

        def fill(chunk: tuple[str, int, int]) -> None:
            key, first, last = chunk
            content, low, high = self._read_chunk(key), max(first, start), min(last, end)
            rows = VLenUTF8().decode(content) if dtype.kind == "O" else content.view(dtype.newbyteorder("<"))
            values[low - start : high - start] = rows.reshape(-1, *rest)[low - first : high - first]

        chunks, offset = [], 0
        for path in self._paths(series, name):
            chunks += [(key, offset + first, offset + last) for key, first, last in _chunks(path, self.nodes[path])]
            offset += self.nodes[path]["shape"][0]
        chunks = [(key, first, last) for key, first, last in chunks if first < end and last > start]
        list(map(fill, chunks)) if len(chunks) < 2 else map_concurrently(fill, chunks)
        return values

    def check(self) -> None:
        """Read every chunk, and raise if one is damaged."""
        map_concurrently(lambda key: len(self._read_chunk(key)), self.attrs["checksums"])

    def faults(self) -> Iterator[str]:
        """Yield all that is wrong, even with the files that only other programs read."""
        for path, metadata in self.nodes.items():
            listed = {name: value for name, value in metadata.items() if name != "consolidated_metadata"}
            if (self.store / path / ZARR_JSON).read_json() != listed:
                yield f"{path}/{ZARR_JSON} is missing or damaged"
        yield from filter(None, map_concurrently(lambda key: self._chunk_and_fault(key)[1], self.attrs["checksums"]))

    def holds(self, part: str, variables: Mapping[str, Variable]) -> bool:
        """Tell whether a part is just what would be written for these arrays, byte for byte."""
        if {*self._names_in(part)} != {*variables}:
            return False
        files = _files(part, variables)

        def is_stored(key: str) -> bool:
            try:
                return (self.store / key).read() == files[key]()
            except NOT_FOUND:
                return False

        keys = list(files)
        return all(all(map_concurrently(is_stored, keys[at : at + 16])) for at in range(0, len(keys), 16))

    def _names_in(self, part: str) -> list[str]:
        return [path.partition("/")[2] for path in self.nodes if path.startswith(f"{part}/")]

    def _paths(self, series: str, name: str) -> list[str]:
        return [f"{part['group']}/{name}" for part in self.attrs["parts"][series]]

    def _read_chunk(self, key: str) -> Array:
        content, fault = self._chunk_and_fault(key)
        if fault and StoredModel.at(self.store).digest != self.digest:
            raise _DamageError(f"{self.store} has been replaced since it was opened. Open it again.")
        if fault:
            raise _DamageError(f"In {self.store}, {fault}. {MODEL_REMEDY}")
        return content

    def _chunk_and_fault(self, key: str) -> tuple[Array, str | None]:
        try:
            chunk = np.frombuffer((self.store / key).read(), np.uint8)
        except (*NOT_FOUND, IsADirectoryError):
            return np.empty(0), f"{key} is missing"
        content, own = chunk[:-CHECKSUM_BYTES], chunk[-CHECKSUM_BYTES:].tobytes()
        is_intact = checksum_of(content) == own and own.hex() == self.attrs["checksums"][key]
        return content, None if is_intact else f"{key} is damaged"


def read_model(store: StorePath, read: Callable[[StoredModel], T]) -> T:
    """Return what `read` makes of a store's model. If another replaces that meanwhile, the new one is read."""
    stored = StoredModel.at(store)
    while True:
        try:
            return read(stored)
        except _DamageError:
            earlier, stored = stored, StoredModel.at(store)
            if stored.digest == earlier.digest:
                raise


def model_faults(store: StorePath) -> list[str]:
    """Return what is wrong with a model, as `verify` does."""
    try:
        stored = StoredModel.at(store)
    except _DamageError:
        return [_root_fault(store)]
    faults = list(stored.faults())
    return model_faults(store) if faults and StoredModel.at(store).digest != stored.digest else faults


def _root_fault(store: StorePath) -> str:
    is_there = (store / ZARR_JSON).exists()
    return f"{ZARR_JSON} is damaged" if is_there else f"{ZARR_JSON} is missing, as after a save that was cut short"


def _root_hash(root: Mapping[str, Any]) -> str:
    attrs = root["attributes"] if isinstance(root.get("attributes"), dict) else {}
    return json_hash({**root, "attributes": {name: value for name, value in attrs.items() if name != "sha256"}})


# Writing


def require_free(store: StorePath, overwrite: bool, own: Collection[str] = ()) -> None:
    """Refuse a path that holds anything but a model, and without `overwrite` a model whose digest is not `own`."""
    state, entries = store_state(store), store.entries()
    is_only_locked = entries == [WORK] and {f"{WORK}/{name}" for name in (store / WORK).entries()} <= {LOCKS}
    if state == "empty" or is_only_locked:
        return
    if state != "model":
        what = "exists and is not a model of everyk's" if state == "foreign" else "holds the result of a study"
        raise EverykError(f"{store} {what}, so it is left alone. Choose another path.")
    if ZARR_JSON in entries and not overwrite and not ((old := _intact_model(store)) and old.digest in own):
        raise EverykError(
            f"{store} holds {'another model' if own else 'a model already'}. Choose another path, or replace it with "
            f"{option('overwrite', True)}."
        )


def write_model(
    store: StorePath, attrs: Mapping[str, Any], series: Mapping[str, Series], overwrite: bool, own: Collection[str] = ()
) -> str:
    """Write a model where `require_free` allows it, and return its digest. A kill leaves the old model or the new."""
    require_free(store, overwrite, own)
    with locked(store) as lock:
        require_free(store, overwrite, own)  # Another save may have come and gone before the lock was taken.
        old, earlier = _intact_model(store), store.entries()
        parts: dict[str, list[dict[str, Any]]] = {}
        nodes, checksums = dict[str, bytes](), dict[str, str]()
        for name, (length, between) in series.items():
            parts[name] = _shared_parts(old, name, series[name]) if old else []
            if (start := sum(part["length"] for part in parts[name])) < length:
                part = f"{name}-{uuid.uuid4().hex[:16]}"
                parts[name].append({"group": part, "length": length - start})
                _write_part(store, _files(part, between(start, length)), nodes, checksums)
        groups = {part["group"] for each in parts.values() for part in each}
        if old:
            nodes |= {path: json.dumps(node).encode() for path, node in old.nodes.items() if _part_of(path) in groups}
            checksums |= {key: value for key, value in old.attrs["checksums"].items() if _part_of(key) in groups}
        listed = {MODEL_FORMAT: VERSION, **attrs, "parts": parts, "checksums": checksums}
        root = json.loads(consolidated_metadata({}, nodes)) | {"attributes": json.loads(json.dumps(listed))}
        root["attributes"]["sha256"] = digest = _root_hash(root)
        lock.require()
        (store / ZARR_JSON).write_json(root)
        # These were listed before, so a writer that has slept and lost its lock deletes nothing of its successor's.
        for name in {*earlier} - groups:
            if MODEL_PART.fullmatch(name) or name.endswith(PARTIAL):
                (store / name).remove()
    return digest


def _intact_model(store: StorePath) -> StoredModel | None:
    """Return the store's model, or None if this release cannot read its root."""
    try:
        return StoredModel.at(store)
    except EverykError:
        return None


def _shared_parts(old: StoredModel, name: str, series: Series) -> list[dict[str, Any]]:
    """Return the stored parts with which a series begins.

    A part that is no longer than all that follows it is written again with that. So the parts stay few, and a row is
    written again only when its part has doubled.
    """
    parts, start = list[dict[str, Any]](), 0
    for part in old.attrs["parts"].get(name, ()):
        stop = start + part["length"]
        if not 0 <= series.length - stop < part["length"] or not old.holds(part["group"], series.between(start, stop)):
            break
        parts, start = [*parts, part], stop
    return parts


def _write_part(
    store: StorePath, files: Mapping[str, Callable[[], bytes]], nodes: dict[str, bytes], checksums: dict[str, str]
) -> None:
    """Write some files, and note each one among the `nodes` or the `checksums`."""

    def write(key: str) -> None:
        (store / key).write(content := files[key]())
        if key.endswith(ZARR_JSON):
            nodes[key.rpartition("/")[0]] = content
        else:
            checksums[key] = content[-CHECKSUM_BYTES:].hex()

    map_concurrently(write, files)


def _part_of(path: str) -> str:
    return path.partition("/")[0]


# The encoding


def _files(part: str, variables: Mapping[str, Variable]) -> dict[str, Callable[[], bytes]]:
    """Return, for each file of a part, a function that makes its content."""
    files: dict[str, Callable[[], bytes]] = {f"{part}/{ZARR_JSON}": partial(bytes, _GROUP)}
    for name, (dims, values) in variables.items():
        metadata = json.loads(content := _metadata(dims, values))
        files[f"{part}/{name}/{ZARR_JSON}"] = partial(bytes, content)
        for key, first, last in _chunks(f"{part}/{name}", metadata):
            files[key] = partial(_encode, metadata, values, first, last)
    return files


def _metadata(dims: tuple[str, ...], values: Matrix) -> bytes:
    """Return the `zarr.json` of an array. Its chunks hold whole rows, and are equal, since the last one is padded."""
    (length, *rest), is_text = values.shape, values.dtype.kind == "O"
    most = max(1, CHUNK_BYTES // max(1, math.prod(rest) * (64 if is_text else values.dtype.itemsize)))
    chunks = tuple(max(1, size) for size in (math.ceil(length / math.ceil(max(1, length) / most)), *rest))
    return array_metadata(values.shape, chunks, values.dtype, dims=dims)


def _chunks(path: str, array: Mapping[str, Any]) -> Iterator[tuple[str, int, int]]:
    """Yield the path of each chunk of an array, with its first row and the row after its last."""
    (length, *rest), step = array["shape"], chunk_shape_of(array)[0]
    for at, first in enumerate(range(0, length if all(rest) else 0, step)):
        yield f"{path}/{chunk_key((at, *[0] * len(rest)))}", first, min(first + step, length)


def _encode(array: Mapping[str, Any], values: Matrix, first: int, last: int) -> bytes:
    position = (first // chunk_shape_of(array)[0], *[0] * len(values.shape[1:]))
    return encode_chunk(array, position, values[first:last])
