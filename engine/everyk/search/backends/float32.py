"""Rows as the float32 back ends read them: centred, scaled, rounded to float32 and cut into tiles."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points, row_factor
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import SearchSize, Side
from everyk.search.shortlist import offer
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import (
    WIDTH,
    aligned_empty,
    broadcast,
    less_mask,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    narrow,
    store,
    sum_lanes,
    widen,
)
from everyk.simd.threads import map_row_ranges

ROUNDOFF = 1.01 * 2.0**-24
"""float32's relative error, with room for the float64 steps before it."""
CLIP = 1e15
"""Keeps every estimate finite. Clipping only brings rows closer, so no neighbour is lost by it."""


class ColumnTerms(NamedTuple):
    """What each column adds to an estimate."""

    n_numeric: int
    squared: bool
    skips_missing: bool
    gaps: bool
    unlike: Array
    """(d,) float32: the term of a gap or of unequal categories in each column, before any power but the square."""

    @classmethod
    def of(cls, metric: FittedMetric) -> "ColumnTerms":
        squared, skips_missing = metric.definition.norm == "l2", metric.definition.skips_missing
        importance = np.ones(metric.n_columns) if metric.importance is None else metric.importance
        unlike = (importance * min(metric.gain, CLIP)).clip(max=CLIP) ** (2 if squared else 1)
        return cls(metric.n_numeric, squared, skips_missing, metric.gaps, unlike.astype(np.float32))


class Panel(NamedTuple):
    tiles: Array
    """(tiles, d, rows in a tile)."""
    square: Array
    """Each row's squared norm, as products need it; infinite in the padding of the last tile."""
    length: Array
    """(n,) each row's norm under the metric, for the error bound."""
    group: Array

    @classmethod
    def of(cls, metric: FittedMetric, points: Points, vectors: int = 3, threads: int = 1) -> "Panel":
        """In tiles of at most `vectors` vectors of rows. Columns as long as a power of two would share cache sets."""
        n, d = points.values.shape
        count = math.ceil(n / (WIDTH * vectors))
        tile = math.ceil(n / count / WIDTH) * WIDTH
        panel = cls(
            aligned_empty((count, d, tile)), np.full(count * tile, np.inf, np.float32), np.empty(n), points.group
        )
        panel.tiles[-1] = 0
        terms, weight = ColumnTerms.of(metric), metric.weight * metric.gain
        map_row_ranges(
            lambda start, stop: _pack_panel(terms, metric.centre, weight, points, panel, start, stop), n, d, threads
        )
        return panel


def difference_bound(metric: FittedMetric, length: Array, radius: Array) -> Array:
    """A bound on the float32 sum of the differences of any pair within the exact distance `radius`.

    `length` is the query's norm after centring and scaling. The other row's is at most `length + apart`, so far-off
    rows loosen no bound. Rounding both rows to float32 moves them by at most ROUNDOFF times their norms. Summing d
    terms, in any order, errs by at most `summing_error` times the sum of their magnitudes, which is the sum itself.
    The constant covers underflow.
    """
    with np.errstate(over="ignore"):
        apart = metric.in_norm(radius)
        moved = apart + ROUNDOFF * (2 * length + apart)
        summed = moved * moved if metric.definition.norm == "l2" else moved
        return np.asarray(summed * (1 + summation_error(metric.n_columns)) + 1e-30)


def summation_error(terms: int) -> float:
    """The relative error of a float32 sum of products, with room for eight more operations."""
    return math.expm1((terms + 8) * ROUNDOFF)


@kernel
def _pack_panel(
    terms: ColumnTerms, centre: Array, weight: Array, points: Points, panel: Panel, start: int, stop: int
) -> None:
    d, width = points.values.shape[1], panel.tiles.shape[2]
    squares, lengths, factor = np.empty(WIDTH), np.empty(WIDTH), np.empty(WIDTH)
    for first in range(start, stop, WIDTH):
        rows, values = min(WIDTH, stop - first), points.values[first:]
        tile, offset = panel.tiles[first // width], first % width
        for i in range(rows):
            squares[i], lengths[i], factor[i] = 0.0, 0.0, row_factor(points, first + i)
        for c in range(terms.n_numeric):
            column = tile[c, offset:]
            for i in range(rows):
                value = (values[i, c] * factor[i] - centre[c]) * weight[c]
                small = np.float32(CLIP if value > CLIP else -CLIP if value < -CLIP else value)
                column[i] = small
                squares[i] += np.float64(small) * np.float64(small)
                lengths[i] += 0.0 if value != value else value * value if terms.squared else abs(value)
        for c in range(terms.n_numeric, d):
            for i in range(rows):
                tile[c, offset + i] = values[i, c]
        for i in range(rows):
            panel.square[first + i] = squares[i]
            panel.length[first + i] = math.sqrt(lengths[i]) if terms.squared else lengths[i]


@inlined
def centre_row(points: Points, i: int, centre: Array, weight: Array, out: Array, at: int) -> tuple[float, float]:
    """Write row i into `out` from the element `at`, with the values that a `Panel` would hold.

    Returns the squared norm of what is written, and the norm of the row before it was clipped and rounded.
    """
    d, factor = len(centre), row_factor(points, i)
    squares = lengths = broadcast(0.0)
    for c in range(0, d - WIDTH + 1, WIDTH):
        values = (widen(load(points.values, i * d + c)) * broadcast(factor) - load(centre, c)) * load(weight, c)
        small = narrow(minimum(maximum(values, broadcast(-CLIP)), broadcast(CLIP)))
        store(out, at + c, small)
        squares, lengths = multiply_add(widen(small), widen(small), squares), multiply_add(values, values, lengths)
    square, length = sum_lanes(squares), sum_lanes(lengths)
    for c in range(d - d % WIDTH, d):
        value = (points.values[i, c] * factor - centre[c]) * weight[c]
        out[at + c] = min(max(value, -CLIP), CLIP)
        square, length = square + np.float64(out[at + c]) ** 2, length + value * value
    return square, math.sqrt(length)


SAMPLED_QUERIES = 64


@dataclass(frozen=True)
class SampledPairs:
    """The first QUERIES of some sampled rows, each paired with all the others."""

    rows: Array
    """(n, d) float32, centred and scaled."""
    square: Array
    """(QUERIES, n - QUERIES) squared distances."""
    norms: Array
    """The products of both rows' norms."""
    radius: Array
    """(QUERIES, 1) about the squared distance of the last neighbour, or more."""
    within: float
    """The share of the sampled pairs that lie within `radius`, over the share that the whole search will find."""

    @classmethod
    def of(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> "SampledPairs":
        rows = centred_rows(metric, sample.take(np.random.default_rng(0).permutation(len(sample.values))))
        squares, others = np.einsum("ij,ij->i", rows, rows, dtype=float), len(rows) - SAMPLED_QUERIES
        square = (
            squares[:SAMPLED_QUERIES, None]
            + squares[SAMPLED_QUERIES:]
            - 2 * (rows[:SAMPLED_QUERIES] @ rows[SAMPLED_QUERIES:].T)
        )
        nth = min(others - 1, round(size.depth * others / size.rows))
        radius, norms = (
            np.partition(square, nth)[:, nth, None],
            np.sqrt(squares[:SAMPLED_QUERIES, None] * squares[SAMPLED_QUERIES:]),
        )
        return cls(rows, square, norms, radius, (nth + 1) / others / (size.depth / size.rows))

    def share_below(self, lower_bounds: Array, scaled: bool = True) -> float:
        """The share of all rows whose lower bound is within a query's radius. Unless `scaled`, a pessimistic one."""
        return float((lower_bounds <= self.radius).mean()) / (self.within if scaled else 1)


def centred_rows(metric: FittedMetric, points: Points) -> Array:
    """(n, d) float32, as back ends see them."""
    rows, weight = np.empty(points.values.shape, np.float32), metric.weight * metric.gain
    _centre_rows(points, metric.centre, weight, rows.reshape(-1))
    return np.nan_to_num(rows, copy=False)


@kernel
def _centre_rows(points: Points, centre: Array, weight: Array, out: Array) -> None:
    for i in range(len(points.values)):
        centre_row(points, i, centre, weight, out, i * len(centre))


def allocate_tile(a: Side, b: Side) -> tuple[Array, Array]:
    """Room for the estimates of one tile of each panel, and for what `scan` finds among them."""
    tile = aligned_empty((a.rows.tiles.shape[2], b.rows.tiles.shape[2]))
    return tile, np.empty((tile.size // WIDTH + 1, 2), np.int64)


@inlined
def load_four_rows(a: Array, c: int, i: int) -> Any:
    """Column c of four rows, each in every lane. Unsigned indices spare Numba's test for negative ones."""
    column, row, one = np.uint64(c), np.uint64(i), np.uint64(1)
    return (
        broadcast(a[column, row]),
        broadcast(a[column, row + one]),
        broadcast(a[column, row + one + one]),
        broadcast(a[column, row + one + one + one]),
    )


@inlined
def tiles_to_compare(a: Side, b: Side, t: int, both: bool) -> int:
    """A panel against itself needs only the tiles up to the diagonal."""
    return t + 1 if both and a.first == b.first else len(a.rows.tiles)


@inlined
def scan_tile(product: bool, a: Side, s: int, b: Side, t: int, both: bool, tile: Array, hits: Array) -> None:
    """First note, without a branch, the vectors that hold an estimate below a limit; then offer those few."""
    height, width = tile.shape
    top, left, found = s * height, t * width, np.uint64(0)
    rows, both = min(height, len(a.rows.length) - top), both and (a.first != b.first or s != t)
    for i in range(rows):
        square, limit = broadcast(a.rows.square[top + i]), broadcast(a.lists.limit[top + i])
        for c in range(0, width, WIDTH):
            estimates = load(tile, i * width + c)
            if product:
                estimates = multiply_add(estimates, broadcast(np.float32(-2)), load(b.rows.square, left + c) + square)
                store(tile, i * width + c, estimates)
            lanes = less_mask(estimates, limit)
            if both:
                lanes |= less_mask(estimates, load(b.lists.limit, left + c))
            hits[found, 0], hits[found, 1] = i << 32 | c, lanes
            found += np.uint64(lanes != 0)
    for hit in range(found):
        i, c, lanes = hits[hit, 0] >> 32, hits[hit, 0] & 0xFFFFFFFF, hits[hit, 1]
        while lanes:
            j = c + lowest_bit(lanes)
            lanes &= lanes - 1
            if left + j < len(b.rows.length) and a.rows.group[top + i] != b.rows.group[left + j]:
                offer(a.lists, top + i, tile[i, j], b.first + left + j)
                if both:
                    offer(b.lists, left + j, tile[i, j], a.first + top + i)
