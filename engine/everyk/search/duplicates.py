"""Identical rows are searched once. Without this, n duplicates would cost n^2 exact distances.

`Duplicates` finds them by hashing. `CollapsedSearcher` searches the distinct rows, and puts their duplicates back.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array, SparseRows, frozen
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import as_entries
from everyk.metrics.sparse_distances import Entries
from everyk.metrics.transform import Extent, update_extent
from everyk.search.backends.backend import Backend
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.sparse import searcher_class
from everyk.search.threads import read_row_ranges
from everyk.simd.compiling import kernel
from everyk.simd.integers import scramble
from everyk.simd.interpreting import interpretable

MIN_ROWS_TO_COLLAPSE = 1536
"""Among fewer rows, duplicates cost too little to look for."""
CACHED_VALUES = 1 << 15
"""So many values stay in the L2 cache from one loop over them to the next."""


@dataclass(frozen=True)
class Duplicates:
    """Says which rows are identical. Distinct rows are numbered in the order in which they first occur."""

    distinct: Points
    of_row: Array
    """(n,) each row's position in `distinct`."""

    @classmethod
    def find(cls, points: Points, by_group: bool) -> "Duplicates | None":
        """Return the duplicates, or None if they are few. With `by_group`, different exclusion groups stay apart."""
        hashes = row_hashes(points.values)
        first_copy = first_copies(hashes + points.group.astype(np.uint64) if by_group else hashes)
        if not len(hashes) or not _collapsing_pays(first_copy):
            return None
        same_groups = not by_group or np.array_equal(points.group, points.group[first_copy])
        if not (same_groups and _rows_equal(points.values, points.values[first_copy])):
            return None  # Two hashes collided.
        first, of_row = np.unique(first_copy, return_inverse=True)
        return cls(points.take(first), of_row)


class CollapsedSearcher:
    """Searches as a `Searcher` does, through a searcher of the distinct rows alone.

    `group` holds all rows' exclusion groups. `alone` says that each row is a group of its own, as in leave-one-out, and
    that these rise.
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
        self.labels, self._single_row_groups = labels, group if alone else None
        # Distinct row i stands for the rows `_members[_start[i] : _start[i + 1]]`.
        self._start = np.append(0, np.cumsum(np.bincount(duplicates.of_row)))
        self._members = np.argsort(duplicates.of_row, kind="stable")
        self._searcher = searcher_class(metric)(
            metric, duplicates.distinct, labels.collapsed(duplicates.of_row), backend
        )

    def search(self, queries: Points, depth: int, within: Array | None = None) -> Neighbours:
        """Return the nearest `depth` rows of each query. `within` would save no time here, so it is ignored."""
        group = self._single_row_groups
        if group is None:
            return self._search_distinct(queries, depth)
        # Duplicates differ only in which of them is the query itself; so exclude none, and drop that one afterwards.
        neighbours = self._search_distinct(queries._replace(group=np.full_like(queries.group, -1)), depth + 1)
        own_row = np.searchsorted(group, queries.group).clip(max=len(group) - 1)
        return self._drop_own_row(neighbours, np.where(group[own_row] == queries.group, own_row, -1))

    def _search_distinct(self, queries: Points, depth: int) -> Neighbours:
        """Search the distinct queries among the distinct rows, and return the neighbours of all among all.

        The nearest k rows are duplicates of the nearest k distinct rows, as each of those puts its first row ahead.
        """
        repeats = Duplicates.find(queries, by_group=True)
        distinct = self._searcher.search(queries if repeats is None else repeats.distinct, depth)
        row, distance = _expand_duplicates(distinct.row, distinct.distance, self._start, self._members)
        radius = distance[:, -1:]
        at_radius = self._searcher.labels.count_where(distinct.row, distinct.distance == radius)
        listed = self.labels.count_where(row, distance == radius)
        neighbours = Neighbours(row, distance, at_radius + distinct.ties_at(radius[:, 0]) - listed, distinct.exact)
        return neighbours if repeats is None else neighbours.take(repeats.of_row)

    def _drop_own_row(self, deeper: Neighbours, own_row: Array) -> Neighbours:
        """Return one neighbour fewer: drop each query's own row (-1 if it has none), or else the last."""
        m, depth = deeper.row.shape
        dropped = (deeper.row == own_row[:, None]) & (own_row >= 0)[:, None]
        unlisted = ~dropped.any(axis=1)
        dropped[unlisted, -1] = True
        row, distance = deeper.row[~dropped].reshape(m, depth - 1), deeper.distance[~dropped].reshape(m, depth - 1)
        radius = distance[:, -1]
        last_ties = unlisted & (deeper.distance[:, -1] == radius)
        ties = deeper.ties_at(radius) + self.labels.count_where(deeper.row[:, -1:], last_ties[:, None])
        # Where earlier duplicates fill the list, the query's own row has been counted among the ties.
        counted = np.flatnonzero(unlisted & (own_row >= 0))
        return Neighbours(row, distance, ties - self.labels.count(counted, own_row[counted], m), deeper.exact)


def row_hashes(values: Array | SparseRows) -> Array:
    """Return 64 bits for each row of floats or of packed bits, equal for equal rows."""
    if isinstance(values, SparseRows):
        return _sparse_hashes(as_entries(values.astype(np.float64)))
    return _dense_hashes(values, _hash_keys(values.shape[1] * values.itemsize // 4))


class Survey(NamedTuple):
    """Dense rows with their `row_hashes` and their extent, which one pass through the memory finds together."""

    rows: Array
    hashes: Array
    extent: Extent

    @classmethod
    def of(cls, rows: Array) -> "Survey":
        hashes, keys = np.empty(len(rows), np.uint64), _hash_keys(rows.shape[1] * rows.itemsize // 4)

        def survey(start: int, stop: int) -> Extent:
            ends = Extent.unseen(rows.shape[1])
            hashes[start:stop] = _hash_and_extend(frozen(rows[start:stop]), keys, *ends)
            return Extent.seen(*ends)

        return cls(rows, hashes, Extent.joined(read_row_ranges(survey, *rows.shape)))


def first_copies(hashes: Array) -> Array:
    """Return, for each row, the first row with the same hash."""
    ordered = np.sort(hashes)
    if not (ordered[1:] == ordered[:-1]).any():
        return np.arange(len(hashes))
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def has_many_duplicates(first_copy: Array) -> bool:
    """Return whether a search of rows with these `first_copies` would collapse them."""
    return len(first_copy) >= MIN_ROWS_TO_COLLAPSE and _collapsing_pays(first_copy)


def _collapsing_pays(first_copy: Array) -> bool:
    """Return whether the average row is one of more than four identical ones."""
    counts = np.bincount(first_copy)
    return bool(counts @ counts > 4 * len(first_copy))


def _rows_equal(a: Any, b: Any) -> bool:
    return a.equals(b) if isinstance(a, SparseRows) else np.array_equal(a, b, equal_nan=True)


@lru_cache(8)
def _hash_keys(words: int) -> Array:
    """Stores keep a checksum of the hashes, so the keys come from a stream that NumPy promises never to change."""
    return np.random.PCG64(0).random_raw(words).view(np.uint32).reshape(2, words)


@interpretable(lambda values, _: values.size)
def _dense_hashes(values: Array, keys: Array) -> Array:
    """Hash by two sums of a row's 32-bit words times random keys. Different rows share each with a chance of 2^-32."""
    hashes = np.empty(len(values), np.uint64)
    row, nan = np.empty(values.shape[1], values.dtype), np.full(1, np.nan).astype(values.dtype)[0]
    words, zero, first, second = row.view(np.uint32), values.dtype.type(0), keys[0], keys[1]
    for i in range(len(values)):
        raw, a, b = values[i], np.uint64(0), np.uint64(0)
        for c in range(len(row)):
            row[c] = raw[c] + zero if raw[c] == raw[c] else nan  # -0.0 becomes 0.0, and all NaN get the same bits.
        for c in range(len(words)):
            a, b = a + np.uint64(words[c]) * np.uint64(first[c]), b + np.uint64(words[c]) * np.uint64(second[c])
        hashes[i] = scramble(scramble(a) + b)
    return hashes


@interpretable(lambda values, *_: 2 * values.size)
def _hash_and_extend(values: Array, keys: Array, least: Array, greatest: Array, present: Array) -> Array:
    hashes, step = np.empty(len(values), np.uint64), max(8, CACHED_VALUES // values.shape[1])
    for start in range(0, len(values), step):
        for i, bits in enumerate(_dense_hashes(values[start : start + step], keys)):
            hashes[start + i] = bits
        update_extent(values[start : start + step], least, greatest, present)
    return hashes


@kernel
def _sparse_hashes(rows: Entries) -> Array:
    hashes = np.zeros(len(rows.start) - 1, np.uint64)
    for i in range(len(hashes)):
        for at in range(rows.start[i], rows.start[i + 1]):
            value = np.float64(rows.value[at] if rows.value[at] == rows.value[at] else np.nan)  # All NaN are alike.
            hashes[i] = scramble(scramble(hashes[i] + np.uint64(rows.column[at] + 1)) + value.view(np.uint64))
    return hashes


@kernel
def _expand_duplicates(distinct: Array, distinct_distance: Array, start: Array, members: Array) -> tuple[Array, Array]:
    """Replace each listed distinct row by its members, sorted by distance and number, until the list is full."""
    m, depth = distinct.shape
    rows, distances = np.full((m, depth), -1, np.int32), np.full((m, depth), np.inf)
    for i in range(m):
        n = 0
        for j in range(depth):
            if distinct[i, j] < 0 or distinct_distance[i, j] > distances[i, -1]:
                break
            for row in members[start[distinct[i, j]] : start[distinct[i, j] + 1]]:
                if n == depth and row > rows[i, -1]:
                    break
                n = min(n + 1, depth)
                place = n - 1
                distances[i, place] = distinct_distance[i, j]
                while place and distances[i, place - 1] == distinct_distance[i, j] and rows[i, place - 1] > row:
                    rows[i, place] = rows[i, place - 1]
                    place -= 1
                rows[i, place] = row
    return rows, distances
