"""How tasks come by their data: from the driver's memory on threads, from the store on a cluster."""

import uuid
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows, pieces
from everyk.errors import EverykError
from everyk.execution.process import cached_for_run
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.budget import Budget

if TYPE_CHECKING:
    from everyk.store.writing import Writer


T = TypeVar("T")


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
        return cached_for_run(self.run, key, size, self.budget.kept, make)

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
