"""Fitting a metric to sparse rows. It learns what it would learn from the same rows written out, bit for bit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyk.arrays import Array, SparseRows, position_in
from everyk.metrics.fitting import MetricOptions, weights_of
from everyk.metrics.metric import metric_named
from everyk.metrics.moments import Extent, limbs, means_of_limbs
from everyk.metrics.sparse import SparseMetric, entries_of, rows_of
from everyk.metrics.sparse_sums import sizes

Pieces = Callable[[], Iterable[SparseRows]]
NO_CATEGORY = 0.5
"""Codes in sparse rows count from that of the omitted category, so they may be negative."""


@dataclass(frozen=True)
class SparseExtent(Extent):
    """Of the `columns` in which some row has an entry. The zeros count as values."""

    columns: Array
    zeros: Array

    @classmethod
    def over(cls, pieces: Pieces) -> "SparseExtent":
        columns = np.unique(np.concatenate([piece.used for piece in pieces()]))
        least, greatest, n = np.full(len(columns), np.inf), np.full(len(columns), -np.inf), 0
        stored, missing = np.zeros((2, len(columns)), np.int64)
        for piece in pieces():
            place, value, n = position_in(columns, piece.column), piece.value.astype(float), n + len(piece)
            np.fmin.at(least, place, value)
            np.fmax.at(greatest, place, value)
            stored += np.bincount(place, minlength=len(columns))
            missing += np.bincount(place[np.isnan(value)], minlength=len(columns))
        least, greatest = np.where(stored < n, (least.clip(max=0), greatest.clip(min=0)), (least, greatest))
        present = n - missing
        return cls(np.where(present, least, 0), np.where(present, greatest, 0), present, columns, n - stored)


class SparseOptions(MetricOptions):
    def fit(self, pieces: Callable[[], Iterable[Any]], extent: Extent | None = None) -> SparseMetric:
        none = np.empty(0)
        metric = SparseMetric(
            self.metric,
            self.n_columns,
            gaps=False,
            weight=none,
            least=none,
            centre=none,
            dtype=np.dtype(np.float64),
            keeps_empty=self.keeps_empty,
            known=np.empty(0, np.int32),
            scaled=self.scale != "none",
            numeric_columns=self.n_numeric,
        )
        if self.learns:
            extent = extent if isinstance(extent, SparseExtent) else SparseExtent.over(pieces)
            metric = self._learnt(metric, pieces, extent)
        return _with_sizes(metric, pieces)

    def _learnt(self, metric: SparseMetric, pieces: Pieces, extent: SparseExtent) -> SparseMetric:
        numeric, unit, fill = extent.columns < self.n_numeric, extent.greatest - extent.least, None
        if self.gaps or self.scale == "standard":
            mean = _means(pieces, extent, lambda value, _: value, np.maximum(-extent.least, extent.greatest))
        if self.gaps:
            fill = np.append(mean[numeric], _modes(pieces, extent, int(numeric.sum())))
        if self.scale == "standard":
            exponent = np.frexp(unit)[1]  # In units of about the range, squares do not underflow.
            squares = _means(
                pieces, extent, lambda x, at: np.ldexp(x - mean[at], -exponent[at]) ** 2, np.ones(len(unit))
            )
            unit = np.ldexp(np.sqrt(squares), exponent)
        weight = np.where(numeric, weights_of(self.scale, unit, extent.present), 1)
        rescale = (extent.least, weight) if metric.scaled and metric_named(self.metric).unit_rows else None
        return replace(metric, known=extent.columns, weight=weight, least=extent.least, fill=fill, rescale=rescale)


def _with_sizes(metric: SparseMetric, pieces: Pieces) -> SparseMetric:
    n, entries, longest, largest = 0, 0, 0, 0.0
    negative = []
    for piece in pieces():
        rows = rows_of(metric.points(piece))  # type: ignore[arg-type]
        n, entries, longest = n + len(rows), entries + rows.entries, max(longest, int(rows.lengths.max(initial=0)))
        largest = max(largest, float(sizes(metric.for_kernels, entries_of(rows)).max(initial=0)))
        negative.append(rows.column[rows.value < 0])
    if any(map(len, negative)):
        each = (rows_of(metric.points(piece)) for piece in pieces())  # type: ignore[arg-type]
        positive = [rows.column[rows.value > 0] for rows in each]
        metric = replace(metric, signed=(np.unique(np.concatenate(positive)), np.unique(np.concatenate(negative))))
    return replace(metric, row_entries=entries / max(n, 1), longest=longest, largest=largest)


def _means(pieces: Pieces, extent: SparseExtent, term: Callable[[Array, Array], Array], largest: Array) -> Array:
    """As `moments.means`, of `term(values, their places among the columns)`."""
    exponent, every = np.frexp(largest)[1], np.arange(len(largest))
    at_zero = np.where(extent.zeros, term(np.zeros(len(every)), every), 0)
    sums = np.array(list(limbs(at_zero, exponent))) * extent.zeros
    for piece in pieces():
        place = position_in(extent.columns, piece.column)
        for summed, limb in zip(sums, limbs(term(piece.value.astype(float), place), exponent[place]), strict=True):
            np.add.at(summed, place, limb)
    return means_of_limbs(sums, extent.present, exponent)


def _modes(pieces: Pieces, extent: SparseExtent, first: int) -> Array:
    """As `moments.modes`, of the extent's columns from `first` on."""
    columns, zeros = extent.columns[first:], extent.zeros[first:]
    nominal = SparseRows.joined([piece.in_columns(columns) for piece in pieces()])
    nominal = nominal.where(~np.isnan(nominal.value))
    (place, code), count = np.unique([nominal.column, nominal.value.astype(np.int64)], axis=1, return_counts=True)
    place, code, count = np.append(place, np.arange(len(zeros))), np.append(code, 0 * zeros), np.append(count, zeros)
    order = np.lexsort((code, -count, place))
    best = order[np.searchsorted(place[order], np.arange(len(zeros)))]
    return np.where(count[best], code[best], NO_CATEGORY)
