"""Every reference row in order of its exact distance, for studies that need more than the nearest few.

`measure_all` and `rank_all` serve any metric. `ProductRanking` gives the same order faster, for wide rows.
"""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Pairs, Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.neighbours import Neighbours
from everyk.search.threads import map_row_ranges
from everyk.simd.compiling import helper, inlined, kernel

TILE_BYTES = 1 << 18
"""The bytes of reference rows that stay in the processor's cache while each query is measured against them."""
TILE_PAIRS = 1 << 15
"""The most pairs that are measured in one call."""
MOVES_PER_ROW = 8
"""An insertion sort gives up after this many moves for each row."""
PRODUCT_METRICS = ("euclidean", "cosine", "correlation")
"""The metrics that rise with the squared Euclidean distance, and are rounded once."""
MIN_PRODUCT_COLUMNS = 20
"""Fewer columns are measured as quickly as they are multiplied."""
_INFINITY_BITS = int(np.float64(np.inf).view(np.int64))


class Ranking(NamedTuple):
    """The rows that each of m queries may have as neighbours, nearest first: all of them, or up to a horizon."""

    row: Array
    """(m, places) int32 positions among the reference rows; -1 where they run out."""
    distance: Array
    """(m, places) float64: the distances, or numbers that rise and tie as they do. Infinite where rows run out."""
    horizon: Array
    """(m,) every row that is nearer than this is listed. Infinite if no row is left out."""

    @classmethod
    def of(cls, neighbours: Neighbours) -> "Ranking":
        """Return the start of a ranking, from a search. Inexact neighbours may miss any row, so they cover nothing."""
        horizon = neighbours.radius if neighbours.exact else np.zeros(len(neighbours.row))
        return cls(neighbours.row, neighbours.distance, horizon)

    def covers(self, radius: Array) -> Array:
        """Return, for each query, whether every row within its `radius` is listed."""
        return np.asarray((radius < self.horizon) | (self.horizon == np.inf))


def measure_all(metric: FittedMetric, queries: Points, reference: Points, out: Array) -> None:
    """Write the distance of every pair into `out`, which is (queries, reference rows)."""
    (m, n), measure = out.shape, metric.distances_from(queries, reference)
    tile = max(8, min(TILE_BYTES // (metric.width * metric.dtype.itemsize), TILE_PAIRS // m))
    for start in range(0, n, tile):
        rows = np.arange(start, min(start + tile, n), dtype=np.int32)
        if not start or len(rows) < tile:
            pairs = Pairs(np.arange(m + 1) * len(rows), np.tile(rows, m))
        else:
            np.add(pairs.row, tile, out=pairs.row)
        out[:, start : start + tile] = measure(pairs).reshape(m, -1)


def rank_all(distance: Array, query_group: Array, group: Array) -> Ranking:
    """Rank by the (m, n) distances of all pairs, which are overwritten. Rows of a query's own group are left out."""
    row = np.empty(distance.shape, np.int32)
    digit_bits = min(14, (distance.shape[1].bit_length() + 8) // 2)
    for i in np.flatnonzero(~_radix_sort(distance, query_group, group, digit_bits, row)):
        order = distance[i].argsort(kind="stable")
        row[i], distance[i] = row[i, order], distance[i, order]
    return Ranking(row, distance, np.full(len(row), np.inf))


@kernel
def _radix_sort(distance: Array, query_group: Array, group: Array, digit_bits: int, row: Array) -> Array:
    """Sort each query's distances by two digits, and then by insertion. Return, for each, whether that was enough.

    Distances sort as their bits do. The digits span those from the least distance above 0 to the greatest. A key holds
    the two digits above the row's number.
    """
    m, n = distance.shape
    keys, moved, bits = np.empty(n, np.uint64), np.empty(n, np.uint64), np.empty(n, np.int64)
    starts, done = np.empty((2, 1 << digit_bits), np.uint32), np.empty(m, np.bool_)
    mask, low, high = np.uint64((1 << digit_bits) - 1), np.uint64(32), np.uint64(32 + digit_bits)
    for i in range(m):
        line, rows, least, greatest = distance[i].view(np.int64), row[i], _INFINITY_BITS, 0
        for j in range(n):
            bits[j] = max(line[j], 0)  # An estimate may be negative.
            least, greatest = min(least, bits[j] if bits[j] else _INFINITY_BITS), max(greatest, bits[j])
        shift, count, excluded = 0, np.uint64(0), query_group[i]
        while greatest - least >> shift >= (1 << 2 * digit_bits) - 1:
            shift += 1
        for j in range(n):
            keys[count] = max(0, (bits[j] - least >> shift) + 1) << 32 | j
            count += np.uint64(group[j] != excluded)
        starts[:] = 0
        for at in range(count):
            starts[0, keys[at] >> low & mask] += 1
            starts[1, keys[at] >> high] += 1
        _radix_pass(keys, count, low, mask, starts[0], moved)
        _radix_pass(moved, count, high, mask, starts[1], keys)
        for at in range(count):
            rows[at], line[at] = np.uint32(keys[at]), bits[np.uint32(keys[at])]
        for at in range(count, np.uint64(n)):
            rows[at], line[at] = -1, _INFINITY_BITS
        done[i] = _insertion_sort(distance[i], rows, 0, n)
    return done


@helper
def _radix_pass(keys: Array, count: np.uint64, shift: np.uint64, mask: np.uint64, starts: Array, out: Array) -> None:
    """Sort keys into `out` by one digit. `starts` comes with the count of each value of the digit."""
    total = np.uint32(0)
    for value in range(len(starts)):
        starts[value], total = total, np.uint32(total + starts[value])
    for at in range(count):
        digit = keys[at] >> shift & mask
        out[starts[digit]] = keys[at]
        starts[digit] += 1


@helper
def _insertion_sort(distance: Array, row: Array, start: int, stop: int) -> bool:
    """Sort a range that is nearly in order. Give up, and return False, if it is not."""
    moves = MOVES_PER_ROW * (stop - start)
    for j in range(start + 1, stop):
        value, at = distance[np.uint64(j)], j
        if value < distance[np.uint64(j - 1)]:
            moving_row = row[j]
            while at > start and value < distance[at - 1]:
                distance[at], row[at] = distance[at - 1], row[at - 1]
                at -= 1
            distance[at], row[at] = value, moving_row
            moves -= j - at
            if moves < 0:
                return False
    return True


class ProductRanking:
    """Ranks wide rows by a matrix product, and measures only the pairs whose order that leaves in doubt.

    Let q and r be centred and weighted rows of d columns, and D their squared distance. With u = 2^-53, the estimate
    |q|^2 + |r|^2 - 2 q.r and the sum that the metric takes are within (3 d + 16) u (|q| + |r|)^2 of each other, in any
    order of summation. As |r| <= |q| + sqrt(D), that square is at most 8 |q|^2 + 2 D. Two rows whose sums differ by a
    fraction 2^-30 keep their order when their distances are rounded. So a larger gap between sorted estimates separates
    all rows before it from all rows behind.

    Threads may share it, and `threads` help to build it.
    """

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.reference = metric, reference
        self.rows = np.empty((len(reference.group), metric.n_columns + 2))

        def fill(start: int, stop: int) -> None:
            self._augment(reference.take(slice(start, stop)), self.rows[start:stop])

        map_row_ranges(fill, len(self.rows), metric.n_columns, threads)
        self.largest_square = self.rows[:, -2].max()

    def rank(self, queries: Points) -> Ranking:
        d, augmented = self.metric.n_columns, np.empty((len(queries.group), self.rows.shape[1]))
        self._augment(queries, augmented)
        square = augmented[:, -2].copy()
        if not square.max() + self.largest_square < 1e300:
            return self._rank_by_measuring(queries)
        # The product of (-2 q, 1, |q|^2) and (r, |r|^2, 1) is the estimate.
        augmented[:, :d] *= -2
        augmented[:, -2], augmented[:, -1] = 1, square
        ranking = rank_all(augmented @ self.rows.T, queries.group, self.reference.group)

        error = 4 * (3 * d + 16) * 2.0**-53  # That of two estimates, with as much again to spare.
        # Unit rows within about d u of each other are at distance 0, and small squares underflow.
        gap = 8 * error * square + (error**2 if self.metric.definition.unit_rows else 1e-270)
        relative_gap = 2 * error + 2.0**-29
        doubtful = _doubtful_pairs(ranking, gap, relative_gap)
        exact = self.metric.distances_from(queries, self.reference)(doubtful)
        unsettled = np.flatnonzero(~_settle_order(ranking, gap, relative_gap, doubtful.start, exact))
        if len(unsettled):
            del doubtful, exact
            ranking.row[unsettled], ranking.distance[unsettled], _ = self._rank_by_measuring(queries.take(unsettled))
        return ranking

    def _augment(self, points: Points, out: Array) -> None:
        """Write each row's centred and weighted columns, then their summed squares, then 1."""
        with np.errstate(over="ignore", invalid="ignore"):
            columns = np.subtract(self.metric.numeric(points), self.metric.centre, out=out[:, :-2])
            columns *= self.metric.weight
            out[:, -2], out[:, -1] = np.einsum("ij,ij->i", columns, columns), 1

    def _rank_by_measuring(self, queries: Points) -> Ranking:
        distance = np.empty((len(queries.group), len(self.rows)))
        measure_all(self.metric, queries, self.reference, distance)
        return rank_all(distance, queries.group, self.reference.group)


def can_rank_by_products(metric: FittedMetric) -> bool:
    """Return whether a `ProductRanking` is exact for a metric, and faster than measuring every pair."""
    is_wide = metric.n_columns >= MIN_PRODUCT_COLUMNS
    return metric.name in PRODUCT_METRICS and metric.plain and not metric.keeps_empty and is_wide


def product_row_bytes(metric: FittedMetric) -> int:
    """Return the memory that a `ProductRanking` keeps for each reference row."""
    return 8 * (metric.n_columns + 2)


@inlined
def _run_end(estimate: Array, row: Array, first: int, gap: float, relative: float) -> int:
    """Return where the run of rows from `first` on ends: at the next gap that is wide enough to prove their order."""
    stop = np.uint64(first + 1)
    while stop < len(row) and row[stop] >= 0 and estimate[stop] * (1 - relative) - gap <= estimate[stop - np.uint64(1)]:
        stop += np.uint64(1)
    return int(np.int64(stop))


@kernel
def _doubtful_pairs(ranking: Ranking, gap: Array, relative_gap: float) -> Pairs:
    """Return each query's rows that lie in runs of more than one."""
    start, doubtful, count = np.zeros(len(gap) + 1, np.int64), np.empty(ranking.row.size, np.int32), 0
    for i in range(len(gap)):
        estimate, row, first = ranking.distance[i], ranking.row[i], 0
        while first < len(row):
            stop = _run_end(estimate, row, first, gap[i], relative_gap)
            for j in range(first, stop if stop > first + 1 else first):
                doubtful[count] = row[j]
                count += 1
            first = stop
        start[i + 1] = count
    return Pairs(start, doubtful[:count])


@kernel
def _settle_order(ranking: Ranking, gap: Array, relative_gap: float, start: Array, exact: Array) -> Array:
    """Sort the doubtful rows by their `exact` distances, and return, for each query, whether that succeeded.

    In place of its distance, every row gets the place at which its tie begins.
    """
    done = np.ones(len(gap), np.bool_)
    for i in range(len(gap)):
        line, row, first, at = ranking.distance[i], ranking.row[i], 0, start[i]
        while done[i] and first < len(row) and row[first] >= 0:
            stop = _run_end(line, row, first, gap[i], relative_gap)
            if stop > first + 1:
                for j in range(first, stop):
                    line[j] = exact[at + j - first]
                at += stop - first
                done[i] = _insertion_sort(line, row, first, stop)
            last, place = -1.0, first
            for j in range(first, stop):
                place = place if line[j] == last else j
                last, line[j] = line[j], place
            first = stop
    return done
