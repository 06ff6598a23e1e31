"""The exact distances of sparse rows. They have the bits of the dense ones.

`merged_distance` gets those bits by adding the same terms in the same order. `measure_pairs` and `disjoint_range` are
faster: they add the terms in another order, which gives a narrow range for the sum. Nearly always both ends of that
range round to one distance, which is then exact.
"""

import math
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array, position_in
from everyk.metrics.distances import Pairs, cosine_from_sum, rounded, tanimoto_from_counts
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.lanes import WIDTH, broadcast, load, prefetch, store, sum_lanes

SPARSE_METRICS = ("euclidean", "manhattan", "cosine", "tanimoto")
"""The metrics that take sparse rows. Kernels number them in this order."""
EUCLIDEAN, MANHATTAN, COSINE, TANIMOTO = range(4)
_END = 2**31
"""Stands for the column after a row's last."""


class Entries(NamedTuple):
    """The arrays of `SparseRows`, read-only. The values are float64: of unit rows, or ones, if the metric says so."""

    start: Array
    column: Array
    value: Array


class SparseColumns(NamedTuple):
    """What a kernel knows of the metric and the columns. It takes no room for columns without entries."""

    metric: int
    """A position in `SPARSE_METRICS`."""
    numeric: int
    """The columns from this one on hold codes of categories."""
    weight: Array
    """Multiplies the difference in each of the `weighted` columns; empty if all weights are 1."""
    weighted: Array
    """The rising numeric columns in which rows can have entries."""
    bucket_start: Array
    """Shortens the search in `weighted`: the columns for which `column >> shift` is b begin at `bucket_start[b]`."""
    shift: int

    @classmethod
    def build(cls, metric: str, numeric: int, weighted: Array, weight: Array) -> "SparseColumns":
        last = int(weighted.max(initial=0))
        shift = (last // (4 * len(weighted) + 1)).bit_length()
        bucket_start = np.searchsorted(weighted >> shift, np.arange((last >> shift) + 2)).astype(np.int32)
        return cls(SPARSE_METRICS.index(metric), numeric, weight, weighted.astype(np.int32), bucket_start, shift)


@kernel
def sparse_inverse_lengths(rows: Entries) -> Array:
    """Return 1 / each row's Euclidean length."""
    factor = np.empty(len(rows.start) - 1)
    for i in range(len(factor)):
        values, square, length = rows.value[rows.start[i] : rows.start[i + 1]], 0.0, 0.0
        for value in values:
            square += value * value
        factor[i] = 1.0 / np.sqrt(square)
        if not 1e-280 < square < np.inf:  # The squares left float64's range; `hypot` takes none.
            for value in values:
                length = np.hypot(length, value)
            factor[i] = 1.0 / length
    return factor


# Many pairs, through a hash table.


class _HashTable(NamedTuple):
    """One query's entries, by column, with open addressing."""

    key: Array
    """Each slot's column plus 1. Where a slot is free, this and `value` are 0."""
    value: Array
    filled: Array
    """The slots that the query's entries have."""


def measure_pairs(columns: SparseColumns, a: Entries, b: Entries, pairs: Pairs) -> Array:
    """Return the distance of each pair of a query in `a` and a row in `b`.

    A query's entries go into a hash table, in which each of its rows looks up its own.
    """
    longest, out = int(np.diff(a.start).max(initial=0)), np.empty(len(pairs.row))
    slots = 1 << (8 * longest + 1024).bit_length()
    table = _HashTable(np.zeros(slots, np.uint32), np.zeros(slots), np.empty(longest, np.uint32))
    _measure_pairs(columns, a, b, pairs, table, np.empty(WIDTH), out)
    return out


@kernel
def _measure_pairs(
    columns: SparseColumns, a: Entries, b: Entries, pairs: Pairs, table: _HashTable, lanes: Array, out: Array
) -> None:
    last = len(pairs.row) - 1
    for i in range(len(pairs.start) - 1):
        if pairs.start[i] == pairs.start[i + 1]:
            continue
        n_a, size = a.start[i + 1] - a.start[i], 0.0
        for at in range(n_a):
            column, value = a.column[a.start[i] + at], a.value[a.start[i] + at]
            table.filled[at] = slot = _find_slot(table, column)
            table.key[slot], table.value[slot] = column + 1, value
            size += _term(columns, column, value)
        for at in range(pairs.start[i], pairs.start[i + 1]):
            prefetch(b.start, pairs.row[min(at + 12, last)])
            later = b.start[pairs.row[min(at + 6, last)]]
            prefetch(b.column, later)
            prefetch(b.value, later)
            prefetch(b.value, later + 8)
            j = int(np.int64(pairs.row[at]))
            n_b, (added, shared) = b.start[j + 1] - b.start[j], _sum_by_lookup(columns, table, b, j)
            # `size - shared` is what the query's other columns add.
            summed, error = added + (size - shared), (n_a + n_b + 8) * 2.0**-51 * (added + 2 * size)
            out[at] = low = _from_sum(columns, max(summed - error, 0.0), n_a + n_b)
            if not (n_a and n_b and summed - error > 1e-270 and low == _from_sum(columns, summed + error, n_a + n_b)):
                out[at] = merged_distance(columns, a, i, b, j, lanes)
        for at in range(n_a):
            table.key[table.filled[at]], table.value[table.filled[at]] = 0, 0


@inlined
def _sum_by_lookup(columns: SparseColumns, table: _HashTable, b: Entries, j: int) -> tuple[float, float]:
    """Return two sums over the columns of row j: of the pair's terms, and of the query's terms against zeros."""
    added = shared = 0.0
    for at in range(np.uint64(b.start[j]), np.uint64(b.start[j + 1])):
        column = b.column[at]
        value = table.value[_find_slot(table, column)]
        added, shared = added + _term(columns, column, value - b.value[at]), shared + _term(columns, column, value)
    return added, shared


@inlined
def _find_slot(table: _HashTable, column: int) -> np.uint64:
    """Return the slot that holds a column, or else a free one."""
    key, mask = np.uint64(np.uint32(column + 1)), np.uint64(len(table.key) - 1)
    slot = key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
    while (table.key[slot] ^ key) * table.key[slot]:  # One test for both, as two branches would be mispredicted.
        slot = slot + np.uint64(1) & mask
    return slot


# One pair, by merging its entries.


@helper
def merged_distance(columns: SparseColumns, a: Entries, i: int, b: Entries, j: int, lanes: Array) -> float:
    """Return the distance of row i of `a` and row j of `b`. `lanes` is room for WIDTH sums."""
    n_a, n_b, summed = a.start[i + 1] - a.start[i], b.start[j + 1] - b.start[j], _merged_sum(columns, a, i, b, j, lanes)
    if columns.metric == COSINE and not (n_a and n_b):
        return 1.0
    if columns.metric == EUCLIDEAN and summed < 1e-280:
        return rounded(_tiny_euclidean(columns, a, i, b, j))
    return _from_sum(columns, summed, n_a + n_b)


@inlined
def _merged_sum(columns: SparseColumns, a: Entries, i: int, b: Entries, j: int, lanes: Array) -> float:
    """Add in the dense order: whole vectors of columns lane by lane, then the other numeric ones, then categories."""
    ends, p = (np.uint64(a.start[i + 1]), np.uint64(b.start[j + 1])), columns.numeric
    store(lanes, 0, broadcast(0.0))
    column, step, x, y = _next_difference(a, np.uint64(a.start[i]), b, np.uint64(b.start[j]), ends)
    while column < p - p % WIDTH:
        lanes[np.uint64(column) % np.uint64(WIDTH)] += _term(columns, column, step)
        column, step, x, y = _next_difference(a, x, b, y, ends)
    summed, unequal = sum_lanes(load(lanes, 0)), 0
    while column < _END:
        if column < p:
            summed += _term(columns, column, step)
        else:
            unequal += step != 0
        column, step, x, y = _next_difference(a, x, b, y, ends)
    return summed + unequal  # type: ignore[no-any-return]


@inlined
def _next_difference(
    a: Entries, x: np.uint64, b: Entries, y: np.uint64, ends: tuple[np.uint64, np.uint64]
) -> tuple[int, float, np.uint64, np.uint64]:
    """From the entries x and y on, return the next column that either row has, the difference there, and new x, y."""
    a_column, a_value = (np.int64(a.column[x]), a.value[x]) if x < ends[0] else (_END, 0.0)
    b_column, b_value = (np.int64(b.column[y]), b.value[y]) if y < ends[1] else (_END, 0.0)
    step = a_value * (a_column <= b_column) - b_value * (b_column <= a_column)  # Branches would be mispredicted.
    return min(a_column, b_column), step, x + np.uint64(a_column <= b_column), y + np.uint64(b_column <= a_column)  # type: ignore[return-value]


@helper
def _tiny_euclidean(columns: SparseColumns, a: Entries, i: int, b: Entries, j: int) -> float:
    """Return the Euclidean distance where squares may have underflowed. A power of two lifts them exactly."""
    ends, summed = (np.uint64(a.start[i + 1]), np.uint64(b.start[j + 1])), 0.0
    column, step, x, y = _next_difference(a, np.uint64(a.start[i]), b, np.uint64(b.start[j]), ends)
    while column < columns.numeric:
        step = _times_weight(columns, column, step) * 2.0**600
        summed += step * step
        column, step, x, y = _next_difference(a, x, b, y, ends)
    return math.sqrt(summed) * 2.0**-600


@inlined
def _from_sum(columns: SparseColumns, summed: float, entries: int) -> float:
    """Return the distance of two rows with so many entries in all. It never falls as the sum of their terms rises."""
    if columns.metric == TANIMOTO:
        unequal = int(summed + 0.5)
        return tanimoto_from_counts((entries - unequal) // 2, (entries + unequal) // 2)
    if columns.metric == COSINE:
        return cosine_from_sum(summed, columns.numeric)
    return rounded(math.sqrt(summed) if columns.metric == EUCLIDEAN else summed)


@inlined
def _term(columns: SparseColumns, column: int, step: float) -> float:
    """Return what a difference in a column adds to the sum."""
    if column >= columns.numeric:
        return 1.0 if step else 0.0
    step = _times_weight(columns, column, step)
    return abs(step) if columns.metric == MANHATTAN else step * step


@inlined
def _times_weight(columns: SparseColumns, column: int, step: float) -> float:
    if not len(columns.weight):
        return step
    low, high = columns.bucket_start[column >> columns.shift], columns.bucket_start[(column >> columns.shift) + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if columns.weighted[middle] < column else (low, middle)
    return step * columns.weight[low]  # type: ignore[no-any-return]


# Disjoint rows, which share no column.


def row_sizes(columns: SparseColumns, rows: Entries) -> Array:
    """Return each row's size: what it adds to the sum of differences from a disjoint row.

    Under cosine a row of zeros counts as any other. Under Tanimoto's distance all other rows count alike.
    """
    size = sum_terms_by_row(columns, rows, weighted_entries(columns, rows))
    return np.where(size == 0, columns.metric == COSINE, 1.0 if columns.metric == TANIMOTO else size)


def weighted_entries(columns: SparseColumns, rows: Entries) -> Array:
    """Return each entry's difference from 0, as the metric counts it."""
    step = rows.value
    if len(columns.weight):
        with np.errstate(over="ignore"):
            step = step * columns.weight[position_in(columns.weighted, rows.column)]
    return np.where(rows.column < columns.numeric, step, 1.0)


def sum_terms_by_row(columns: SparseColumns, rows: Entries, step: Array) -> Array:
    """Return each row's sum of the squares of `step`, which has a value for each entry; under manhattan, of |step|."""
    summed, filled = np.zeros(len(rows.start) - 1), np.diff(rows.start) > 0
    with np.errstate(over="ignore"):
        terms = np.abs(step) if columns.metric == MANHATTAN else step**2
        summed[filled] = np.add.reduceat(terms, rows.start[:-1][filled])
    return summed


@inlined
def disjoint_range(metric: int, least: float, greatest: float, entries: int) -> tuple[float, float]:
    """Return bounds on the distance of disjoint rows, given bounds on their summed sizes and on their entries.

    Nearly always the two are equal, and the rows need not be measured.
    """
    error = (entries + 8) * 2.0**-51  # The relative error between two sums of so many terms, none negative.
    if least < 1e-270 and entries:  # Squares may have underflowed.
        return 0.0, _disjoint_distance(metric, greatest * (1 + error) + 1e-270)
    return _disjoint_distance(metric, least * (1 - error)), _disjoint_distance(metric, greatest * (1 + error))


@inlined
def _disjoint_distance(metric: int, sizes: float) -> float:
    """Return the distance of disjoint rows whose sizes add up to `sizes`. It never falls as they rise."""
    if metric == TANIMOTO:
        return 1.0 if sizes > 0.5 else 0.0
    return rounded(math.sqrt(sizes) if metric == EUCLIDEAN else sizes / 2 if metric == COSINE else sizes)
