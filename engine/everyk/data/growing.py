"""Appending to arrays in time that follows what is appended, while the shorter arrays stay as they are.

An array that can grow is a view of the start of a longer one. Memory that is never written costs nothing.
"""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows

_lock = threading.Lock()


class _Room(np.ndarray[Any, Any]):
    """The longer array. It owns its memory, so that NumPy keeps it in the chain of each view's `base`."""

    used: int
    """The rows that some array shows. Only an array of just those may grow into the rest."""


def with_room(shape: tuple[int, ...], dtype: Any) -> Array:
    """Do as `np.empty`, but leave room for half as many rows again."""
    room = _Room((shape[0] + shape[0] // 2 + 16, *shape[1:]), dtype)
    room.used = shape[0]
    return np.asarray(room)[: shape[0]]


def appended(old: Array, new: Array) -> Array:
    """Return two arrays joined, in a type that holds both. The first is copied only if it has no room to grow."""
    room: Any = old
    while isinstance(room, np.ndarray) and not isinstance(room, _Room):
        room = room.base
    dtype, length = np.result_type(old, new), len(old) + len(new)
    with _lock:
        is_whole = isinstance(room, _Room) and old.__array_interface__ == room[: room.used].__array_interface__
        if grows := is_whole and dtype == old.dtype and length <= len(room):
            room.used = length
    joined = np.asarray(room)[:length] if grows else with_room((length, *old.shape[1:]), dtype)
    if not grows:
        joined[: len(old)] = old
    joined[len(old) :] = new
    return joined


def appended_rows(old: Matrix, new: Any) -> Matrix:
    """Join two matrices of one form. `new` is in memory, and `old` stays out of it if it is not."""
    if isinstance(old, SparseRows):
        start = appended(old.start, old.entries + new.start[1:])
        return SparseRows(start, appended(old.column, new.column), appended(old.value, new.value), old.width)
    if isinstance(old, _Extended):
        return _Extended(old.head, appended(old.tail, new))
    return appended(old, new) if isinstance(old, np.ndarray) else _Extended(old, new.copy())


@dataclass(frozen=True)
class _Extended:
    """A matrix that is not in memory, with further rows that are."""

    head: Matrix
    tail: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.head.shape[0] + len(self.tail), self.tail.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.promote_types(self.head.dtype, self.tail.dtype)

    def __getitem__(self, rows: slice, /) -> Array:
        (start, stop, _), n = rows.indices(self.shape[0]), self.head.shape[0]
        return np.concatenate([self.head[start:stop], self.tail[max(start - n, 0) : max(stop - n, 0)]])


def appended_codes(distinct: Array, codes: Array, new: Array) -> tuple[Array, Array]:
    """Append values to a column that is held as int32 `codes` of its rising `distinct` values. Return both again."""
    unseen = np.unique(new[distinct.take(distinct.searchsorted(new), mode="clip") != new])
    if len(unseen):
        places = distinct.searchsorted(unseen)
        moved_by = np.arange(len(places) + 1, dtype=np.int32).repeat(np.diff(places, prepend=0, append=len(distinct)))
        distinct, codes = np.insert(distinct, places, unseen), codes + moved_by[codes]
    return distinct, appended(codes, distinct.searchsorted(new).astype(np.int32))
