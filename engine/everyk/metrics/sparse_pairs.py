"""The exact distances of many pairs of sparse rows, mostly without merging their entries.

A query's entries go into a hash table, in which each of its rows looks up its own. That adds the terms in another
order, so it gives only a narrow range for the sum. Nearly always both ends round to one distance, which is then exact.
"""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import Pairs
from everyk.metrics.sparse_sums import Entries, SparseColumns, distance, from_sum, term
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import WIDTH, prefetch


class _Table(NamedTuple):
    key: Array
    """Each place's column plus 1. Where a place is free, this and `value` are 0."""
    value: Array
    filled: Array
    """The places that the query's entries have."""


def measure(columns: SparseColumns, a: Entries, b: Entries, pairs: Pairs) -> Array:
    """The distance of each pair of a query in `a` and a row in `b`."""
    longest, out = int(np.diff(a.start).max(initial=0)), np.empty(len(pairs.row))
    places = 1 << (8 * longest + 1024).bit_length()
    table = _Table(np.zeros(places, np.uint32), np.zeros(places), np.empty(longest, np.uint32))
    _measure(columns, a, b, pairs, table, np.empty(WIDTH), out)
    return out


@kernel
def _measure(
    columns: SparseColumns, a: Entries, b: Entries, pairs: Pairs, table: _Table, lanes: Array, out: Array
) -> None:
    last = len(pairs.row) - 1
    for i in range(len(pairs.start) - 1):
        if pairs.start[i] == pairs.start[i + 1]:
            continue
        own, size = a.start[i + 1] - a.start[i], 0.0
        for at in range(own):
            column, value = a.column[a.start[i] + at], a.value[a.start[i] + at]
            table.filled[at] = place = _place(table, column)
            table.key[place], table.value[place] = column + 1, value
            size += term(columns, column, value)
        for at in range(pairs.start[i], pairs.start[i + 1]):
            prefetch(b.start, pairs.row[min(at + 12, last)])
            later = b.start[pairs.row[min(at + 6, last)]]
            prefetch(b.column, later)
            prefetch(b.value, later)
            prefetch(b.value, later + 8)
            j = int(np.int64(pairs.row[at]))
            other, (added, shared) = b.start[j + 1] - b.start[j], _looked_up(columns, table, b, j)
            summed, error = added + (size - shared), (own + other + 8) * 2.0**-51 * (added + 2 * size)
            out[at] = low = from_sum(columns, max(summed - error, 0.0), own + other)
            if not (
                own and other and summed - error > 1e-270 and low == from_sum(columns, summed + error, own + other)
            ):
                out[at] = distance(columns, a, i, b, j, lanes)
        for at in range(own):
            table.key[table.filled[at]], table.value[table.filled[at]] = 0, 0


@inlined
def _looked_up(columns: SparseColumns, table: _Table, b: Entries, j: int) -> tuple[float, float]:
    """In the columns of row j: the sum of the pair's terms, and of those that the query has against zeros."""
    added = shared = 0.0
    for at in range(np.uint64(b.start[j]), np.uint64(b.start[j + 1])):
        column = b.column[at]
        own = table.value[_place(table, column)]
        added, shared = added + term(columns, column, own - b.value[at]), shared + term(columns, column, own)
    return added, shared


@inlined
def _place(table: _Table, column: int) -> np.uint64:
    """The one that holds the column, or else a free one."""
    key, mask = np.uint64(np.uint32(column + 1)), np.uint64(len(table.key) - 1)
    place = key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
    while (table.key[place] ^ key) * table.key[place]:  # One test, as which of the two holds would be guessed wrong.
        place = place + np.uint64(1) & mask
    return place
