"""Finding the damage in a finished store."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numcodecs import Zstd

from everyk.errors import EverykError
from everyk.schema import refuse_newer
from everyk.store.arrays import CHECKSUM_BYTES, chunk_keys, form, parsed_group, sound
from everyk.store.contents import GROUP, REMEDY, WORK, result_attrs
from everyk.store.identity import fingerprint
from everyk.store.place import Place, each

CHECKSUMS = "checksums.json"
"""Lies in the folder of a store's first variable, where Zarr does not look. At the root, Zarr would warn of it."""
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def write_checksums(place: Place, group: dict[str, Any]) -> None:
    """Record which chunk belongs where, and the attributes, given what the root's `zarr.json` is about to hold."""
    arrays = group["consolidated_metadata"]["metadata"]
    keys = list(chunk_keys(arrays))
    ends = each(lambda key: (place / key).read(last=CHECKSUM_BYTES).hex(), keys)
    listed = {"attributes": _hash(group["attributes"]), "chunks": dict(zip(keys, ends, strict=True))}
    (place / min(arrays) / CHECKSUMS).write(json.dumps(listed | {"sha256": _hash(listed)}).encode())


def require_attrs(place: Place, attrs: dict[str, Any]) -> dict[str, Any]:
    """`attrs`, unless they are of a newer format or too damaged to say which run made them."""
    if isinstance(attrs.get("format_version"), int):
        refuse_newer(attrs)
    if not _readable(attrs):
        raise EverykError(f"In {place}, {GROUP} is damaged. {REMEDY}")
    return attrs


def chunk_fault(chunk: bytes | None, listed: str | None) -> str | None:
    """What is wrong with a chunk, whose checksum is `listed` unless its store is older than such lists."""
    if chunk is None:
        return "missing"
    if not sound(chunk):
        return "damaged"
    return "not the chunk that was written there" if listed and chunk[-CHECKSUM_BYTES:].hex() != listed else None


@dataclass(frozen=True)
class Inspection:
    """One look at a finished store."""

    place: Place

    @cached_property
    def files(self) -> dict[str, int]:
        return {name: size for name, size in self.place.files().items() if not name.startswith(f"{WORK}/")}

    @cached_property
    def group(self) -> dict[str, Any]:
        return (self.place / GROUP).read_json()

    @cached_property
    def attrs(self) -> dict[str, Any]:
        return result_attrs(self.place)

    @cached_property
    def arrays(self) -> dict[str, Any] | None:
        """The metadata of the arrays that have checksums, as all that everyk wrote do; None if the root is damaged."""
        group = self.group
        try:
            arrays = group["consolidated_metadata"]["metadata"]
            if not arrays or any("pickle" in json.dumps(array.get("codecs")) for array in arrays.values()):
                return None
            parsed_group(group)
            guarded = {name: a for name, a in arrays.items() if a.get("codecs", [{}])[-1].get("name") == "crc32c"}
            # Past this, a damaged shape could name chunks without end.
            counts = (math.prod(map(_count, a["shape"], _chunk_shape(a))) for a in guarded.values())
            return guarded if group["zarr_format"] == 3 and sum(counts) < len(self.files) + 10**6 else None
        except (*_MALFORMED, AssertionError):
            return None

    @cached_property
    def checksums(self) -> dict[str, Any] | None:
        """Empty for a store of everyk 1.0.0, or a copy that xarray wrote; None if the list is damaged."""
        if not self._checksums_key:
            return {}
        listed = (self.place / self._checksums_key).read_json()
        return listed if listed.pop("sha256", None) == _hash(listed) else None

    @property
    def listed(self) -> dict[str, str]:
        """Each chunk's checksum, as far as they are known."""
        return dict((self.checksums or {}).get("chunks", {}))

    @cached_property
    def _checksums_key(self) -> str | None:
        return next((name for name in self.files if name.partition("/")[2] == CHECKSUMS), None)

    def faults(self, read: bool) -> Iterator[str]:
        """What would spoil the variables. Without `read`, chunks are only looked for."""
        if isinstance(self.attrs.get("format_version"), int):
            refuse_newer(self.attrs)
        if (arrays := self.arrays) is None or not _readable(self.attrs):
            yield f"{GROUP} is {'damaged' if GROUP in self.files else 'missing'}"
            return
        for name, own in zip(arrays, each(lambda name: (self.place / name / GROUP).read_json(), arrays), strict=True):
            if not own:
                yield f"{name}/{GROUP} is {'damaged' if f'{name}/{GROUP}' in self.files else 'missing'}"
            elif form(own) != form(arrays[name]):
                yield f"{name}/{GROUP} and {GROUP} disagree"
        keys, listed = list(chunk_keys(arrays)), self.listed
        yield from (f"{GROUP} has lost {name}" for name in sorted({key.split("/")[0] for key in listed.keys() - keys}))
        yield from (f"{key} is missing" for key in keys if key not in self.files)
        if read:
            present = [key for key in keys if key in self.files]
            found = each(lambda key: chunk_fault((self.place / key).read(), listed.get(key)), present)
            yield from (f"{key} is {fault}" for key, fault in zip(present, found, strict=True) if fault)

    def changes(self) -> Iterator[str]:
        """What is not as it was written, though the variables can be read."""
        if self.checksums is None:
            yield f"{self._checksums_key} is damaged"
        elif self.checksums and self.checksums["attributes"] != _hash(self.attrs):
            yield f"the attributes in {GROUP} have changed since they were written"

    def further_faults(self) -> Iterator[str]:
        """What only a thorough check looks for, in a store that has no other fault."""
        arrays = self.arrays or {}
        for name, array in arrays.items():
            if (self.place / name / GROUP).read_json() != array:
                yield f"{name}/{GROUP} and {GROUP} disagree"
        if self.checksums == {}:
            for name, array in arrays.items():
                yield from self._misfits(name, array)

    def _misfits(self, name: str, array: dict[str, Any]) -> Iterator[str]:
        """Without a list of checksums, only its size can show that a chunk is another variable's."""
        if [codec["name"] for codec in array["codecs"]] != ["bytes", "zstd", "crc32c"]:
            return
        width = dict(parsed_group(self.group).arrays())[name].dtype.itemsize
        for key in chunk_keys({name: array}):
            content = Zstd().decode((self.place / key).read()[:-CHECKSUM_BYTES])
            if len(content) != width * math.prod(_chunk_shape(array)):
                yield f"{key} is not the chunk that was written there"


def _readable(attrs: Mapping[str, Any]) -> bool:
    try:
        fingerprint(attrs)
        for name in attrs.keys() & {"source", "notes", "published", "versions"}:
            json.loads(attrs[name])
    except _MALFORMED:
        return False
    return isinstance(attrs.get("format_version"), int)


def _chunk_shape(array: Mapping[str, Any]) -> list[int]:
    return list(array["chunk_grid"]["configuration"]["chunk_shape"])


def _count(n: int, length: int) -> int:
    return -(-n // length)


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
