"""Identical rows: searched once, then dealt out again. Without this, n copies would cost n^2 exact distances."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.kernels.neighbours import Neighbours, counted, tally
from everyk.kernels.space import Points
from everyk.simd.compiling import inlined, kernel


@inlined
def scramble(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@kernel
def row_hashes(values: Array) -> Array:
    """64 bits for each row, equal for equal rows."""
    hashes = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        summed = np.uint64(0)
        for c in range(values.shape[1]):
            value = np.float64(values[i, c]) + 0.0 if values[i, c] == values[i, c] else np.inf
            summed += scramble(np.float64(value).view(np.uint64) + np.uint64(c + 1) * np.uint64(0x9E3779B97F4A7C15))
        hashes[i] = summed
    return hashes


def first_copies(hashes: Array) -> Array:
    """For each row, the first row with the same hash."""
    ordered = np.sort(hashes)
    if not (ordered[1:] == ordered[:-1]).any():
        return np.arange(len(hashes))
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def crowded(first_copy: Array) -> bool:
    """Whether a row has enough copies, on average, for collapsing them to pay."""
    return bool(np.bincount(first_copy)[first_copy].mean() > 4)


@dataclass(frozen=True)
class Copies:
    """Which rows are identical. Distinct rows are numbered in the order of their first copies."""

    distinct: Points
    of_row: Array

    @classmethod
    def find(cls, points: Points, by_circle: bool) -> "Copies | None":
        """None if there are few. With `by_circle`, rows of different circles stay apart."""
        hashes = row_hashes(points.values)
        first_copy = first_copies(hashes + points.circle.astype(np.uint64) if by_circle else hashes)
        if not crowded(first_copy):
            return None
        same_circles = not by_circle or np.array_equal(points.circle, points.circle[first_copy])
        if not (same_circles and np.array_equal(points.values, points.values[first_copy], equal_nan=True)):
            return None  # Two hashes collided.
        first, of_row = np.unique(first_copy, return_inverse=True)
        return cls(points.take(first), of_row)

    def dealt(self, found: Neighbours, kinds_held: csr_array, kind: Array) -> Neighbours:
        """Neighbours among the distinct rows, as neighbours among all rows.

        The nearest k rows are copies of the nearest k distinct rows, as each of those puts its first copy ahead.
        """
        start = np.append(0, np.cumsum(np.bincount(self.of_row)))
        row, distance = _deal(found.row, found.distance, start, np.argsort(self.of_row, kind="stable"))
        radius = distance[:, -1:]
        at_radius = tally(found.row, found.distance == radius, None, kinds_held.shape[0]) @ kinds_held
        listed = tally(row, distance == radius, kind, kinds_held.shape[1])
        return Neighbours(row, distance, at_radius + found.tail_at(radius[:, 0]) - listed)


def without_own(found: Neighbours, own: Array, kind: Array) -> Neighbours:
    """One neighbour fewer: each query's own row (-1 if it has none) goes, or else the last."""
    m, depth = found.row.shape
    goes = (found.row == own[:, None]) & (own >= 0)[:, None]
    unlisted = ~goes.any(axis=1)
    goes[unlisted, -1] = True
    row, distance = found.row[~goes].reshape(m, depth - 1), found.distance[~goes].reshape(m, depth - 1)
    radius, kinds = distance[:, -1], found.tail.shape[1]
    joins = tally(found.row[:, -1:], (unlisted & (found.distance[:, -1] == radius))[:, None], kind, kinds)
    hidden = np.flatnonzero(unlisted & (own >= 0))  # Earlier copies fill the list, so the own row is in the tail.
    return Neighbours(row, distance, found.tail_at(radius) + joins - counted(hidden, kind[own[hidden]], (m, kinds)))


@kernel
def _deal(distinct: Array, apart: Array, start: Array, members: Array) -> tuple[Array, Array]:
    m, depth = distinct.shape
    rows, distances = np.full((m, depth), -1, np.int32), np.full((m, depth), np.inf)
    for i in range(m):
        n = 0
        for j in range(depth):
            if distinct[i, j] < 0 or apart[i, j] > distances[i, -1]:
                break
            for row in members[start[distinct[i, j]] : start[distinct[i, j] + 1]]:
                if n == depth and row > rows[i, -1]:
                    break
                n = min(n + 1, depth)
                place = n - 1
                distances[i, place] = apart[i, j]
                while place and distances[i, place - 1] == apart[i, j] and rows[i, place - 1] > row:
                    rows[i, place] = rows[i, place - 1]
                    place -= 1
                rows[i, place] = row
    return rows, distances
