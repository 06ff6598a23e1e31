"""Shortlists from float32 differences, column by column. It serves every sum, with the tightest bound."""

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

# What one column adds to a pair's sum.
SQUARE, ABSOLUTE, SQUARE_OR_PENALTY, ABSOLUTE_OR_PENALTY, ABSOLUTE_IF_PRESENT, MISMATCH, MISMATCH_IF_PRESENT = range(7)


class Differences(Exhaustive):
    name = "float32 differences"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm in ("l1", "l2")

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return True

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (4 * columns + 12) * 13 // 12  # With the sample.

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 2 * super().operations(size)

    def prepare(self, queries: Points, threads: int = 1) -> Panel:
        return Panel.of(self.metric, queries, threads=threads)

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer_sums(ColumnTerms.of(self.metric), a, b, both, *allocate_tile(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)


@kernel
def _offer_sums(terms: ColumnTerms, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_to_compare(a, b, t, both)):
            _estimate_sums(terms, a.rows.tiles[s], b.rows.tiles[t], tile)
            scan_tile(False, a, s, b, t, both, tile, hits)


@helper
def _estimate_sums(terms: ColumnTerms, a: Array, b: Array, tile: Array) -> None:
    """The sums of four rows against WIDTH others stay in registers while the columns go by."""
    d, p = len(a), terms.n_numeric
    height, width = tile.shape
    zero, one = broadcast(np.float32(0)), broadcast(np.float32(1))
    if terms.skips_missing and terms.gaps:
        _count_shared_columns(a, b, tile)
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            sums = (zero, zero, zero, zero)
            if terms.skips_missing and terms.gaps:
                sums = _add_sum_columns(ABSOLUTE_IF_PRESENT, sums, terms.unlike, a, i, b, j, 0, p)
                sums = _add_sum_columns(MISMATCH_IF_PRESENT, sums, terms.unlike, a, i, b, j, p, d)
                for row in range(4):
                    counts = load(tile, (i + row) * width + j)
                    store(tile, (i + row) * width + j, if_equal(counts, zero, one, sums[row] / counts))
                continue
            if terms.gaps and terms.squared:
                sums = _add_sum_columns(SQUARE_OR_PENALTY, sums, terms.unlike, a, i, b, j, 0, p)
            elif terms.gaps:
                sums = _add_sum_columns(ABSOLUTE_OR_PENALTY, sums, terms.unlike, a, i, b, j, 0, p)
            elif terms.squared:
                sums = _add_sum_columns(SQUARE, sums, terms.unlike, a, i, b, j, 0, p)
            else:
                sums = _add_sum_columns(ABSOLUTE, sums, terms.unlike, a, i, b, j, 0, p)
            sums = _add_sum_columns(MISMATCH, sums, terms.unlike, a, i, b, j, p, d)
            for row in range(4):
                store(tile, (i + row) * width + j, sums[row])


@helper
def _count_shared_columns(a: Array, b: Array, tile: Array) -> None:
    """The columns in which both rows have a value: those of b's row, less a's gaps among them, which are few."""
    height, width = tile.shape
    zero, one = broadcast(np.float32(0)), broadcast(np.float32(1))
    for j in range(0, width, WIDTH):
        counts = zero
        for c in range(len(b)):
            counts = counts + _load_presence(b, c * width + j)
        for i in range(height):
            store(tile, i * width + j, counts)
        for c in range(len(a)):
            has = _load_presence(b, c * width + j)
            for i in range(0, height, WIDTH):
                gaps = less_mask(_load_presence(a, c * height + i), one)
                while gaps:
                    at = (i + lowest_bit(gaps)) * width + j
                    store(tile, at, load(tile, at) - has)
                    gaps &= gaps - 1


@inlined
def _load_presence(tile: Array, at: int) -> Any:
    values = load(tile, at)
    return if_present(values, values, broadcast(np.float32(1)), broadcast(np.float32(0)))


@inlined
def _add_sum_columns(
    term: int, sums: Any, unlike: Array, a: Array, i: int, b: Array, j: int, start: int, stop: int
) -> Any:
    s0, s1, s2, s3 = sums
    for c in range(start, stop):
        (x0, x1, x2, x3), others, one = load_four_rows(a, c, i), load(b, c * b.shape[1] + j), broadcast(unlike[c])
        s0, s1 = _add_sum_term(term, s0, one, x0, others), _add_sum_term(term, s1, one, x1, others)
        s2, s3 = _add_sum_term(term, s2, one, x2, others), _add_sum_term(term, s3, one, x3, others)
    return s0, s1, s2, s3


@inlined
def _add_sum_term(term: int, summed: Any, one: Any, x: Any, y: Any) -> Any:
    step = x - y
    if term == SQUARE:
        return multiply_add(step, step, summed)
    if term == ABSOLUTE:
        return summed + abs(step)
    if term == SQUARE_OR_PENALTY:
        return summed + if_present(x, y, step * step, one)
    if term == ABSOLUTE_OR_PENALTY:
        return summed + if_present(x, y, abs(step), one)
    if term == ABSOLUTE_IF_PRESENT:
        return if_present(x, y, summed + abs(step), summed)
    if term == MISMATCH:
        return if_equal(x, y, summed, summed + one)
    return if_unequal(x, y, summed + one, summed)


SLAB_VALUES = 1 << 18


class StreamedDifferences(Differences):
    """Packs a slab of the reference rows at a time for each batch of queries, so it takes no memory of its own."""

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.points = metric, reference

    def shortlist(self, queries: Panel, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = Shortlist.empty(np.full(len(queries.group), np.inf) if limit is None else limit, capacity)
        step = max(96, SLAB_VALUES // self.metric.n_columns)
        for start in range(0, len(self.points.values), step):
            slab = self.prepare(self.points.take(slice(start, start + step)))
            self.offer(Side(queries, lists, 0), Side(slab, lists, start), both=False)
        return lists


NORM_NAMES = ("l1", "l2", "max", "power")
_SLACK = np.float32(2 * ROUNDOFF)


class SumNorm(NamedTuple):
    degree: float
    """An estimate grows as this power of the distance."""
    squared: bool


class MaxNorm(NamedTuple):
    degree: float = 1.0


class PowerNorm(NamedTuple):
    degree: float


Norm = SumNorm | MaxNorm | PowerNorm


def kernel_norm(metric: FittedMetric) -> Norm:
    if (norm := metric.definition.norm) == "power":
        assert isinstance(metric, Minkowski)
        return PowerNorm(metric.p)
    return MaxNorm() if norm == "max" else SumNorm(2.0, squared=True) if norm == "l2" else SumNorm(1.0, squared=False)


def norm_bound(metric: FittedMetric, length: Array, radius: Array) -> Array:
    """A bound on the estimate of any pair within the exact distance `radius`. `length` is as a `Panel` has it.

    Under `Largest` it is that of a sum, since no value of a row is larger than the sum of their magnitudes.

    Below p = 1 a power would blow up the rounding of the rows. So under `Powers`, each difference first loses
    2 ROUNDOFF times the magnitudes of both values: one for their rounding, and one for the subtraction. It is then at
    most the true difference, but for a last rounding. What is left is the error of each power, and of their sum.
    """
    if not isinstance(norm := kernel_norm(metric), PowerNorm):
        return difference_bound(metric, length, radius)
    with np.errstate(over="ignore"):
        summed = 2.0**POWER_SHIFT * (metric.in_norm(radius) * (1 + 2 * ROUNDOFF)) ** norm.degree
        least = metric.n_columns * 2.0**MIN_EXPONENT
        return np.asarray((summed + least) * (1 + power_error(norm.degree)) * (1 + summation_error(metric.n_columns)))


def add_column(norm: Norm, estimate: Any, x: Any, y: Any) -> Any:
    """In a kernel: an estimate, after a further column in which the rows have x and y. All are numbers, or vectors."""
    raise NotImplementedError


@overload(add_column, jit_options={"forceinline": True, "error_model": "numpy"}, strict=False)  # type: ignore[untyped-decorator]
def _overload_add_column(norm: Any, estimate: Any, x: Any, y: Any) -> Any:
    of_vectors, of_numbers = {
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
    return of_vectors if isinstance(estimate, Lanes) else of_numbers


NUMBER, NUMBER_OR_MISSING, CATEGORY = range(3)


class ChebyshevDifferences(Differences):
    name = "largest float32 differences"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "max"

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer_norms(kernel_norm(self.metric), ColumnTerms.of(self.metric), a, b, both, *allocate_tile(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return norm_bound(self.metric, queries.length, radius)


class MinkowskiDifferences(ChebyshevDifferences):
    name = "powers of float32 differences"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "power"

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 8 * super().operations(size)


@kernel
def _offer_norms(norm: Norm, terms: ColumnTerms, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_to_compare(a, b, t, both)):
            _estimate_norms(norm, terms, a.rows.tiles[s], b.rows.tiles[t], tile)
            scan_tile(False, a, s, b, t, both, tile, hits)


@helper
def _estimate_norms(norm: Norm, terms: ColumnTerms, a: Array, b: Array, tile: Array) -> None:
    (height, width), p = tile.shape, terms.n_numeric
    zero = broadcast(np.float32(0))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            four = (zero, zero, zero, zero)
            if terms.gaps:
                four = _add_norm_columns(NUMBER_OR_MISSING, norm, four, terms.unlike, a, i, b, j, 0, p)
            else:
                four = _add_norm_columns(NUMBER, norm, four, terms.unlike, a, i, b, j, 0, p)
            four = _add_norm_columns(CATEGORY, norm, four, terms.unlike, a, i, b, j, p, len(a))
            for row in range(4):
                store(tile, (i + row) * width + j, four[row])


@inlined
def _add_norm_columns(
    kind: int, norm: Norm, four: Any, unlike: Array, a: Array, i: int, b: Array, j: int, start: int, stop: int
) -> Any:
    e0, e1, e2, e3 = four
    for c in range(start, stop):
        (x0, x1, x2, x3), y, one = load_four_rows(a, c, i), load(b, c * b.shape[1] + j), broadcast(unlike[c])
        e0, e1 = _add_norm_term(kind, norm, e0, one, x0, y), _add_norm_term(kind, norm, e1, one, x1, y)
        e2, e3 = _add_norm_term(kind, norm, e2, one, x2, y), _add_norm_term(kind, norm, e3, one, x3, y)
    return e0, e1, e2, e3


@inlined
def _add_norm_term(kind: int, norm: Norm, estimate: Any, one: Any, x: Any, y: Any) -> Any:
    unlike = add_column(norm, estimate, one, broadcast(np.float32(0)))
    if kind == CATEGORY:
        return if_equal(x, y, estimate, unlike)
    numeric = add_column(norm, estimate, x, y)
    return numeric if kind == NUMBER else if_present(x, y, numeric, unlike)
