"""Every reference row in order of its exact distance, for what needs more than the nearest few."""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.metric import Pairs
from everyk.metrics.points import Points
from everyk.search.neighbours import Neighbours
from everyk.simd.compiling import helper, kernel

TILE_BYTES = 1 << 18
"""Reference rows that stay in the processor's cache while each query is measured against them."""
TILE_PAIRS = 1 << 15
MOVES = 8
"""What a sort by insertion may take for each row."""
_INFINITE = int(np.float64(np.inf).view(np.int64))


class Ranking(NamedTuple):
    """The rows that each of m queries may have as neighbours, nearest first, or the first of them."""

    row: Array
    """(m, places) int32 positions among the reference rows; -1 where they run out."""
    distance: Array
    """(m, places) float64: the distances, or numbers that rise and tie as they do. Infinite where rows run out."""
    horizon: Array
    """(m,) every row that is nearer than this is listed. Infinite if no row is left out."""

    @classmethod
    def of(cls, found: Neighbours) -> "Ranking":
        return cls(found.row, found.distance, found.radius)

    def covers(self, radius: Array) -> Array:
        """(m,) whether every row within each query's `radius` is listed."""
        return np.asarray((radius < self.horizon) | (self.horizon == np.inf))


def measure_all(metric: FittedMetric, queries: Points, reference: Points, out: Array) -> None:
    """Write the distance of every pair into `out`, which is (queries, reference rows)."""
    (m, n), distances = out.shape, metric.distances_from(queries, reference)
    tile = max(8, min(TILE_BYTES // (metric.width * metric.dtype.itemsize), TILE_PAIRS // m))
    for start in range(0, n, tile):
        rows = np.arange(start, min(start + tile, n), dtype=np.int32)
        if not start or len(rows) < tile:
            pairs = Pairs(np.arange(m + 1) * len(rows), np.tile(rows, m))
        else:
            np.add(pairs.row, tile, out=pairs.row)
        out[:, start : start + tile] = distances(pairs).reshape(m, -1)


def rank_all(distance: Array, query_group: Array, group: Array) -> Ranking:
    """From the (m, n) distances of all pairs, which it overwrites. Rows of a query's own group are left out."""
    row = np.empty(distance.shape, np.int32)
    digit = min(14, (distance.shape[1].bit_length() + 8) // 2)
    for i in np.flatnonzero(~_radix_sort(distance, query_group, group, digit, row)):
        order = distance[i].argsort(kind="stable")
        row[i], distance[i] = row[i, order], distance[i, order]
    return Ranking(row, distance, np.full(len(row), np.inf))


@kernel
def _radix_sort(distance: Array, query_group: Array, group: Array, digit: int, row: Array) -> Array:
    """Sort each line by two digits of so many bits, and then by insertion. Returns (m,) whether that was enough.

    Distances sort as their bits do. The digits span those from the least distance above 0 to the greatest.
    """
    m, n = distance.shape
    keys, moved, own = np.empty(n, np.uint64), np.empty(n, np.uint64), np.empty(n, np.int64)
    starts, done = np.empty((2, 1 << digit), np.uint32), np.empty(m, np.bool_)
    mask, low, high = np.uint64((1 << digit) - 1), np.uint64(32), np.uint64(32 + digit)
    for i in range(m):
        line, rows, least, greatest = distance[i].view(np.int64), row[i], _INFINITE, 0
        for j in range(n):
            own[j] = max(line[j], 0)  # An estimate may be negative.
            least, greatest = min(least, own[j] if own[j] else _INFINITE), max(greatest, own[j])
        shift, count, excluded = 0, np.uint64(0), query_group[i]
        while greatest - least >> shift >= (1 << 2 * digit) - 1:
            shift += 1
        for j in range(n):
            keys[count] = max(0, (own[j] - least >> shift) + 1) << 32 | j
            count += np.uint64(group[j] != excluded)
        starts[:] = 0
        for at in range(count):
            starts[0, keys[at] >> low & mask] += 1
            starts[1, keys[at] >> high] += 1
        _deal(keys, count, low, mask, starts[0], moved)
        _deal(moved, count, high, mask, starts[1], keys)
        for at in range(count):
            rows[at], line[at] = np.uint32(keys[at]), own[np.uint32(keys[at])]
        for at in range(count, np.uint64(n)):
            rows[at], line[at] = -1, _INFINITE
        done[i] = sort_by_insertion(distance[i], rows, 0, n)
    return done


@helper
def _deal(keys: Array, count: np.uint64, shift: np.uint64, mask: np.uint64, starts: Array, out: Array) -> None:
    """One pass of the radix sort. `starts` comes with the count of each digit."""
    total = np.uint32(0)
    for value in range(len(starts)):
        starts[value], total = total, np.uint32(total + starts[value])
    for at in range(count):
        digit = keys[at] >> shift & mask
        out[starts[digit]] = keys[at]
        starts[digit] += 1


@helper
def sort_by_insertion(distance: Array, row: Array, start: int, stop: int) -> bool:
    """Of a range that is nearly in order. Gives up, with False, if it is not."""
    moves = MOVES * (stop - start)
    for j in range(start + 1, stop):
        far, at = distance[np.uint64(j)], j
        if far < distance[np.uint64(j - 1)]:
            own = row[j]
            while at > start and far < distance[at - 1]:
                distance[at], row[at] = distance[at - 1], row[at - 1]
                at -= 1
            distance[at], row[at] = far, own
            moves -= j - at
            if moves < 0:
                return False
    return True
