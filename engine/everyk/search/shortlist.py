"""For each query, the rows whose estimated distance is below a limit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import quickselect

PADDING = 512
"""Limits past the last query's, which admit nothing. Tiles may read them."""


class Shortlist(NamedTuple):
    """Every row whose estimate is below `limit[i]` is among `keys[i, :filled[i]]`. A full list lowers its limit."""

    keys: Array
    """(m, capacity) the estimate's float32 bits above the row's number, so that keys sort by estimate."""
    filled: Array
    limit: Array

    @classmethod
    def empty(cls, limit: Array, capacity: int) -> "Shortlist":
        limits = np.full(len(limit) + PADDING, -np.inf, np.float32)
        limits[: len(limit)] = limit
        return cls(np.empty((len(limit), capacity), np.int64), np.zeros(len(limit), np.int32), limits)

    def take(self, queries: Array | slice) -> "Shortlist":
        return Shortlist(self.keys[queries], self.filled[queries], self.limit[queries])

    def packed(self) -> dict[str, Array]:
        """Without the unused places, to travel or to be saved."""
        return {"keys": _used(self), "filled": self.filled, "limit": self.limit[: len(self.filled)]}

    @classmethod
    def joined(cls, parts: Sequence[dict[str, Array]], capacity: int) -> "Shortlist":
        """One list for each query, from its packed lists of different reference rows."""
        whole = cls.empty(np.min([part["limit"] for part in parts], axis=0), capacity)
        for part in parts:
            _add(whole, part["keys"].copy(), part["filled"].copy())
        return whole


@inlined
def estimate_of(key: int) -> float:
    return np.int32(key >> 32).view(np.float32)  # type: ignore[return-value]


@inlined
def row_of(key: int) -> int:
    return key & 0xFFFFFFFF


@inlined
def offer(lists: Shortlist, i: int, estimate: float, row: int) -> None:
    """Put a row on query i's list, if it is below the limit."""
    value = np.float32(estimate) if estimate > 0 else np.float32(0)
    if value < lists.limit[i]:
        lists.keys[i, lists.filled[i]] = np.int64(np.float32(value).view(np.int32)) << 32 | row
        lists.filled[i] += 1
        if lists.filled[i] == lists.keys.shape[1]:
            trim(lists, i, lists.keys.shape[1] // 2)


@helper
def trim(lists: Shortlist, i: int, keep: int) -> None:
    """Keep the best of query i's rows, and lower its limit to the first that goes."""
    if lists.filled[i] > keep:
        quickselect(lists.keys[i], int(lists.filled[i]), keep)
        lists.limit[i] = min(lists.limit[i], estimate_of(lists.keys[i, keep]))
        lists.filled[i] = keep


@kernel
def trim_all(lists: Shortlist, keep: int) -> None:
    for i in range(len(lists.filled)):
        trim(lists, i, keep)


@kernel
def _used(lists: Shortlist) -> Array:
    keys = np.empty(lists.filled.sum(), np.int64)
    at = 0
    for i in range(len(lists.filled)):
        for j in range(lists.filled[i]):
            keys[at + j] = lists.keys[i, j]
        at += lists.filled[i]
    return keys


@kernel
def _add(lists: Shortlist, keys: Array, filled: Array) -> None:
    at = 0
    for i in range(len(filled)):
        for j in range(at, at + filled[i]):
            offer(lists, i, estimate_of(keys[j]), row_of(keys[j]))
        at += filled[i]
