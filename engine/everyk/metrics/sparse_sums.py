"""The exact distances of sparse rows. They have the bits of the dense ones: the same terms, added in the same order."""

import math
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array, position_in
from everyk.metrics.cosine import from_chord
from everyk.metrics.sums import rounded
from everyk.metrics.tanimoto import from_counts
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.lanes import WIDTH, broadcast, load, store, sum_lanes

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
    metric: int
    """A position in `SPARSE_METRICS`."""
    numeric: int
    """The columns from this one on hold codes of categories."""
    weight: Array
    """Multiplies the difference in each of the `weighted` columns; empty if all weights are 1."""
    weighted: Array
    """The rising numeric columns in which rows can have entries."""
    first: Array
    shift: int
    """Those of them for which `column >> shift` is b begin at `first[b]`."""

    @classmethod
    def of(cls, metric: str, numeric: int, weighted: Array, weight: Array) -> "SparseColumns":
        last = int(weighted.max(initial=0))
        shift = (last // (4 * len(weighted) + 1)).bit_length()
        first = np.searchsorted(weighted >> shift, np.arange((last >> shift) + 2)).astype(np.int32)
        return cls(SPARSE_METRICS.index(metric), numeric, weight, weighted.astype(np.int32), first, shift)


@helper
def distance(columns: SparseColumns, a: Entries, i: int, b: Entries, j: int, lanes: Array) -> float:
    """Of row i of `a` and row j of `b`. `lanes` is room for WIDTH sums."""
    own, other, summed = a.start[i + 1] - a.start[i], b.start[j + 1] - b.start[j], _summed(columns, a, i, b, j, lanes)
    if columns.metric == COSINE and not (own and other):
        return 1.0
    if columns.metric == EUCLIDEAN and summed < 1e-280:
        return rounded(_tiny(columns, a, i, b, j))
    return from_sum(columns, summed, own + other)


@inlined
def from_sum(columns: SparseColumns, summed: float, entries: int) -> float:
    """The distance of two rows with so many entries in all. It never falls as the sum of their terms rises."""
    if columns.metric == TANIMOTO:
        unequal = int(summed + 0.5)
        return from_counts((entries - unequal) // 2, (entries + unequal) // 2)
    if columns.metric == COSINE:
        return from_chord(summed, columns.numeric)
    return rounded(math.sqrt(summed) if columns.metric == EUCLIDEAN else summed)


@inlined
def term(columns: SparseColumns, column: int, step: float) -> float:
    """What a difference in a column adds to the sum."""
    if column >= columns.numeric:
        return 1.0 if step else 0.0
    step = _times_weight(columns, column, step)
    return abs(step) if columns.metric == MANHATTAN else step * step


@inlined
def disjoint_distance(metric: int, sizes: float) -> float:
    """Of two rows that share no column, and whose `sizes` add up to so much. It never falls as they rise."""
    if metric == TANIMOTO:
        return 1.0 if sizes > 0.5 else 0.0
    return rounded(math.sqrt(sizes) if metric == EUCLIDEAN else sizes / 2 if metric == COSINE else sizes)


@inlined
def disjoint_range(metric: int, least: float, greatest: float, entries: int) -> tuple[float, float]:
    """Bounds on `distance` for rows that share no column, given bounds on their summed sizes and entries.

    Nearly always the two are equal, and the rows need not be measured.
    """
    error = (entries + 8) * 2.0**-51  # Of two sums of so many terms, none negative.
    if least < 1e-270 and entries:  # Squares may have underflowed.
        return 0.0, disjoint_distance(metric, greatest * (1 + error) + 1e-270)
    return disjoint_distance(metric, least * (1 - error)), disjoint_distance(metric, greatest * (1 + error))


def sizes(columns: SparseColumns, rows: Entries) -> Array:
    """What each row adds to the sum of differences from a row that shares no column with it.

    Under cosine a row of zeros counts as any other. Under Tanimoto's distance all other rows count alike.
    """
    size = summed_by_row(columns, rows, steps(columns, rows))
    return np.where(size == 0, columns.metric == COSINE, 1.0 if columns.metric == TANIMOTO else size)


def steps(columns: SparseColumns, rows: Entries) -> Array:
    """Each entry's difference from 0, as the metric counts it."""
    step = rows.value
    if len(columns.weight):
        with np.errstate(over="ignore"):
            step = step * columns.weight[position_in(columns.weighted, rows.column)]
    return np.where(rows.column < columns.numeric, step, 1.0)


def summed_by_row(columns: SparseColumns, rows: Entries, step: Array) -> Array:
    """The sums of the steps' squares, or under manhattan of their magnitudes."""
    summed, filled = np.zeros(len(rows.start) - 1), np.diff(rows.start) > 0
    with np.errstate(over="ignore"):
        summed[filled] = np.add.reduceat(
            np.abs(step) if columns.metric == MANHATTAN else step**2, rows.start[:-1][filled]
        )
    return summed


@inlined
def _times_weight(columns: SparseColumns, column: int, step: float) -> float:
    if not len(columns.weight):
        return step
    low, high = columns.first[column >> columns.shift], columns.first[(column >> columns.shift) + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if columns.weighted[middle] < column else (low, middle)
    return step * columns.weight[low]  # type: ignore[no-any-return]


@kernel
def inverse_lengths(rows: Entries) -> Array:
    factor = np.empty(len(rows.start) - 1)
    for i in range(len(factor)):
        own, square, length = rows.value[rows.start[i] : rows.start[i + 1]], 0.0, 0.0
        for value in own:
            square += value * value
        factor[i] = 1.0 / np.sqrt(square)
        if not 1e-280 < square < np.inf:  # The squares left float64's range; `hypot` takes none.
            for value in own:
                length = np.hypot(length, value)
            factor[i] = 1.0 / length
    return factor


@inlined
def _summed(columns: SparseColumns, a: Entries, i: int, b: Entries, j: int, lanes: Array) -> float:
    """As `summed_differences`: whole vectors of columns lane by lane, then the other numeric ones, then categories."""
    ends, p = (np.uint64(a.start[i + 1]), np.uint64(b.start[j + 1])), columns.numeric
    store(lanes, 0, broadcast(0.0))
    column, step, x, y = _next_difference(a, np.uint64(a.start[i]), b, np.uint64(b.start[j]), ends)
    while column < p - p % WIDTH:
        lanes[np.uint64(column) % np.uint64(WIDTH)] += term(columns, column, step)
        column, step, x, y = _next_difference(a, x, b, y, ends)
    summed, unequal = sum_lanes(load(lanes, 0)), 0
    while column < _END:
        if column < p:
            summed += term(columns, column, step)
        else:
            unequal += step != 0
        column, step, x, y = _next_difference(a, x, b, y, ends)
    return summed + unequal  # type: ignore[no-any-return]


@inlined
def _next_difference(
    a: Entries, x: np.uint64, b: Entries, y: np.uint64, ends: tuple[np.uint64, np.uint64]
) -> tuple[int, float, np.uint64, np.uint64]:
    """The next column in which either row has an entry, their difference there, and the entries that follow."""
    first, own = (np.int64(a.column[x]), a.value[x]) if x < ends[0] else (_END, 0.0)
    second, other = (np.int64(b.column[y]), b.value[y]) if y < ends[1] else (_END, 0.0)
    step = own * (first <= second) - other * (second <= first)  # Products, as branches would be guessed wrong.
    return min(first, second), step, x + np.uint64(first <= second), y + np.uint64(second <= first)  # type: ignore[return-value]


@helper
def _tiny(columns: SparseColumns, a: Entries, i: int, b: Entries, j: int) -> float:
    """The Euclidean distance where squares may have underflowed. A power of two lifts them exactly."""
    ends, summed = (np.uint64(a.start[i + 1]), np.uint64(b.start[j + 1])), 0.0
    column, step, x, y = _next_difference(a, np.uint64(a.start[i]), b, np.uint64(b.start[j]), ends)
    while column < columns.numeric:
        step = _times_weight(columns, column, step) * 2.0**600
        summed += step * step
        column, step, x, y = _next_difference(a, x, b, y, ends)
    return math.sqrt(summed) * 2.0**-600
