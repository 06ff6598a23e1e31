"""The share of the columns that differ. Every value counts as a category, so a gap takes the commonest one.

If no column has more than two values in the training rows, rows are packed into bits.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from everyk.arrays import Array
from everyk.metrics.bits import BitMetric, packed
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.metrics.metric import ColumnWeights, Metric, Pairs, Pieces
from everyk.metrics.moments import Extent
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded
from everyk.simd.compiling import kernel
from everyk.simd.lanes import count_bits


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            own, other, unequal = queries[i], b.values[next_row(b, pairs, at)], 0
            for c in range(len(own)):
                unequal += own[c] != other[c]
            out[at] = rounded(unequal / len(own))


@kernel
def _measure_bits(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    words = queries.shape[1] // 2
    for i in range(len(queries)):
        own, third = queries[i], queries[i, words:]
        for at in range(pairs.start[i], pairs.start[i + 1]):
            other, unequal = b.values[next_row(b, pairs, at)], 0
            for c in range(words):
                unequal += count_bits(own[c] ^ other[c] | third[c])
            out[at] = rounded(unequal / len(columns.weight))


@dataclass(frozen=True, kw_only=True)
class TwoValued(BitMetric):
    """A bit is set where a value is the greater of its column's two.

    As many words again mark a query's third values, which differ from every row. Back ends count the unequal bits
    alone, which are never more than the unequal columns.
    """

    values: Array
    """(2, columns of the input) each column's lesser and greater value."""

    @property
    def definition(self) -> Metric:
        return _ON_BITS

    @property
    def width(self) -> int:
        return 2 * self.words

    def transformed(self, raw: Array) -> Array:
        chosen = slice(None) if self.columns is None else self.columns
        rows, (lesser, greater) = raw[:, chosen], self.values[:, chosen]
        if self.fill is not None:
            rows = np.where(np.isnan(rows), self.fill, rows)
        not_lesser, is_greater = packed(rows != lesser), packed(rows == greater)
        return np.hstack([not_lesser & is_greater, not_lesser & ~is_greater])


def _fit(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    d, dtype, none = options.n_columns, np.dtype(np.float32 if options.compact else np.float64), np.empty(0)
    imputes, extent = options.gaps and options.missing != "max", extent or Extent.of(pieces(), d)
    fill = _commonest(pieces() if options.missing == "impute" else (), d).astype(dtype) if imputes else None
    bits = TwoValued.of(options.metric, d, fill=fill, values=np.array([extent.least, extent.greatest], dtype))
    if not any(bits.transformed(piece)[:, bits.words :].any() for piece in pieces()):
        return bits
    return FittedMetric(options.metric, d, options.gaps and not imputes, none, none, none, dtype, fill=fill)


def _commonest(pieces: Iterable[Array], columns: int) -> Array:
    """Each column's commonest value; of equals, the lowest. A column with none gets infinity, which no row has."""
    counted = [[(np.array([np.inf]), np.zeros(1, np.int64))] for _ in range(columns)]
    for piece in pieces:
        for parts, values in zip(counted, piece.T, strict=True):
            parts.append(np.unique(values[~np.isnan(values)], return_counts=True))
    commonest = np.empty(columns)
    for column, parts in enumerate(counted):
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, which = np.unique(values, return_inverse=True)
        commonest[column] = distinct[np.bincount(which, counts).argmax()]
    return commonest


METRIC = Metric(_measure, norm="l1", in_norm=lambda distance, columns, gaps: distance * columns, scale="none", fit=_fit)
_ON_BITS = replace(METRIC, measure=_measure_bits, norm="bits")
