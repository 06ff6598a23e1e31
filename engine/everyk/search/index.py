"""`Index`: reference rows and a metric, ready for queries, within a memory budget.

Every study and estimator searches through an `Index`. If the rows fit in the budget, it builds one `Searcher` of them
all. Otherwise it searches them a slab at a time and merges the results, which gives the same neighbours.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows, pieces, read_rows
from everyk.errors import EverykError, option
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends import backends_for, choose_backend
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import Budget
from everyk.search.duplicates import MIN_ROWS_TO_COLLAPSE, CollapsedSearcher, Duplicates
from everyk.search.gpu import resolve_device
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.searcher import Searcher
from everyk.search.sparse import searcher_class

T = TypeVar("T")

BACKEND_SAMPLE = 2000
"""A back end is chosen by looking at about this many of the rows."""


class Cache(Protocol):
    """The memory that a process may use for searching, and the place where it keeps built searchers."""

    @property
    def budget(self) -> Budget: ...

    def keep(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        """Return what is kept under `key`, and call `make` if there is nothing yet. `size` is its bytes."""


@dataclass(frozen=True)
class NumberedRows:
    """A matrix of features, which may be larger than memory, with each row's number in the user's input."""

    matrix: Matrix
    number: Array

    def points(self, rows: Array, metric: FittedMetric, group: Array | None) -> Points:
        """Read and transform the rows at some rising positions. `group` holds their exclusion groups."""
        matrix, n = self.matrix, len(rows)
        if isinstance(matrix, np.ndarray) and n > 0 and _is_consecutive(rows) and metric.needs_no_copy(matrix):
            values: Any = matrix[rows[0] : rows[-1] + 1]
        elif isinstance(matrix, SparseRows):
            parts: list[Any] = [metric.transformed(piece) for piece in (pieces(matrix, rows) if n else [matrix[:0]])]
            values = SparseRows.joined(parts)
        else:
            values, start = np.empty((n, metric.width), metric.dtype), 0
            for piece in pieces(matrix, rows):
                values[start : start + len(piece)] = metric.transformed(piece)
                start += len(piece)
        points = metric.points_of(values, group)
        if np.isinf(points.factor).any():
            number = self.number[rows[np.isinf(points.factor).argmax()]]
            empty = "constant" if metric.definition.takes == "varied numbers" else "a zero vector"
            raise EverykError(
                f"Row {number} is {empty} once it is scaled or its columns are drawn, so it has no {metric.name}. "
                f"Give {option('empty_rows', 'keep', bare=True)}, or use another metric or scale."
            )
        return points

    def reference_points(self, rows: Array, metric: FittedMetric, group: Array) -> Points:
        """Return rows in the form in which they are searched. Given distances need only the rows' numbers."""
        if metric.by_number:
            return metric.points_of(self.number[rows, None].astype(np.int32), group)
        return self.points(rows, metric, group)


@dataclass(frozen=True)
class Index:
    """Some rows of a matrix under a fitted metric. The neighbours that it finds are positions in `rows`."""

    cache: Cache
    source: NumberedRows
    metric: FittedMetric
    rows: Array
    """(n,) the rising positions of the reference rows in the matrix."""
    labels: TieLabels
    group: Array | None = None
    """(n,) the rows' exclusion groups. None gives each row a group of its own: its position in the matrix."""
    backend: type[Backend] | None = None
    """The back end, if a plan has chosen one. Otherwise a sample of the rows decides."""
    collapse: bool = False
    """Whether the rows may have many duplicates, which are then searched only once."""
    key: Hashable | None = None
    """The name under which the searcher is kept in the cache, if several tasks search these rows."""
    built: Searcher | CollapsedSearcher | None = None
    """The searcher, if `prebuilt` has built it."""

    def search(self, queries: Points, depth: int, within: Array | None = None) -> Neighbours:
        """Find each query's `depth` nearest rows in the calling thread; with `within`, only those that are so near."""
        if self.built:
            return self.built.search(queries, depth, within)
        n, m = len(self.rows), len(queries.values)
        is_shared = self.key is not None and n == self.source.matrix.shape[0]
        slab = self.cache.budget.slab_rows(n, self.row_bytes, shared=is_shared)
        if slab == n:
            return self.searcher(m, depth).search(queries, depth, within)
        nearest = None
        for start in range(0, n, slab):
            in_slab = self.shard(start, start + slab, kept=False).searcher(m, depth).search(queries, depth, within)
            nearest = in_slab.shifted(start) if nearest is None else nearest.merged(in_slab.shifted(start), self.labels)
            within = nearest.radius if within is None else np.minimum(within, nearest.radius)
        assert nearest is not None
        return nearest

    def take(self, positions: Array | slice) -> "Index":
        """Return an index of some of these rows, given by rising positions or a mask. Its searcher is not kept."""
        group = None if self.group is None else self.group[positions]
        labels = self.labels.take(positions)
        return replace(self, rows=self.rows[positions], labels=labels, group=group, key=None, built=None)

    def shard(self, start: int, stop: int, kept: bool) -> "Index":
        """Return an index of consecutive rows. If it is `kept`, tasks in one process share its searcher."""
        key = (self.key, start, stop) if kept and self.key is not None else None
        return replace(self.take(slice(start, stop)), key=key)

    def in_memory(self) -> "Index":
        """Return the same index with its rows copied to a matrix of their own, so that they are read only once."""
        source = NumberedRows(read_rows(self.source.matrix, self.rows), self.source.number[self.rows])
        return replace(self, source=source, rows=np.arange(len(self.rows), dtype=np.int32))

    def prebuilt(self, queries: int, depth: int) -> "Index":
        """Return an index that holds its own searcher, built for batches of that size, if the budget has room."""
        if len(self.rows) * self.row_bytes > self.cache.budget.cache_bytes:
            return self
        return replace(self, built=self._build(queries, depth, threads=1))

    def searcher(self, queries: int, depth: int) -> Searcher | CollapsedSearcher:
        """Return a searcher of all the rows. The threads that wait for a kept one help to build it."""
        if self.key is None:
            return self._build(queries, depth, threads=1)
        build = partial(self._build, queries, depth, self.cache.budget.threads_per_process)
        return self.cache.keep(("index", self.key), build, len(self.rows) * self.row_bytes)

    @property
    def row_bytes(self) -> int:
        return index_row_bytes(self.source.matrix, self.metric, self.backend, _is_consecutive(self.rows))

    def _build(self, queries: int, depth: int, threads: int) -> Searcher | CollapsedSearcher:
        has_groups = self.group is not None
        points = self.source.reference_points(self.rows, self.metric, self.rows if self.group is None else self.group)
        collapses = self.collapse and len(self.rows) >= MIN_ROWS_TO_COLLAPSE
        duplicates = Duplicates.find(points, by_group=has_groups) if collapses else None
        backend, device = self.backend, resolve_device(self.cache.budget.device)  # A late worker may have no GPU.
        if backend is None or duplicates is not None or (backend.on_gpu and device == "cpu"):
            searched = points if duplicates is None else duplicates.distinct
            sample = searched.take(slice(None, None, max(1, len(searched.values) // BACKEND_SAMPLE)))
            size = SearchSize(queries, len(searched.values), self.metric.width, depth)
            backend = choose_backend(self.metric, sample, size, device)
        if duplicates is None:
            return searcher_class(self.metric)(self.metric, points, self.labels, backend, threads)
        return CollapsedSearcher(self.metric, points.group, duplicates, self.labels, backend, not has_groups)


def index_row_bytes(
    matrix: Matrix | None, metric: FittedMetric, backend: type[Backend] | None, consecutive: bool
) -> int:
    """Return the bytes that an index takes for each row.

    Consecutive rows of an array in memory are not copied if the metric can use them as they are. `matrix` is None if
    the rows will be read from a store.
    """
    in_place = metric.by_number or (consecutive and isinstance(matrix, np.ndarray) and metric.needs_no_copy(matrix))
    candidates = [backend] if backend else backends_for(metric)
    packed = max(each.row_bytes(metric.width) for each in candidates if each.supports(metric))
    return packed + (not in_place) * metric.width * metric.dtype.itemsize + 8 * metric.definition.unit_rows


def _is_consecutive(rows: Array) -> bool:
    return bool(rows[-1] - rows[0] + 1 == len(rows))
