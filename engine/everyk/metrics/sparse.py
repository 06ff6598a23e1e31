"""A fitted metric whose rows stay sparse."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from everyk.arrays import Array, SparseRows, frozen, position_in
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.metric import Pairs
from everyk.metrics.points import Points
from everyk.metrics.sparse_pairs import measure
from everyk.metrics.sparse_sums import Entries, SparseColumns, inverse_lengths


class SparsePoints(Points):
    """`values` are `SparseRows` of float64. Unit rows have been multiplied by their factors already."""

    def take(self, rows: Array | slice) -> Points:
        return SparsePoints(self.values[rows], self.factor[rows] if len(self.factor) else self.factor, self.group[rows])


def rows_of(points: Points) -> SparseRows:
    return cast(SparseRows, points.values)


def entries_of(rows: SparseRows) -> Entries:
    return Entries(frozen(rows.start), frozen(rows.column), frozen(rows.value))


@dataclass(frozen=True, kw_only=True)
class SparseMetric(FittedMetric):
    """It keeps nothing for a column in which no training row has an entry, and nothing at all if it learns nothing.

    So `weight`, `least`, `fill` and `rescale` go by `known`, and `weight` is 1 for a nominal column.
    """

    known: Array
    """Rising columns of the input."""
    scaled: bool
    """Whether weights differ from 1. If so, columns outside `known` are constant, and count for nothing."""
    numeric_columns: int
    """Of the input."""
    row_entries: float = 0
    """In a training row, on average."""
    longest: int = 0
    """The most entries in a training row."""
    largest: float = np.inf
    """The greatest of their `sizes`."""
    signed: tuple[Array, Array] | None = None
    """The input's columns in which one of them is positive, and negative; None if no value is negative."""

    @property
    def n_numeric(self) -> int:
        p = self.numeric_columns
        return p if self.columns is None else int(np.searchsorted(self.columns, p))

    @property
    def plain(self) -> bool:
        return False

    @property
    def width(self) -> int:
        """An entry and its column take about the room of two values."""
        return int(2 * self.row_entries) + 2

    def takes_as_it_is(self, raw: Array) -> bool:
        return False

    def transformed(self, raw: Any) -> Any:
        """`SparseRows` in, and out: the columns that count, imputed and rescaled, without the entries that cannot."""
        is_bits = self.definition.takes == "bits"
        rows: SparseRows = replace(raw, value=np.ones(raw.entries)) if is_bits else raw.astype(np.float64)
        if self.fill is not None:
            fill = np.append(self.fill, 0)[position_in(self.known, rows.column)]
            rows = replace(rows, value=np.where(np.isnan(rows.value), fill, rows.value))
        if self.rescale is not None:
            rows = rows.plus(self.known, -self.rescale[0])
        if self.scaled or self.fill is not None:
            weight = np.append(self.weight, not self.scaled)[position_in(self.known, rows.column)]
            weight[rows.column >= self.numeric_columns] = 1
            rows = rows if self.rescale is None else replace(rows, value=rows.value * weight)
            rows = rows.where((weight != 0) & (rows.value != 0))
        return rows if self.columns is None else rows.in_columns(self.columns)

    def points_of(self, transformed: Any, group: Array | None) -> Points:
        rows, factor = transformed, np.empty(0)
        if self.definition.unit_rows:
            factor = inverse_lengths(entries_of(rows))
            usable = np.where(np.isinf(factor), 0, factor)
            rows = replace(rows, value=rows.value * np.repeat(usable, rows.lengths))
            rows, factor = rows.where(rows.value != 0), usable if self.keeps_empty else factor
        group = np.full(len(rows), -1, np.int32) if group is None else np.require(group, np.int32, ["C", "W"])
        return SparsePoints(rows, factor, group)

    def distances_from(self, queries: Points, reference: Points) -> Callable[[Pairs], Array]:
        return partial(measure, self.for_kernels, entries_of(rows_of(queries)), entries_of(rows_of(reference)))

    def opposed(self, queries: Points) -> Array:
        """(m,) whether a training row may have the other sign in one of a query's columns."""
        rows = rows_of(queries)
        opposed = rows.value < 0
        if self.signed is not None:
            column = rows.column if self.columns is None else self.columns[rows.column]
            opposed = np.where(opposed, *(position_in(columns, column) >= 0 for columns in self.signed))
        return np.asarray(rows.where(opposed).lengths > 0)

    def narrowed(self, columns: Array) -> "SparseMetric":
        share = len(columns) / self.n_columns
        chosen = columns if self.columns is None else self.columns[columns]
        return replace(self, n_columns=len(columns), columns=chosen, row_entries=self.row_entries * share)

    @cached_property
    def for_kernels(self) -> SparseColumns:
        place = self.known if self.columns is None else position_in(self.columns, self.known)
        counted = (place >= 0) & (place < self.n_numeric) & (self.scaled and self.rescale is None)
        return SparseColumns.of(self.name, self.n_numeric, place[counted], self.weight[counted])
