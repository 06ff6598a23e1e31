"""How tasks come by their data: from the driver's memory on threads, from the store on a cluster."""

import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from everyk.arrays import Array, Matrix
from everyk.cluster.budget import Budget
from everyk.cluster.memo import remember
from everyk.errors import EverykError
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points, frozen
from everyk.sparse_rows import SparseRows

if TYPE_CHECKING:
    from everyk.store.writing import Writer

T = TypeVar("T")
PIECE = 1 << 23
"""Bytes to read at a time."""
SPARSE_PIECE = 1 << 18
"""Entries of sparse rows to read at a time."""


@dataclass(frozen=True)
class TaskInputs:
    """Named arrays. A matrix `train` comes with the vector `train_row`, its rows' numbers in the input."""

    budget: Budget
    held: Mapping[str, Matrix]
    store: "Writer | None" = None
    """Has all that is not held."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def keep(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        """`make()`, shared by this run's tasks in this process. What has no `size` stays until the run ends."""
        return remember(self.run, key, size, self.budget.kept, make)

    def matrix(self, name: str) -> Matrix:
        if self.store is None or name in self.held:
            return self.held[name]
        store = self.store
        return self.keep(("matrix", name), lambda: store.staged(name))

    def vector(self, name: str) -> Array:
        return self.held[name][:] if name in self.held else self.keep(("vector", name), lambda: self.matrix(name)[:])

    def points(self, name: str, rows: Array, metric: FittedMetric, group: Array | None) -> Points:
        """Rows of a matrix by their rising positions, with their exclusion groups."""
        matrix, n = self.matrix(name), len(rows)
        consecutive = n > 0 and rows[-1] - rows[0] + 1 == n
        if isinstance(matrix, np.ndarray) and consecutive and metric.takes_as_it_is(matrix):
            values: Any = matrix[rows[0] : rows[-1] + 1]
        elif isinstance(matrix, SparseRows):
            parts: list[Any] = [metric.transformed(piece) for piece in (pieces(matrix, rows) if n else [matrix[:0]])]
            values = SparseRows.joined(parts)
        else:
            values, at = np.empty((n, metric.width), metric.dtype), 0
            for piece in pieces(matrix, rows):
                values[at : at + len(piece)] = metric.transformed(piece)
                at += len(piece)
        points = metric.points_of(values, group)
        if np.isinf(points.factor).any():
            row = self.vector(f"{name}_row")[rows[np.isinf(points.factor).argmax()]]
            empty = "constant" if metric.definition.takes == "varied numbers" else "a zero vector"
            raise EverykError(
                f"Row {row} is {empty} once it is scaled or its columns are drawn, so it has no {metric.name}. "
                "Give --empty-rows keep, or use another metric or scale."
            )
        return points

    def reference_points(self, rows: Array, metric: FittedMetric, group: Array) -> Points:
        """Rows of `train`, to be searched."""
        if metric.by_number:
            return metric.points_of(self.vector("train_row")[rows, None].astype(np.int32), group)
        return self.points("train", rows, metric, group)


def pieces(matrix: Matrix, rows: Array | None = None) -> Iterator[Any]:
    """A matrix, or some of its rows by rising positions, a few megabytes at a time and as kernels take it."""
    return _sparse_pieces(matrix, rows) if isinstance(matrix, SparseRows) else _dense_pieces(matrix, rows)


def _sparse_pieces(matrix: SparseRows, rows: Array | None) -> Iterator[SparseRows]:
    rows = np.arange(len(matrix)) if rows is None else rows
    for first, stop in pairwise([*np.flatnonzero(np.diff(matrix.start[rows] // SPARSE_PIECE, prepend=-1)), len(rows)]):
        span = matrix[rows[first] : rows[stop - 1] + 1]
        yield span if len(span) == stop - first else span[rows[first:stop] - rows[first]]


def _dense_pieces(matrix: Matrix, rows: Array | None) -> Iterator[Array]:
    n, d = matrix.shape
    step, dtype = max(1, PIECE // (d * matrix.dtype.itemsize)), np.promote_types(matrix.dtype, np.float32)
    first, last = (0, n) if rows is None else (int(rows[0]) // step * step, int(rows[-1]) + 1) if len(rows) else (0, 0)
    for start in range(first, last, step):
        wanted = slice(None) if rows is None else rows[slice(*np.searchsorted(rows, [start, start + step]))] - start
        if isinstance(wanted, slice) or len(wanted):
            yield frozen(np.ascontiguousarray(matrix[start : min(start + step, n)][wanted], dtype))
