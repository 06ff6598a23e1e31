"""Back ends that combine the float32 differences of two rows, column by column.

They are slower than matrix products, but they handle categories and missing values, and their error bound is the
tightest. `Differences` serves the metrics that are sums, and `difference_bound` proves it. The Chebyshev and Minkowski
back ends combine the differences through a `Norm`, as the k-d tree does too, and `norm_bound` proves those.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric, Minkowski
from everyk.search.backends.backend import Exhaustive, SearchSize, Side
from everyk.search.backends.float32 import (
    ROUNDOFF,
    ColumnTerms,
    Panel,
    allocate_tile,
    difference_bound,
    load_four_rows,
    scan_tile,
    summation_error,
    tiles_to_compare,
)
from everyk.search.shortlist import Shortlist
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.interpreting import interpretable
from everyk.simd.lanes import (
    MIN_EXPONENT,
    POWER_SHIFT,
    WIDTH,
    Lanes,
    approximate_power,
    broadcast,
    if_equal,
    if_present,
    if_unequal,
    less_mask,
    load,
    lowest_bit,
    maximum,
    multiply_add,
    power_error,
    store,
)

# The terms that one column can add to a pair's sum. A missing value adds the column's penalty under OR_PENALTY, and
# nothing under IF_PRESENT. MISMATCH is for categories: it adds the penalty unless both are present and equal.
SQUARE, ABSOLUTE, SQUARE_OR_PENALTY, ABSOLUTE_OR_PENALTY, ABSOLUTE_IF_PRESENT, MISMATCH, MISMATCH_IF_PRESENT = range(7)
# The kinds of column, for the norms that are not plain sums.
NUMBER, NUMBER_OR_MISSING, CATEGORY = range(3)
NORM_NAMES = ("l1", "l2", "max", "power")
"""The norms, as metrics name them, that a `Norm` can stand for."""
_SLACK = np.float32(2 * ROUNDOFF)
"""What a difference gives up before it is raised to a power, relative to both values. See `norm_bound`."""
SLAB_VALUES = 1 << 18
"""The number of values in a slab of `StreamedDifferences`."""


class Differences(Exhaustive):
    """Estimates a distance by the sum of the absolute differences (L1) or of the squared differences (L2)."""

    name = "float32 differences"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm in ("l1", "l2")

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return True

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (4 * columns + 12) * 13 // 12  # The sample of rows adds up to a twelfth.

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 2 * super().operations(size)

    def prepare(self, queries: Points, threads: int = 1) -> Panel:
        return Panel.pack(self.metric, queries, threads=threads)

    def split_reference(self, parts: int) -> list[tuple[Any, int]]:
        return [*self.reference.split(parts)]

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer_sums(ColumnTerms.from_metric(self.metric), a, b, both, *allocate_tile(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)


class StreamedDifferences(Differences):
    """The fallback of the back ends that keep no float32 copy of the reference rows.

    For each batch of queries, it packs the reference rows again, one slab at a time. So it keeps no memory of its own.
    """

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.points, self.n_rows = metric, reference, len(reference.values)

    def shortlist(self, queries: Panel, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        return self.shortlist_streamed(queries, capacity, limit, SLAB_VALUES)


class ChebyshevDifferences(Differences):
    """Estimates a distance by the largest absolute difference."""

    name = "largest float32 differences"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "max"

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer_norms(kernel_norm(self.metric), ColumnTerms.from_metric(self.metric), a, b, both, *allocate_tile(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return norm_bound(self.metric, queries.length, radius)


class MinkowskiDifferences(ChebyshevDifferences):
    """Estimates a distance by the sum of the differences' p-th powers, in the same kernel as Chebyshev's."""

    name = "powers of float32 differences"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "power"

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 8 * super().operations(size)


@interpretable(lambda terms, a, b, *_: a.rows.square.size * b.rows.square.size * (len(terms.penalty) + 24) // 24)
def _offer_sums(terms: ColumnTerms, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_to_compare(a, b, t, both)):
            _estimate_sums(terms, a.rows.tiles[s], b.rows.tiles[t], tile)
            scan_tile(False, a, s, b, t, both, tile, hits)


@helper
def _estimate_sums(terms: ColumnTerms, a: Array, b: Array, tile: Array) -> None:
    """Write into `tile` the estimate for each pair of a row of tile `a` and a row of tile `b`.

    The sums of four rows against WIDTH others stay in registers while the columns go by.
    """
    d, p = len(a), terms.n_numeric
    height, width = tile.shape
    zero, one = broadcast(np.float32(0)), broadcast(np.float32(1))
    if terms.skips_missing and terms.has_missing:
        _count_shared_columns(a, b, tile)
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            sums = (zero, zero, zero, zero)
            if terms.skips_missing and terms.has_missing:
                sums = _add_sum_columns(ABSOLUTE_IF_PRESENT, sums, terms.penalty, a, i, b, j, 0, p)
                sums = _add_sum_columns(MISMATCH_IF_PRESENT, sums, terms.penalty, a, i, b, j, p, d)
                for row in range(4):
                    counts = load(tile, (i + row) * width + j)
                    store(tile, (i + row) * width + j, if_equal(counts, zero, one, sums[row] / counts))
                continue
            if terms.has_missing and terms.squared:
                sums = _add_sum_columns(SQUARE_OR_PENALTY, sums, terms.penalty, a, i, b, j, 0, p)
            elif terms.has_missing:
                sums = _add_sum_columns(ABSOLUTE_OR_PENALTY, sums, terms.penalty, a, i, b, j, 0, p)
            elif terms.squared:
                sums = _add_sum_columns(SQUARE, sums, terms.penalty, a, i, b, j, 0, p)
            else:
                sums = _add_sum_columns(ABSOLUTE, sums, terms.penalty, a, i, b, j, 0, p)
            sums = _add_sum_columns(MISMATCH, sums, terms.penalty, a, i, b, j, p, d)
            for row in range(4):
                store(tile, (i + row) * width + j, sums[row])


@helper
def _count_shared_columns(a: Array, b: Array, tile: Array) -> None:
    """Write into `tile`, for each pair, the number of columns in which both rows have a value.

    It counts the values of b's row, and then subtracts those that a's row lacks, since missing values are few.
    """
    height, width = tile.shape
    zero, one = broadcast(np.float32(0)), broadcast(np.float32(1))
    for j in range(0, width, WIDTH):
        counts = zero
        for c in range(len(b)):
            counts = counts + _load_presence(b, c * width + j)
        for i in range(height):
            store(tile, i * width + j, counts)
        for c in range(len(a)):
            present = _load_presence(b, c * width + j)
            for i in range(0, height, WIDTH):
                missing = less_mask(_load_presence(a, c * height + i), one)
                while missing:
                    at = (i + lowest_bit(missing)) * width + j
                    store(tile, at, load(tile, at) - present)
                    missing &= missing - 1


@inlined
def _load_presence(tile: Array, at: int) -> Any:
    """Load a vector that has 1 for each value that is present, and 0 for each that is missing."""
    values = load(tile, at)
    return if_present(values, values, broadcast(np.float32(1)), broadcast(np.float32(0)))


@inlined
def _add_sum_columns(
    term: int, sums: Any, penalties: Array, a: Array, i: int, b: Array, j: int, start: int, stop: int
) -> Any:
    """Add the columns from `start` to `stop` to the sums of a's four rows from i against b's WIDTH rows from j."""
    s0, s1, s2, s3 = sums
    for c in range(start, stop):
        (x0, x1, x2, x3), y, penalty = (load_four_rows(a, c, i), load(b, c * b.shape[1] + j), broadcast(penalties[c]))
        s0, s1 = _add_sum_term(term, s0, penalty, x0, y), _add_sum_term(term, s1, penalty, x1, y)
        s2, s3 = _add_sum_term(term, s2, penalty, x2, y), _add_sum_term(term, s3, penalty, x3, y)
    return s0, s1, s2, s3


@inlined
def _add_sum_term(term: int, summed: Any, penalty: Any, x: Any, y: Any) -> Any:
    difference = x - y
    if term == SQUARE:
        return multiply_add(difference, difference, summed)
    if term == ABSOLUTE:
        return summed + abs(difference)
    if term == SQUARE_OR_PENALTY:
        return summed + if_present(x, y, difference * difference, penalty)
    if term == ABSOLUTE_OR_PENALTY:
        return summed + if_present(x, y, abs(difference), penalty)
    if term == ABSOLUTE_IF_PRESENT:
        return if_present(x, y, summed + abs(difference), summed)
    if term == MISMATCH:
        return if_equal(x, y, summed, summed + penalty)
    return if_unequal(x, y, summed + penalty, summed)


class SumNorm(NamedTuple):
    """The L1 or the squared L2 norm."""

    degree: float
    """The power of the distance to which an estimate is proportional. Every `Norm` has this field."""
    squared: bool


class MaxNorm(NamedTuple):
    """The largest absolute difference."""

    degree: float = 1.0


class PowerNorm(NamedTuple):
    """The sum of the absolute differences, each raised to the power `degree`."""

    degree: float


Norm = SumNorm | MaxNorm | PowerNorm
"""How differences combine into an estimate. Each norm is a type, so a kernel is compiled only for those in use."""


def kernel_norm(metric: FittedMetric) -> Norm:
    """Return a metric's norm in the form that kernels take."""
    name = metric.definition.norm
    if name == "power":
        assert isinstance(metric, Minkowski)
        return PowerNorm(metric.p)
    if name == "max":
        return MaxNorm()
    return SumNorm(2.0, squared=True) if name == "l2" else SumNorm(1.0, squared=False)


def norm_bound(metric: FittedMetric, length: Array, radius: Array) -> Array:
    """Bound the estimate of any pair within the exact distance `radius`. `length` is the query's, from its `Panel`.

    For a `SumNorm` this is `difference_bound`. That also holds for a `MaxNorm`, where `length` is the query's L1 norm,
    since no value of a row is larger than the sum of their magnitudes.

    A `PowerNorm` needs its own proof, because a power below 1 would magnify the rounding of the rows.

    1. `add_column` first shrinks each difference by 2 ROUNDOFF (|x| + |y|): one ROUNDOFF for the rounding of the two
       values, and one for the subtraction. The result is at most the true difference, apart from one last rounding.
    2. So the exact sum of the powers is at most (radius (1 + 2 ROUNDOFF))^p, with the radius in the rows' units.
    3. `approximate_power` multiplies each power by 2^POWER_SHIFT, lifts it to 2^MIN_EXPONENT if it is smaller, and errs
       by at most `power_error`. Adding up the powers errs by at most `summation_error`.
    """
    norm = kernel_norm(metric)
    if not isinstance(norm, PowerNorm):
        return difference_bound(metric, length, radius)
    with np.errstate(over="ignore"):
        summed = 2.0**POWER_SHIFT * (metric.in_norm(radius) * (1 + 2 * ROUNDOFF)) ** norm.degree
        underflow = metric.n_columns * 2.0**MIN_EXPONENT
        return np.asarray(
            (summed + underflow) * (1 + power_error(norm.degree)) * (1 + summation_error(metric.n_columns))
        )


def add_column(norm: Norm, estimate: Any, x: Any, y: Any) -> Any:
    """Return `estimate` updated for one more column, in which the rows have the values x and y.

    Only kernels can call this, through the overload below. The arguments are all scalars or all vectors.
    """
    raise NotImplementedError


@overload(add_column, jit_options={"forceinline": True, "error_model": "numpy"}, strict=False)  # type: ignore[untyped-decorator]
def _overload_add_column(norm: Any, estimate: Any, x: Any, y: Any) -> Any:
    """Give Numba the body of `add_column` for the type of the norm, and for vectors or scalars."""
    for_vectors, for_scalars = {
        SumNorm: (
            lambda norm, estimate, x, y: (
                multiply_add(x - y, x - y, estimate) if norm.squared else estimate + abs(x - y)
            ),
            lambda norm, estimate, x, y: estimate + ((x - y) * (x - y) if norm.squared else abs(x - y)),
        ),
        MaxNorm: (lambda norm, estimate, x, y: maximum(estimate, abs(x - y)),) * 2,
        PowerNorm: (
            lambda norm, estimate, x, y: (
                estimate
                + approximate_power(
                    multiply_add(abs(x) + abs(y), broadcast(-_SLACK), abs(x - y)), broadcast(np.float32(norm.degree))
                )
            ),
            lambda norm, estimate, x, y: (
                estimate + approximate_power(abs(x - y) - (abs(x) + abs(y)) * _SLACK, np.float32(norm.degree))
            ),
        ),
    }[norm.instance_class]
    return for_vectors if isinstance(estimate, Lanes) else for_scalars


@kernel
def _offer_norms(norm: Norm, terms: ColumnTerms, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_to_compare(a, b, t, both)):
            _estimate_norms(norm, terms, a.rows.tiles[s], b.rows.tiles[t], tile)
            scan_tile(False, a, s, b, t, both, tile, hits)


@helper
def _estimate_norms(norm: Norm, terms: ColumnTerms, a: Array, b: Array, tile: Array) -> None:
    """Write into `tile` the estimate under `norm` for each pair of a row of tile `a` and a row of tile `b`."""
    (height, width), p = tile.shape, terms.n_numeric
    zero = broadcast(np.float32(0))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            estimates = (zero, zero, zero, zero)
            if terms.has_missing:
                estimates = _add_norm_columns(NUMBER_OR_MISSING, norm, estimates, terms.penalty, a, i, b, j, 0, p)
            else:
                estimates = _add_norm_columns(NUMBER, norm, estimates, terms.penalty, a, i, b, j, 0, p)
            estimates = _add_norm_columns(CATEGORY, norm, estimates, terms.penalty, a, i, b, j, p, len(a))
            for row in range(4):
                store(tile, (i + row) * width + j, estimates[row])


@inlined
def _add_norm_columns(
    kind: int, norm: Norm, estimates: Any, penalties: Array, a: Array, i: int, b: Array, j: int, start: int, stop: int
) -> Any:
    """Add the columns from `start` to `stop` to the estimates of a's four rows from i against b's WIDTH rows from j."""
    e0, e1, e2, e3 = estimates
    for c in range(start, stop):
        (x0, x1, x2, x3), y, penalty = load_four_rows(a, c, i), load(b, c * b.shape[1] + j), broadcast(penalties[c])
        e0, e1 = _add_norm_term(kind, norm, e0, penalty, x0, y), _add_norm_term(kind, norm, e1, penalty, x1, y)
        e2, e3 = _add_norm_term(kind, norm, e2, penalty, x2, y), _add_norm_term(kind, norm, e3, penalty, x3, y)
    return e0, e1, e2, e3


@inlined
def _add_norm_term(kind: int, norm: Norm, estimate: Any, penalty: Any, x: Any, y: Any) -> Any:
    penalised = add_column(norm, estimate, penalty, broadcast(np.float32(0)))
    if kind == CATEGORY:
        return if_equal(x, y, estimate, penalised)
    numeric = add_column(norm, estimate, x, y)
    return numeric if kind == NUMBER else if_present(x, y, numeric, penalised)
