"""Identical rows are searched once. Without this, n duplicates would cost n^2 exact distances."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from everyk.arrays import Array, SparseRows
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.metrics.sparse import entries_of
from everyk.metrics.sparse_sums import Entries
from everyk.search.backends.backend import Backend
from everyk.search.disjoint import index_for
from everyk.search.many_ties import in_batches
from everyk.search.neighbours import Neighbours, TieLabels, counted
from everyk.simd.compiling import kernel
from everyk.simd.integers import scramble

COLLAPSED_FROM = 1536
"""Among fewer rows, duplicates cost too little to look for."""


def row_hashes(values: Array | SparseRows) -> Array:
    """64 bits for each row of float32 or float64, equal for equal rows."""
    if isinstance(values, SparseRows):
        return _sparse_hashes(entries_of(values.astype(np.float64)))
    return _hashes(values, _hash_keys(values.shape[1] * values.itemsize // 4))


@lru_cache(8)
def _hash_keys(words: int) -> Array:
    return np.random.default_rng(0).integers(1 << 32, size=(2, words), dtype=np.uint32)


@kernel
def _hashes(values: Array, keys: Array) -> Array:
    """Two sums of the row's 32-bit words times random keys. Different rows share each with a chance of 2^-32."""
    hashes, row, nan = (
        np.empty(len(values), np.uint64),
        np.empty(values.shape[1], values.dtype),
        values.dtype.type(np.nan),
    )
    words, zero, first, second = row.view(np.uint32), values.dtype.type(0), keys[0], keys[1]
    for i in range(len(values)):
        own, a, b = values[i], np.uint64(0), np.uint64(0)
        for c in range(len(row)):
            row[c] = own[c] + zero if own[c] == own[c] else nan  # One zero, and one NaN.
        for c in range(len(words)):
            a, b = a + np.uint64(words[c]) * np.uint64(first[c]), b + np.uint64(words[c]) * np.uint64(second[c])
        hashes[i] = scramble(scramble(a) + b)
    return hashes


@kernel
def _sparse_hashes(rows: Entries) -> Array:
    hashes = np.zeros(len(rows.start) - 1, np.uint64)
    for i in range(len(hashes)):
        for at in range(rows.start[i], rows.start[i + 1]):
            value = np.float64(rows.value[at] if rows.value[at] == rows.value[at] else np.nan)  # One NaN.
            hashes[i] = scramble(scramble(hashes[i] + np.uint64(rows.column[at] + 1)) + value.view(np.uint64))
    return hashes


def _equal(a: Any, b: Any) -> bool:
    return a.equals(b) if isinstance(a, SparseRows) else np.array_equal(a, b, equal_nan=True)


def first_copies(hashes: Array) -> Array:
    """For each row, the first row with the same hash."""
    ordered = np.sort(hashes)
    if not (ordered[1:] == ordered[:-1]).any():
        return np.arange(len(hashes))
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def many_duplicates(first_copy: Array) -> bool:
    """Whether a row has enough duplicates, on average, for collapsing them to pay."""
    return len(first_copy) >= COLLAPSED_FROM and bool(np.bincount(first_copy)[first_copy].mean() > 4)


@dataclass(frozen=True)
class Duplicates:
    """Which rows are identical. Distinct rows are numbered in the order in which they first occur."""

    distinct: Points
    of_row: Array
    """(n,) each row's position in `distinct`."""

    @classmethod
    def find(cls, points: Points, by_group: bool) -> "Duplicates | None":
        """None if there are few. With `by_group`, rows of different exclusion groups stay apart."""
        hashes = row_hashes(points.values)
        first_copy = first_copies(hashes + points.group.astype(np.uint64) if by_group else hashes)
        if not len(hashes) or np.bincount(first_copy)[first_copy].mean() <= 4:
            return None
        same_groups = not by_group or np.array_equal(points.group, points.group[first_copy])
        if not (same_groups and _equal(points.values, points.values[first_copy])):
            return None  # Two hashes collided.
        first, of_row = np.unique(first_copy, return_inverse=True)
        return cls(points.take(first), of_row)


class CollapsedSearcher:
    """Searches as an `Index` does, through an index of the distinct rows alone.

    `alone` says that each row is an exclusion group of its own, and that these rise.
    """

    def __init__(
        self,
        metric: FittedMetric,
        group: Array,
        duplicates: Duplicates,
        labels: TieLabels,
        backend: type[Backend],
        alone: bool,
    ) -> None:
        self.labels, self.own_group = labels, group if alone else None
        self.start = np.append(0, np.cumsum(np.bincount(duplicates.of_row)))
        self.members = np.argsort(duplicates.of_row, kind="stable")
        self.index = index_for(metric)(metric, duplicates.distinct, labels.of_sets(duplicates.of_row), backend)

    def search(self, queries: Points, depth: int, within: Array | None = None) -> Neighbours:
        """`within` is not needed for speed here, so rows beyond it are returned too."""
        group = self.own_group
        # Duplicates differ only in which of them is the query itself; so exclude none, and drop that one afterwards.
        asking = queries if group is None else queries._replace(group=np.full_like(queries.group, -1))
        repeats = Duplicates.find(asking, by_group=True)
        found = self.index.search(asking if repeats is None else repeats.distinct, depth + (group is not None))
        found = self._expanded(found)
        if repeats is not None:
            found = found.take(repeats.of_row)
        if group is None:
            return found
        own = np.searchsorted(group, queries.group).clip(max=len(group) - 1)
        return self._without(found, np.where(group[own] == queries.group, own, -1))

    def _expanded(self, found: Neighbours) -> Neighbours:
        """Neighbours among the distinct rows, as neighbours among all rows.

        The nearest k rows are duplicates of the nearest k distinct rows, as each of those puts its first row ahead.
        """
        row, distance = _expand(found.row, found.distance, self.start, self.members)
        radius = distance[:, -1:]
        at_radius = self.index.labels.count_where(found.row, found.distance == radius)
        listed = self.labels.count_where(row, distance == radius)
        return Neighbours(row, distance, at_radius + found.ties_at(radius[:, 0]) - listed)

    def _without(self, found: Neighbours, own: Array) -> Neighbours:
        """One neighbour fewer: each query's own row (-1 if it has none) goes, or else the last."""
        m, depth = found.row.shape
        goes = (found.row == own[:, None]) & (own >= 0)[:, None]
        unlisted = ~goes.any(axis=1)
        goes[unlisted, -1] = True
        row, distance = found.row[~goes].reshape(m, depth - 1), found.distance[~goes].reshape(m, depth - 1)
        radius = distance[:, -1]
        joins = self.labels.count_where(found.row[:, -1:], (unlisted & (found.distance[:, -1] == radius))[:, None])
        hidden = np.flatnonzero(unlisted & (own >= 0))  # Earlier duplicates fill the list, so it is among the ties.
        return Neighbours(row, distance, found.ties_at(radius) + joins - self.labels.count(hidden, own[hidden], m))


def with_tied_rows(
    found: Neighbours, labels: TieLabels, group: Array | None = None, asking: Array | None = None
) -> Iterator[tuple[slice, Neighbours]]:
    """Neighbours whose ties are counted by first copies, with the tied rows themselves, a few queries at a time.

    `group` and `asking` are the exclusion groups of the reference rows and of the queries, if there were any.
    """
    m, n = len(found.row), len(labels.of_row)
    if not found.ties.nnz:
        yield slice(0, m), Neighbours(found.row, found.distance, Neighbours.none(m, 0, n).ties)
        return
    members = counted(np.append(labels.of_row, np.full(n, labels.rest)), np.tile(np.arange(n), 2), (labels.size, n))
    sets = found.ties.sign()
    if (all_tie := found.all_tie(labels.rest)).any():
        whole = np.flatnonzero(all_tie)
        sets = sets.multiply(~all_tie[:, None]).tocsr() + counted(whole, np.full(len(whole), labels.rest), sets.shape)
    for part in in_batches(sets @ np.diff(members.indptr).astype(np.int64)):
        some = found.take(part)
        tied = sets[part] @ members
        if all_tie[part].any():
            tied -= TieLabels(np.arange(n), n).count_where(some.row, all_tie[part, None])
        query, row = tied.nonzero()
        further = row > some.row[query, -1]  # The listed rows are the first of their tie.
        if group is not None and asking is not None:
            further &= group[row] != asking[part][query]
        yield part, Neighbours(some.row, some.distance, counted(query[further], row[further], (len(some.row), n)))


@kernel
def _expand(distinct: Array, apart: Array, start: Array, members: Array) -> tuple[Array, Array]:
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
