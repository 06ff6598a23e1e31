"""Fitted metrics whose rows stay sparse. They learn what they would learn from the same rows as an array, bit for bit.

`SparseOptions.fit` makes a `SparseMetric`. Its kernels are in `sparse_distances.py`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from everyk.arrays import Array, SparseRows, frozen, position_in
from everyk.metrics.distances import Pairs, Points
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.metrics.sparse_distances import Entries, SparseColumns, measure_pairs, row_sizes, sparse_inverse_lengths
from everyk.metrics.transform import (
    Extent,
    exclusion_groups,
    means_from_limbs,
    scaling_weights,
    split_into_limbs,
    with_counts,
)

SparsePieces = Callable[[], Iterable[SparseRows]]
NO_CATEGORY = 0.5
"""A code that no category has. Codes in sparse rows count from that of the omitted category, so -1 may be taken."""


class SparsePoints(Points):
    """Points whose `values` are `SparseRows` of float64. Unit rows have been multiplied by their factors already."""

    def take(self, rows: Array | slice) -> Points:
        return SparsePoints(self.values[rows], self.factor[rows] if len(self.factor) else self.factor, self.group[rows])


def sparse_values(points: Points) -> SparseRows:
    """Return the values of `SparsePoints` under their true type."""
    return cast(SparseRows, points.values)


def as_entries(rows: SparseRows) -> Entries:
    """Return sparse rows as kernels take them."""
    return Entries(frozen(rows.start), frozen(rows.column), frozen(rows.value))


@dataclass(frozen=True, kw_only=True)
class SparseMetric(FittedMetric):
    """A fitted metric that keeps nothing for a column in which no training row has an entry.

    So `weight`, `least`, `fill` and `rescale` have a value for each `known` column, and `weight` is 1 for a nominal
    one. If there is nothing to learn, no column is known.
    """

    known: Array
    """The rising columns of the input in which a training row has an entry."""
    scaled: bool
    """Whether weights differ from 1. If so, columns outside `known` are constant, and count for nothing."""
    numeric_columns: int
    """The number of numeric columns in the input, before any are chosen."""
    mean_entries: float = 0
    """The entries in an average training row."""
    most_entries: int = 0
    """The entries in the longest training row."""
    largest_size: float = np.inf
    """The greatest of the training rows' `row_sizes`."""
    signed_columns: tuple[Array, Array] | None = None
    """The input's columns in which some training row is positive, and negative; None if no value is negative."""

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
        return int(2 * self.mean_entries) + 2

    @cached_property
    def for_kernels(self) -> SparseColumns:
        """The metric and the columns' weights, as kernels take them."""
        position = self.known if self.columns is None else position_in(self.columns, self.known)
        has_weight = (position >= 0) & (position < self.n_numeric) & (self.scaled and self.rescale is None)
        return SparseColumns.build(self.name, self.n_numeric, position[has_weight], self.weight[has_weight])

    def needs_no_copy(self, raw: Array) -> bool:
        return False

    def transformed(self, raw: Any) -> Any:
        """Return `SparseRows` of the columns that count, imputed and rescaled, less the entries that add nothing."""
        is_bits = self.definition.takes == "bits"
        rows: SparseRows = replace(raw, value=np.ones(raw.entries)) if is_bits else raw.astype(np.float64)
        if self.fill is not None:
            fill = np.append(self.fill, 0)[position_in(self.known, rows.column)]  # Unknown columns are at -1.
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
            factor = sparse_inverse_lengths(as_entries(rows))
            finite = np.where(np.isinf(factor), 0, factor)
            rows = replace(rows, value=rows.value * np.repeat(finite, rows.lengths))
            rows, factor = rows.where(rows.value != 0), finite if self.keeps_empty else factor
        return SparsePoints(rows, factor, exclusion_groups(group, len(rows)))

    def covering(self, pieces: Callable[[], Iterable[Any]]) -> "SparseMetric":
        return _with_row_statistics(self, pieces)

    def with_columns(self, columns: Array) -> Self:
        fraction = len(columns) / self.n_columns
        chosen = columns if self.columns is None else self.columns[columns]
        return replace(self, n_columns=len(columns), columns=chosen, mean_entries=self.mean_entries * fraction)

    def distances_from(self, queries: Points, reference: Points) -> Callable[[Pairs], Array]:
        entries = as_entries(sparse_values(queries)), as_entries(sparse_values(reference))
        return partial(measure_pairs, self.for_kernels, *entries)

    def meets_opposite_sign(self, queries: Points) -> Array:
        """Return, for each query, whether a training row may have the opposite sign in one of its columns."""
        rows = sparse_values(queries)
        opposed = rows.value < 0
        if self.signed_columns is not None:
            column = rows.column if self.columns is None else self.columns[rows.column]
            has_positive, has_negative = (position_in(columns, column) >= 0 for columns in self.signed_columns)
            opposed = np.where(rows.value < 0, has_positive, has_negative)
        return np.asarray(rows.where(opposed).lengths > 0)


@dataclass(frozen=True)
class SparseExtent(Extent):
    """The extent of the `columns` in which some row has an entry. Their zeros count as values."""

    columns: Array
    zeros: Array
    """The number of zeros in each of them."""
    copies: Array | None = None
    """How often each row counts, if not once."""

    @classmethod
    def over(cls, pieces: SparsePieces, copies: Array | None = None) -> "SparseExtent":
        columns = np.unique(np.concatenate([piece.used for piece in pieces()]))
        least, greatest, n = np.full(len(columns), np.inf), np.full(len(columns), -np.inf), 0
        stored, missing = np.zeros((2, len(columns)), np.int64)
        for piece, count in with_counts(pieces(), copies):
            position, value = position_in(columns, piece.column), piece.value.astype(float)
            np.fmin.at(least, position, value)
            np.fmax.at(greatest, position, value)
            np.add.at(stored, position, of_entries := count.repeat(piece.lengths))
            np.add.at(missing, position[np.isnan(value)], of_entries[np.isnan(value)])
            n += count.sum()
        least, greatest = np.where(stored < n, (least.clip(max=0), greatest.clip(min=0)), (least, greatest))
        present = n - missing
        return cls(np.where(present, least, 0), np.where(present, greatest, 0), present, columns, n - stored, copies)


class SparseOptions(MetricOptions):
    """A metric for sparse rows, before it has seen them."""

    def fit(self, pieces: Callable[[], Iterable[Any]], extent: Extent | None = None) -> SparseMetric:
        empty = np.empty(0)
        metric = SparseMetric(
            self.metric,
            self.n_columns,
            has_missing=False,
            weight=empty,
            least=empty,
            centre=empty,
            dtype=np.dtype(np.float64),
            keeps_empty=self.keeps_empty,
            known=np.empty(0, np.int32),
            scaled=self.scale != "none",
            numeric_columns=self.n_numeric,
        )
        if self.learns:
            if not isinstance(extent, SparseExtent) or self.copies is not None:
                extent = SparseExtent.over(pieces, self.copies)
            metric = self._with_scaling(metric, pieces, extent)
        return _with_row_statistics(metric, pieces)

    def _with_scaling(self, metric: SparseMetric, pieces: SparsePieces, extent: SparseExtent) -> SparseMetric:
        """Learn scaling and imputation, as `learn_transform` does from an array."""
        numeric, unit, fill = extent.columns < self.n_numeric, extent.greatest - extent.least, None
        if self.has_missing or self.scale == "standard":
            mean = _sparse_means(pieces, extent, lambda value, _: value, np.maximum(-extent.least, extent.greatest))
        if self.has_missing:
            fill = np.append(mean[numeric], _sparse_modes(pieces, extent, int(numeric.sum())))
        if self.scale == "standard":
            exponent = np.frexp(unit)[1]  # In units of about the range, squares do not underflow.
            squares = _sparse_means(
                pieces, extent, lambda value, at: np.ldexp(value - mean[at], -exponent[at]) ** 2, np.ones(len(unit))
            )
            unit = np.ldexp(np.sqrt(squares), exponent)
        weight = np.where(numeric, scaling_weights(self.scale, unit, extent.present), 1)
        rescale = (extent.least, weight) if metric.scaled and metric.definition.unit_rows else None
        return replace(metric, known=extent.columns, weight=weight, least=extent.least, fill=fill, rescale=rescale)


def _with_row_statistics(metric: SparseMetric, pieces: Callable[[], Iterable[Any]]) -> SparseMetric:
    """Add the lengths, sizes and signs of the transformed training rows, by which a search bounds its distances."""
    n, entries, most_entries, largest_size = 0, 0, 0, 0.0
    negative = []
    for piece in pieces():
        rows = sparse_values(metric.points(piece))
        n, entries = n + len(rows), entries + rows.entries
        most_entries = max(most_entries, int(rows.lengths.max(initial=0)))
        largest_size = max(largest_size, float(row_sizes(metric.for_kernels, as_entries(rows)).max(initial=0)))
        negative.append(rows.column[rows.value < 0])
    if any(map(len, negative)):
        transformed = (sparse_values(metric.points(piece)) for piece in pieces())
        positive = [rows.column[rows.value > 0] for rows in transformed]
        signed_columns = np.unique(np.concatenate(positive)), np.unique(np.concatenate(negative))
        metric = replace(metric, signed_columns=signed_columns)
    return replace(metric, mean_entries=entries / max(n, 1), most_entries=most_entries, largest_size=largest_size)


def _sparse_means(
    pieces: SparsePieces, extent: SparseExtent, term: Callable[[Array, Array], Array], largest: Array
) -> Array:
    """Return the `column_means` of `term(values, their columns' positions in the extent)`, with the zeros."""
    exponent, every_column = np.frexp(largest)[1], np.arange(len(largest))
    at_zero = np.where(extent.zeros, term(np.zeros(len(largest)), every_column), 0)
    sums = np.array(list(split_into_limbs(at_zero, exponent))) * extent.zeros
    for piece, count in with_counts(pieces(), extent.copies):
        position = position_in(extent.columns, piece.column)
        limbs = split_into_limbs(term(piece.value.astype(float), position), exponent[position])
        for summed, limb in zip(sums, limbs, strict=True):
            np.add.at(summed, position, limb if extent.copies is None else limb * count.repeat(piece.lengths))
    return means_from_limbs(sums, extent.present, exponent)


def _sparse_modes(pieces: SparsePieces, extent: SparseExtent, first: int) -> Array:
    """Return the commonest code in each of the extent's columns from `first` on; of equals, the lowest."""
    columns, zeros = extent.columns[first:], extent.zeros[first:]
    nominal = SparseRows.joined([piece.in_columns(columns) for piece in pieces()])
    nominal = nominal.where(~np.isnan(nominal.value))
    (column, code), pair = np.unique([nominal.column, nominal.value.astype(np.int64)], axis=1, return_inverse=True)
    count = np.bincount(pair.ravel(), None if extent.copies is None else extent.copies[nominal.row])
    # The code 0 has no entries, so its counts are added.
    column, code, count = np.append(column, np.arange(len(zeros))), np.append(code, 0 * zeros), np.append(count, zeros)
    order = np.lexsort((code, -count, column))
    best = order[np.searchsorted(column[order], np.arange(len(zeros)))]
    return np.where(count[best], code[best], NO_CATEGORY)
