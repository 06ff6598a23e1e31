"""A fitted metric is a `Transform` plus a metric's exact distance. `MetricOptions.fit` makes one.

Most metrics need only `FittedMetric`. Those that prepare their rows in a way of their own have a subclass here, and an
entry in `_SPECIAL_FITS` at the end.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from everyk.arrays import Array, frozen
from everyk.errors import EverykError
from everyk.metrics.distances import (
    MAX_POWER,
    METRICS,
    ColumnWeights,
    Metric,
    Pairs,
    Points,
    hamming_on_bits,
    minkowski,
)
from everyk.metrics.transform import Extent, Pieces, Transform, TransformOptions, learn_transform, with_counts
from everyk.simd.compiling import kernel


@dataclass(frozen=True)
class MetricOptions(TransformOptions):
    """A metric before it has seen training rows."""

    p: float = 2.0
    """The power of `minkowski`."""
    weights: tuple[float, ...] | None = None
    """Each column's weight, if the user gave some."""

    def fit(self, pieces: Pieces, extent: Extent | None = None) -> "FittedMetric":
        """Fit to the rows that each call of `pieces` yields. `extent` is theirs, if it is known already."""
        return _SPECIAL_FITS.get(self.metric, FittedMetric.learn)(self, pieces, extent)


@dataclass(frozen=True)
class FittedMetric(Transform):
    """A transform that also measures the exact distances between the `Points` that it makes."""

    by_number: ClassVar[bool] = False
    """Whether a reference row's `Points` hold its number in the input, in place of its values."""

    @classmethod
    def learn(cls, options: MetricOptions, pieces: Pieces, extent: Extent | None, **fields: Any) -> Self:
        """Fit the usual transform. `fields` are those that a subclass adds."""
        transform = learn_transform(options, pieces, extent, options.weights)
        return cls(**vars(transform), **fields).with_centre(pieces)

    def covering(self, pieces: Pieces) -> "FittedMetric":
        """Return the same distances, in a form that can also search rows to which the metric was not fitted."""
        return self

    def distances_from(self, queries: Points, reference: Points) -> Callable[[Pairs], Array]:
        """Return a function that gives the exact distance of each pair, in the order of `pairs.row`."""
        weight_suffices = self.plain and not self.definition.skips_missing
        importance = np.empty(0) if self.importance is None or weight_suffices else self.importance
        columns = ColumnWeights(self.weight, bool((self.weight != 1).any()), self.has_missing, importance)
        query_values, measure = frozen(self._query_values(queries)), self.definition.measure

        def distances(pairs: Pairs) -> Array:
            out = np.empty(len(pairs.row))
            measure(columns, query_values, reference, pairs, out)
            return out

        return distances

    def in_norm(self, distance: Array) -> Array:
        """Return the most that rows at an exact `distance` can be apart in the metric's norm, times `gain`.

        The constants cover the rounding of the distance, and underflow.
        """
        definition = self.definition
        columns = self.importance.sum() if self.importance is not None and definition.skips_missing else self.n_columns
        apart = definition.in_norm(distance, columns, self.has_missing)
        return np.asarray((apart * (1 + 1e-9) + 1e-150) * self.gain)

    def _query_values(self, points: Points) -> Array:
        """Return queries as the metric's `measure` takes them."""
        return self.numeric(points) if len(points.factor) else np.asarray(points.values, np.float64)


@dataclass(frozen=True, kw_only=True)
class Minkowski(FittedMetric):
    """Minkowski's distance for a power other than 1 and 2."""

    p: float

    @property
    def definition(self) -> Metric:
        return Metric(partial(minkowski, self.p), norm="power" if self.p <= MAX_POWER else "max")


def _fit_minkowski(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    p, d = float(options.p), options.n_columns
    if p in (1, 2):
        return replace(options, metric="manhattan" if p == 1 else "euclidean").fit(pieces, extent)
    if p < (least := math.log10(d) / 100):
        raise EverykError(
            f"p={p:g} is too small for {d:,} columns: a distance could be over 1e100 times the largest difference. "
            f"Keep p at {math.ceil(least * 1000) / 1000:g} or more, or use hamming, which counts the unequal columns."
        )
    return Minkowski.learn(options, pieces, extent, p=p)


class Correlation(FittedMetric):
    """1 - Pearson's correlation of two rows, which is their cosine distance once each has lost its own mean.

    A constant row becomes a row of zeros, and is refused or kept as one.
    """

    def needs_no_copy(self, raw: Array) -> bool:
        return False

    def transformed(self, raw: Array) -> Array:
        return _subtract_row_means(frozen(super().transformed(raw)))


def _fit_correlation(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    return Correlation.learn(replace(options, compact=False), pieces, extent)


@kernel
def _subtract_row_means(values: Array) -> Array:
    """The first value is subtracted first, so that a constant row gives exact zeros. A second mean mends rounding."""
    centred = np.empty(values.shape)
    for i in range(len(values)):
        row, out = values[i], centred[i]
        for c in range(len(row)):
            out[c] = row[c] - row[0]
        for _ in range(2):
            mean = out.sum() / len(out)
            for c in range(len(out)):
                out[c] -= mean
    return centred


@dataclass(frozen=True)
class BitMetric(FittedMetric):
    """A metric whose rows are packed into bits, 32 columns to a word. A bit is set where a value is not 0."""

    @classmethod
    def unscaled(cls, options: MetricOptions, **fields: Any) -> Self:
        d, zeros = options.n_columns, np.zeros(options.n_columns)
        return cls(options.metric, d, False, np.ones(d), zeros, zeros, np.dtype(np.uint32), **fields)

    @property
    def words(self) -> int:
        """The words that hold a row's bits. A subclass may put further words behind them."""
        return math.ceil(self.n_columns / 32)

    @property
    def width(self) -> int:
        return self.words

    def needs_no_copy(self, raw: Array) -> bool:
        return False

    def transformed(self, raw: Array) -> Array:
        return _pack_bits((raw if self.columns is None else raw[:, self.columns]) != 0)

    def numeric(self, points: Points) -> Array:
        return np.unpackbits(points.values.view(np.uint8), axis=1, count=self.n_columns).astype(np.float64)

    def _query_values(self, points: Points) -> Array:
        return points.values


def _pack_bits(bits: Array) -> Array:
    """Return (n, d) booleans as (n, words) uint32. The spare bits are 0."""
    n, d = bits.shape
    words = np.zeros((n, math.ceil(d / 32)), np.uint32)
    words.view(np.uint8)[:, : math.ceil(d / 8)] = np.packbits(bits, axis=1)
    return words


@dataclass(frozen=True, kw_only=True)
class TwoValuedHamming(BitMetric):
    """Hamming's distance where no column has more than two values in the training rows. A bit marks the greater.

    As many words again mark a query's third values, which differ from every row. Back ends count the unequal bits
    alone, which are never more than the unequal columns.
    """

    values: Array
    """(2, columns of the input) each column's lesser and greater value."""
    unpacked: FittedMetric
    """The same distance without bits, for rows that have third values."""

    def covering(self, pieces: Pieces) -> FittedMetric:
        return self.unpacked if any(self.transformed(piece)[:, self.words :].any() for piece in pieces()) else self

    @property
    def definition(self) -> Metric:
        return _HAMMING_ON_BITS

    @property
    def width(self) -> int:
        return 2 * self.words

    def transformed(self, raw: Array) -> Array:
        chosen = slice(None) if self.columns is None else self.columns
        rows, (lesser, greater) = raw[:, chosen], self.values[:, chosen]
        if self.fill is not None:
            rows = np.where(np.isnan(rows), self.fill, rows)
        not_lesser, is_greater = _pack_bits(rows != lesser), _pack_bits(rows == greater)
        return np.hstack([not_lesser & is_greater, not_lesser & ~is_greater])


_HAMMING_ON_BITS = replace(METRICS["hamming"], measure=hamming_on_bits, norm="bits")


def _fit_hamming(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    """Pack the rows into bits if they allow it. Every value is a category, so a missing one becomes the commonest."""
    d, dtype = options.n_columns, np.dtype(np.float32 if options.compact else np.float64)
    imputes, extent = options.has_missing and options.missing != "max", extent or Extent.of(pieces(), d)
    counted = with_counts(pieces() if imputes and options.missing == "impute" else (), options.copies)
    fill = _commonest_values(counted, d).astype(dtype) if imputes else None
    empty, values = np.empty(0), np.array([extent.least, extent.greatest], dtype)  # No column is numeric.
    plain = FittedMetric(options.metric, d, options.has_missing and not imputes, empty, empty, empty, dtype, fill=fill)
    return TwoValuedHamming.unscaled(options, fill=fill, values=values, unpacked=plain).covering(pieces)


def _commonest_values(pieces: Iterable[tuple[Array, Array]], columns: int) -> Array:
    """Return each column's commonest value; of equals, the lowest. An empty column gets infinity, which no row has."""
    counts_by_column = [[(np.array([np.inf]), np.zeros(1, np.int64))] for _ in range(columns)]
    for piece, count in pieces:
        for parts, values in zip(counts_by_column, piece.T, strict=True):
            distinct = np.unique(values[is_present := ~np.isnan(values)])
            parts.append((distinct, np.bincount(np.searchsorted(distinct, values[is_present]), count[is_present])))
    commonest = np.empty(columns)
    for column, parts in enumerate(counts_by_column):
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, position = np.unique(values, return_inverse=True)
        commonest[column] = distinct[np.bincount(position, counts).argmax()]
    return commonest


class Precomputed(FittedMetric):
    """Distances that the user gives as a matrix. Only the queries' rows are read, so it need not fit in memory."""

    by_number = True

    @property
    def n_numeric(self) -> int:
        return self.n_columns

    def centred(self, points: Points) -> Array:
        return points.values.astype(np.float64)

    def _query_values(self, points: Points) -> Array:
        return points.values


def _fit_precomputed(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    empty, dtype = np.empty(0), np.dtype(np.float32 if options.compact else np.float64)
    return Precomputed(options.metric, options.n_columns, False, empty, empty, empty, dtype)


_SPECIAL_FITS: dict[str, Callable[[MetricOptions, Pieces, Extent | None], FittedMetric]] = {
    "minkowski": _fit_minkowski,
    "correlation": _fit_correlation,
    "hamming": _fit_hamming,
    "tanimoto": lambda options, pieces, extent: BitMetric.unscaled(options),
    "precomputed": _fit_precomputed,
}
