"""The metrics: a kernel for each exact distance, and the table `METRICS`, at the end, which describes them.

A new metric is a kernel, an entry in that table, and its name in `options/choices.py`. Kernels work in float64 and in a
fixed order, so every processor and every back end gives the same bits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from everyk.arrays import Array, frozen
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.interpreting import interpretable
from everyk.simd.lanes import WIDTH, broadcast, count_bits, load, prefetch, sum_lanes, widen

EARTH_RADIUS = 6371.0088
"""The mean radius, in kilometres."""
DEGREE = math.pi / 180
MAX_POWER = 16
"""Minkowski's higher powers leave float32's range. Back ends then estimate the largest difference, a lower bound."""
_DROPPED_BITS = 52 - 32


class Points(NamedTuple):
    """Transformed rows, as kernels take them."""

    values: Array
    """(n, d) float32 or float64, read-only. The numeric columns come first; the rest hold codes of categories."""
    factor: Array
    """(n,) 1 / each row's length, for a metric of unit rows. Otherwise empty."""
    group: Array
    """(n,) int32 exclusion groups: two rows of one group are never neighbours. -1 is for queries, and excludes none."""

    def take(self, rows: Array | slice) -> "Points":
        factor = self.factor[rows] if len(self.factor) else self.factor
        return Points(frozen(self.values[rows]), factor, self.group[rows])


class Pairs(NamedTuple):
    """The pairs to measure. Query i is paired with the reference rows `row[start[i] : start[i + 1]]`."""

    start: Array
    row: Array


class ColumnWeights(NamedTuple):
    """What a kernel knows of the d columns, of which p are numeric."""

    weight: Array
    """(p,) multiplies the difference in each numeric column."""
    weighted: bool
    """Whether any weight is not 1."""
    has_missing: bool
    """Whether any value is NaN."""
    importance: Array
    """(d,) the user's weights, for missing values and categories. Empty if all are 1, or if `weight` says it all."""


@dataclass(frozen=True)
class Metric:
    """A metric's exact distance, and what back ends and studies must know of it."""

    measure: Callable[[ColumnWeights, Array, Points, Pairs, Array], None]
    """A kernel of (columns, queries, reference, pairs, out) that writes each pair's exact distance.

    The queries are (m, d) float64, and unit rows already if the metric has them.
    """
    norm: Literal["l1", "l2", "max", "power", "bits", "share of bits", "sphere", "given"]
    """What back ends estimate in its place, which decides who serves it. The first four are norms of differences."""
    in_norm: Callable[[Array, float, bool], Array] = lambda distance, columns, has_missing: distance
    """Takes (distances, columns, whether NaN occurs), and returns the most that such pairs can be apart in `norm`."""
    unit_rows: bool = False
    """Rows are divided by their lengths. They must then be numeric and not zero, and `scale=auto` leaves them alone."""
    skips_missing: bool = False
    """Missing values are not imputed: the norm is averaged over the columns that both rows have."""
    scale: str | None = None
    """The scaling that is part of its definition, whatever the option `scale` says."""
    takes: Literal["any columns", "numbers", "varied numbers", "bits", "places", "distances"] = "any columns"
    """The kind of input that it accepts, which a study validates. "Varied" rules out constant rows."""
    needs_all_columns: bool = False
    """Whether a subset of the columns gives no distance, so that bagging cannot draw columns."""

    @property
    def takes_weights(self) -> bool:
        """Whether it is made of the columns' scaled differences."""
        return self.scale != "none"


def metric_named(name: str) -> Metric:
    return METRICS[name]


# The parts that kernels share.


@inlined
def row_factor(points: Points, row: int) -> float:
    """Return what makes a row a unit row, or 1 under a metric that has none."""
    return points.factor[row] if len(points.factor) else 1.0


@inlined
def rounded(value: float) -> float:
    """Round to the nearest number with 32 mantissa bits, halves to even, so that noise in the last bits breaks no tie.

    Every distance must be rounded so: the ranking uses the spare bits.
    """
    bits = np.float64(value).view(np.int64)
    bits += (1 << _DROPPED_BITS - 1) - 1 + (bits >> _DROPPED_BITS & 1)
    return np.int64(bits >> _DROPPED_BITS << _DROPPED_BITS).view(np.float64)


@inlined
def _next_row(reference: Points, pairs: Pairs, at: int) -> int:
    """Return `pairs.row[at]`, and start to fetch a later pair's row. Narrow rows are fetched further ahead."""
    d, size = reference.values.shape[1], reference.values.itemsize
    later = pairs.row[np.uint64(min(at + (16 if d * size <= 64 else 8 if d * size <= 512 else 2), len(pairs.row) - 1))]
    if len(reference.factor):
        prefetch(reference.factor, later)
    prefetch(reference.values, later * d + d - 1)
    c = 0
    while c < min(d - 1, 1024):
        prefetch(reference.values, later * d + c)
        c += 64 // size
    return pairs.row[np.uint64(at)]  # type: ignore[no-any-return]


@inlined
def _sum_differences(
    columns: ColumnWeights, queries: Array, i: int, reference: Points, j: int, squared: bool, unit: bool, missing: float
) -> tuple[float, float]:
    """Return the sum over the columns of query i and row j, and the number of columns that both have.

    A numeric column adds its weighted difference, squared or absolute, and a nominal one 0 or 1. A missing value adds
    `missing`. With `unit`, the row is multiplied by its factor. The order of the sum depends on the number of columns
    alone.
    """
    if len(columns.importance):
        return _sum_by_importance(columns, queries[i], reference.values[j], squared, missing)
    d, p, weight, factor = queries.shape[1], len(columns.weight), columns.weight, reference.factor[j] if unit else 1.0
    query, row, summed, absent, start = np.uint64(i), np.uint64(j), 0.0, 0, 0  # Unsigned indices skip a test of sign.
    if not columns.has_missing and p >= WIDTH:
        sums = broadcast(0.0)
        start = p - p % WIDTH
        for c in range(0, start, WIDTH):
            steps = load(queries, i * d + c) - widen(load(reference.values, j * d + c)) * broadcast(factor)
            if columns.weighted:
                steps = steps * load(weight, c)
            sums = sums + (steps * steps if squared else abs(steps))
        summed = sum_lanes(sums)
    if not columns.has_missing and p == d:
        for at in range(np.uint64(start), np.uint64(p)):
            step = (queries[query, at] - reference.values[row, at] * factor) * weight[at]
            summed += step * step if squared else abs(step)
        return summed, float(d)
    for c in range(np.uint64(start), np.uint64(p)):
        step = (queries[query, c] - reference.values[row, c] * factor) * weight[c]
        step = step * step if squared else abs(step)
        summed += step if step == step else missing  # Only NaN differs from itself.
        absent += step != step
    unequal = unknown = 0
    for c in range(np.uint64(p), np.uint64(d)):
        step = queries[query, c] - reference.values[row, c]
        unequal += step != 0
        unknown += step != step
    return summed + (unequal - unknown + missing * unknown), float(d - absent - unknown)


@helper
def _sum_by_importance(
    columns: ColumnWeights, query: Array, row: Array, squared: bool, missing: float
) -> tuple[float, float]:
    """Sum as `_sum_differences` does, but count missing values, categories and shared columns by their importance."""
    summed = present = 0.0
    for c in range(len(query)):
        step, importance = abs(query[c] - row[c]), columns.importance[c]
        if step == step:
            step = step * columns.weight[c] if c < len(columns.weight) else importance * (step != 0)
            present += importance
        else:
            step = missing * importance
        summed += step * step if squared else step
    return summed, present


@inlined
def _largest_difference(columns: ColumnWeights, query: Array, row: Array, steps: Array) -> float:
    """Write each column's difference into `steps`, and return the largest.

    A numeric difference is weighted. An unequal category or a missing value counts as the column's importance.
    """
    weight, importance = columns.weight, columns.importance
    largest = np.int64(0)  # Numbers from 0 up sort as their bits do, and a maximum of integers is found in vectors.
    for c in range(len(weight)):
        step = abs(query[c] - row[c]) * weight[c]
        steps[c] = step = step if step == step else importance[c] if len(importance) else 1.0
        largest = max(largest, np.float64(step).view(np.int64))
    for at in range(np.uint64(len(weight)), np.uint64(len(query))):
        steps[at] = step = 0.0 if query[at] == row[at] else importance[at] if len(importance) else 1.0
        largest = max(largest, np.float64(step).view(np.int64))
    return np.int64(largest).view(np.float64)


def _measuring_turns(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> int:
    """Count eight columns of a pair as one turn. The reference counts too, since Python would index it in 32 bits."""
    return int(len(out) * (queries.shape[1] + 8) + reference.values.size) // 8


# The metrics. Each kernel is a `Metric.measure`.


@interpretable(_measuring_turns)
def _euclidean(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = _next_row(reference, pairs, at)
            summed, _ = _sum_differences(columns, queries, i, reference, j, True, False, 1.0)
            out[at] = rounded(
                math.sqrt(summed) if summed >= 1e-280 else _tiny_euclidean(columns.weight, queries, i, reference, j)
            )


@helper
def _tiny_euclidean(weight: Array, queries: Array, i: int, reference: Points, j: int) -> float:
    """Return the distance where squares may have underflowed. A power of two lifts them exactly."""
    summed = 0.0
    for c in range(len(weight)):
        step = (queries[i, c] - reference.values[j, c]) * weight[c] * 2.0**600
        summed += step * step if step == step else 0.0  # A missing value here has the weight 0.
    return math.sqrt(summed) * 2.0**-600


@interpretable(_measuring_turns)
def _manhattan(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = _next_row(reference, pairs, at)
            out[at] = rounded(_sum_differences(columns, queries, i, reference, j, False, False, 1.0)[0])


@interpretable(_measuring_turns)
def _cosine(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    """Measure 1 - cosine similarity as half the squared distance of the unit rows, which cancels no digits.

    A row of zeros, where it is accepted, is 1 away from every row. Back ends see it nearer, which their bounds allow.
    """
    for i in range(len(queries)):
        query_is_zero = _is_zero_row(queries, i)
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = _next_row(reference, pairs, at)
            summed, _ = _sum_differences(columns, queries, i, reference, j, True, True, 1.0)
            out[at] = 1.0 if query_is_zero or reference.factor[j] == 0 else cosine_from_sum(summed, len(columns.weight))


@inlined
def cosine_from_sum(square: float, columns: int) -> float:
    """Return the distance of unit rows whose squared differences add up to `square`."""
    return rounded(square / 2 if square > _unit_row_error(columns) ** 2 else 0.0)


@inlined
def _is_zero_row(rows: Array, i: int) -> bool:
    c = 0
    while c < rows.shape[1] and rows[i, c] == 0:
        c += 1
    return bool(c == rows.shape[1])


@inlined
def _unit_row_error(columns: int) -> float:
    """Return how far apart rounding can put the unit vectors of parallel rows, such as (3, 3) and (4, 4)."""
    return (columns + 8) * 2.0**-53


def _cosine_in_norm(distance: Array, columns: float, has_missing: bool) -> Array:
    return np.asarray(np.sqrt(2 * distance) + _unit_row_error.py_func(columns))  # type: ignore[attr-defined]


@interpretable(_measuring_turns)
def _gower(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    """Measure the mean difference over the columns that both rows have, each in units of its range."""
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = _next_row(reference, pairs, at)
            summed, present = _sum_differences(columns, queries, i, reference, j, False, False, 0.0)
            out[at] = rounded(summed / present if present else 1.0)


def _gower_in_norm(distance: Array, columns: float, has_missing: bool) -> Array:
    """Back ends divide by the number of columns only where it differs from pair to pair.

    Weighted columns count by their weights. None of those is above 1, so a back end's plain count is never less.
    """
    return distance if has_missing else distance * columns


@kernel
def _chebyshev(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    steps = np.empty(queries.shape[1])
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            out[at] = rounded(
                _largest_difference(columns, queries[i], reference.values[_next_row(reference, pairs, at)], steps)
            )


@kernel
def minkowski(p: float, columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    """Measure the p-th root of the summed p-th powers of the differences, for any p above 0."""
    steps, whole_power = np.empty(queries.shape[1]), int(min(p, MAX_POWER))
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            largest = _largest_difference(columns, queries[i], reference.values[_next_row(reference, pairs, at)], steps)
            # In units of the largest difference no power overflows, and those that underflow do not matter.
            unit, summed = largest if p > 1 and 0 < largest < np.inf else 1.0, 0.0
            for step in steps:
                summed += (step / unit) ** whole_power if whole_power == p else (step / unit) ** p
            out[at] = rounded(unit * summed ** (1 / p))


@kernel
def _hamming(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            query, row, unequal = queries[i], reference.values[_next_row(reference, pairs, at)], 0
            for c in range(len(query)):
                unequal += query[c] != row[c]
            out[at] = rounded(unequal / len(query))


@kernel
def hamming_on_bits(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    """Measure rows that `fitted.TwoValuedHamming` has packed: the words of bits, then those of third values."""
    words = queries.shape[1] // 2
    for i in range(len(queries)):
        query, third_values = queries[i], queries[i, words:]
        for at in range(pairs.start[i], pairs.start[i + 1]):
            row, unequal = reference.values[_next_row(reference, pairs, at)], 0
            for c in range(words):
                unequal += count_bits(query[c] ^ row[c] | third_values[c])
            out[at] = rounded(unequal / len(columns.weight))


@kernel
def _tanimoto(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    """Measure Tanimoto's or Jaccard's distance between rows of packed bits."""
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            query, row, both, either = queries[i], reference.values[_next_row(reference, pairs, at)], 0, 0
            for c in range(len(query)):
                both += count_bits(query[c] & row[c])
                either += count_bits(query[c] | row[c])
            out[at] = tanimoto_from_counts(both, either)


@inlined
def tanimoto_from_counts(both: int, either: int) -> float:
    """Return the distance of rows with so many bits set in both and in either. Rows of zeros are at 0, as in SciPy."""
    return rounded((either - both) / max(either, 1))


@kernel
def _haversine(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    """Measure the great-circle distance in kilometres, between rows of latitude and longitude in degrees.

    Differences are taken in degrees, so that equal steps east and west tie, and 180 is the same as -180.
    """
    for i in range(len(queries)):
        latitude, longitude, cosine = queries[i, 0], queries[i, 1], _cos_latitude(queries[i, 0])
        for at in range(pairs.start[i], pairs.start[i + 1]):
            row = reference.values[_next_row(reference, pairs, at)]
            north, east = row[0] - latitude, row[1] - longitude
            north, east = math.sin(north * (DEGREE / 2)), math.sin((east - 360 * np.rint(east / 360)) * (DEGREE / 2))
            square = north * north + cosine * _cos_latitude(np.float64(row[0])) * (east * east)
            out[at] = rounded(2 * EARTH_RADIUS * math.asin(math.sqrt(min(square, 1.0))))


@inlined
def _cos_latitude(latitude: float) -> float:
    """Return the cosine of a latitude in a way that gives exactly 0 at the poles."""
    return math.sin((90 - abs(latitude)) * DEGREE)


def _haversine_in_norm(distance: Array, columns: float, has_missing: bool) -> Array:
    """Return the chord through a globe of radius 1. The constant covers the rounding of two places on it."""
    return np.asarray(2 * np.sin(np.minimum(distance / (2 * EARTH_RADIUS), math.pi / 2)) + 1e-14)


@kernel
def _precomputed(columns: ColumnWeights, queries: Array, reference: Points, pairs: Pairs, out: Array) -> None:
    """Look distances up: column j of a query holds its distance to row j of the training input."""
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            # Without `abs`, a given -0.0 would sort first.
            out[at] = rounded(abs(np.float64(queries[i, reference.values[pairs.row[at], 0]])))


METRICS = {
    "euclidean": Metric(_euclidean, "l2"),
    "manhattan": Metric(_manhattan, "l1"),
    "cosine": Metric(_cosine, "l2", _cosine_in_norm, unit_rows=True, takes="numbers"),
    "gower": Metric(_gower, "l1", _gower_in_norm, skips_missing=True, scale="minmax"),
    "chebyshev": Metric(_chebyshev, "max"),
    "minkowski": Metric(partial(minkowski, 2.0), "power"),
    "correlation": Metric(_cosine, "l2", _cosine_in_norm, unit_rows=True, takes="varied numbers"),
    "hamming": Metric(_hamming, "l1", lambda distance, columns, has_missing: distance * columns, scale="none"),
    "tanimoto": Metric(_tanimoto, "share of bits", scale="none", takes="bits"),
    "haversine": Metric(_haversine, "sphere", _haversine_in_norm, scale="none", takes="places", needs_all_columns=True),
    "precomputed": Metric(_precomputed, "given", scale="none", takes="distances", needs_all_columns=True),
}
"""A metric that also prepares its rows in a way of its own has a subclass of `FittedMetric` in `fitted.py`."""
