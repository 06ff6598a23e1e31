"""The file of a saved step: named arrays that are used where they lie, since tasks may load a step many times.

It holds a checksum of the rest, the length of a JSON index, that index, and the arrays, each on a cache line. Only the
build that wrote a step reads it, so this format may change.
"""

import json

import numpy as np
from xxhash import xxh3_64_intdigest

from everyk.arrays import CACHE_LINE, Array
from everyk.store.paths import StorePath

SUFFIX = ".arrays"
_HEAD = np.dtype([("checksum", "<u8"), ("index_bytes", "<u8")])


def write_step(file: StorePath, arrays: dict[str, Array]) -> None:
    index, size = {}, 0
    for name, array in arrays.items():
        assert not array.dtype.hasobject, name
        index[name] = array.shape, array.dtype.str, size, "F" if np.isfortran(array) else "C"
        size += _padded(array.nbytes)
    text = json.dumps(index).encode()
    content = np.zeros(_padded(_HEAD.itemsize + len(text)) + size, np.uint8)
    head = content[: _HEAD.itemsize].view(_HEAD)
    head["index_bytes"], content[_HEAD.itemsize :][: len(text)] = len(text), np.frombuffer(text, np.uint8)
    for name, place in _arrays_in(content).items():
        place[...] = arrays[name]
    head["checksum"] = xxh3_64_intdigest(content[8:].data)
    file.write(content.data)


def read_step(file: StorePath) -> dict[str, Array] | None:
    """Return the arrays of a saved step, or None if its file is missing, is cut short or fails its checksum."""
    try:
        content = file.read_array()
    except FileNotFoundError:
        return None
    is_intact = content[:8].tobytes() == xxh3_64_intdigest(content[8:].data).to_bytes(8, "little")
    return _arrays_in(content) if is_intact else None


def _arrays_in(content: Array) -> dict[str, Array]:
    stop = _HEAD.itemsize + int(content[: _HEAD.itemsize].view(_HEAD)["index_bytes"][0])
    index = json.loads(content[_HEAD.itemsize : stop].tobytes())
    return {
        name: np.ndarray(shape, dtype, content.data, _padded(stop) + offset, order=order)
        for name, (shape, dtype, offset, order) in index.items()
    }


def _padded(size: int) -> int:
    return size + -size % CACHE_LINE
