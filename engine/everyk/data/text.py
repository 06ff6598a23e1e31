"""Arrays of names. NumPy pads each to the longest, so where that would waste memory they are Python strings instead."""

from collections.abc import Iterator, Sequence

import numpy as np

from everyk.arrays import Array

PIECE = 1 << 20
"""Bytes of padded text that are never worth saving, and that are hashed at a time."""
WIDEST = 256
"""Longer names are not padded even if all are as long, since NumPy takes four bytes for each character."""


def text_array(names: Sequence[str], codes: Array | None = None) -> Array:
    """`names`, or `names[codes]`: as fixed-width text, or as objects if padding would be wasteful.

    Both forms hold the same values. The objects' dtype records the width, which thus outlasts a selection of rows.
    """
    chosen = slice(None) if codes is None else codes
    lengths = np.fromiter(map(len, names), np.int64, len(names))
    width = int(lengths.max(initial=1))
    if not (is_wasteful(width, lengths[chosen]) and all(map(_has_utf8, names))):
        return np.array(names, str)[chosen]
    # Fixed-width text cannot end in a null character.
    return np.array([name.rstrip("\0") for name in names], np.dtype(object, metadata={"width": width}))[chosen]


def is_wasteful(width: int, lengths: Array) -> bool:
    """Whether texts of these `lengths`, padded to `width`, take much more memory than they need."""
    return 4 * width * len(lengths) > PIECE and width > min(WIDEST, 64 + 2 * float(lengths.mean()))


def fixed_width_bytes(vector: Array) -> Iterator[bytes]:
    """The bytes of a vector, in pieces. Text of variable length gives those that it would have at a fixed width."""
    dtype = vector.dtype
    if dtype.kind == "O":
        width = dtype.metadata["width"] if dtype.metadata else max(map(len, vector), default=1)
        dtype = np.dtype(f"U{width}")
    step = max(1, PIECE // dtype.itemsize)
    for start in range(0, len(vector), step):
        yield vector[start : start + step].astype(dtype, copy=False).tobytes()


def _has_utf8(name: str) -> bool:
    """A store keeps variable-length text as UTF-8, which has no lone surrogates. File names can hold them."""
    return name.isascii() or not any("\ud800" <= character <= "\udfff" for character in name)
