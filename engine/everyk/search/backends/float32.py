"""What the back ends that start from float32 rows share.

A row is centred, multiplied by the metric's weights, clipped and rounded to float32. This file holds, in this order:

- the bound on the error of that rounding, on which those back ends' own proofs build;
- two ways to make such rows: in the tiles of a `Panel`, or one row at a time;
- `SampledPairs`, from which a back end judges whether it pays;
- the parts of a kernel that compares two panels tile by tile.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array, aligned_empty
from everyk.metrics.distances import Points, row_factor
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import SearchSize, Side, even_spans
from everyk.search.shortlist import offer
from everyk.search.threads import map_row_ranges
from everyk.simd.compiling import inlined, kernel
from everyk.simd.interpreting import interpretable
from everyk.simd.lanes import (
    WIDTH,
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

ROUNDOFF = 1.01 * 2.0**-24
"""The relative error of one float32 rounding, with room for the float64 steps before it."""
CLIP = 1e15
"""Values are clipped to this, to keep estimates finite. That only brings rows closer, so no neighbour is lost."""
SAMPLED_QUERIES = 64


def difference_bound(metric: FittedMetric, length: Array, radius: Array) -> Array:
    """Bound the float32 sum of the differences, or squared differences, of any pair within the exact distance `radius`.

    `length` is the norm of the query x after centring and scaling. Let y be a row within the radius, and D the radius
    in the same units, so that |x - y| <= D.

    1. By the triangle inequality, |y| <= length + D. So rows that lie far away do not loosen the bound.
    2. Rounding to float32 moves a row by at most ROUNDOFF times its norm. So the rounded rows differ by at most
       D + ROUNDOFF (2 length + D). Under the L2 norm, the estimate is the square of that.
    3. A float32 sum, in any order, errs by at most `summation_error` times the sum of its terms' magnitudes. No term is
       negative, so that is a relative error.

    The constant that is added last covers underflow.
    """
    with np.errstate(over="ignore"):
        distance = metric.in_norm(radius)
        rounded_distance = distance + ROUNDOFF * (2 * length + distance)
        estimate = rounded_distance * rounded_distance if metric.definition.norm == "l2" else rounded_distance
        return np.asarray(estimate * (1 + summation_error(metric.n_columns)) + 1e-30)


def summation_error(terms: int) -> float:
    """Return the relative error of a float32 sum of this many products, with room for eight more operations."""
    return math.expm1((terms + 8) * ROUNDOFF)


class ColumnTerms(NamedTuple):
    """What a kernel must know of the metric to work out the term that each column adds to an estimate."""

    n_numeric: int
    """The number of numeric columns, which come first. The others hold the codes of categories."""
    squared: bool
    skips_missing: bool
    """Whether an estimate is the mean over the columns in which both rows have a value, as under Gower's distance."""
    has_missing: bool
    penalty: Array
    """(d,) float32: each column's term for a missing value or unequal categories.

    It is squared already if `squared` is true, but not yet raised to a Minkowski power.
    """

    @classmethod
    def from_metric(cls, metric: FittedMetric) -> "ColumnTerms":
        squared, skips_missing = metric.definition.norm == "l2", metric.definition.skips_missing
        importance = np.ones(metric.n_columns) if metric.importance is None else metric.importance
        penalty = (importance * min(metric.gain, CLIP)).clip(max=CLIP) ** (2 if squared else 1)
        return cls(metric.n_numeric, squared, skips_missing, metric.has_missing, penalty.astype(np.float32))


class Panel(NamedTuple):
    """Float32 rows in tiles. A tile is stored column by column, so that one vector holds a column of WIDTH rows."""

    tiles: Array
    """(tiles, d, rows in a tile) float32. The last tile is padded with zeros."""
    square: Array
    """Each row's squared norm, which products need. It is infinite in the padding."""
    length: Array
    """(n,) each row's norm under the metric, before clipping and rounding, for `difference_bound`."""
    group: Array
    """(n,) each row's exclusion group."""

    @classmethod
    def pack(cls, metric: FittedMetric, points: Points, vectors: int = 3, threads: int = 1) -> "Panel":
        """Pack rows into tiles of at most `vectors` times WIDTH rows.

        `vectors` should not be a power of two, or a tile's columns would compete for the same cache sets.
        """
        n, d = points.values.shape
        n_tiles = math.ceil(n / (WIDTH * vectors))
        tile_rows = math.ceil(n / n_tiles / WIDTH) * WIDTH
        panel = cls(
            aligned_empty((n_tiles, d, tile_rows)),
            np.full(n_tiles * tile_rows, np.inf, np.float32),
            np.empty(n),
            points.group,
        )
        panel.tiles[-1] = 0
        terms, weight = ColumnTerms.from_metric(metric), metric.weight * metric.gain
        map_row_ranges(
            lambda start, stop: _pack_panel(terms, metric.centre, weight, points, panel, start, stop), n, d, threads
        )
        return panel

    def split(self, parts: int) -> list[tuple["Panel", int]]:
        """Return views of at most so many runs of tiles, each with the position of its first row."""
        height, views = self.tiles.shape[2], []
        for start, stop in even_spans(len(self.tiles), parts):
            by_row = (each[start * height : stop * height] for each in (self.square, self.length, self.group))
            views.append((Panel(self.tiles[start:stop], *by_row), start * height))
        return views


@interpretable(lambda _, centre, weight, points, *rest: points.values.size)
def _pack_panel(
    terms: ColumnTerms, centre: Array, weight: Array, points: Points, panel: Panel, start: int, stop: int
) -> None:
    """Centre, scale, clip and round the rows from `start` to `stop`, and write them into the panel."""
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
                rounded = np.float32(CLIP if value > CLIP else -CLIP if value < -CLIP else value)
                column[i] = rounded
                squares[i] += np.float64(rounded) * np.float64(rounded)
                lengths[i] += 0.0 if value != value else value * value if terms.squared else abs(value)
        for c in range(terms.n_numeric, d):
            for i in range(rows):
                tile[c, offset + i] = values[i, c]
        for i in range(rows):
            panel.square[first + i] = squares[i]
            panel.length[first + i] = math.sqrt(lengths[i]) if terms.squared else lengths[i]


def centred_rows(metric: FittedMetric, points: Points) -> Array:
    """Return rows as an (n, d) float32 array, centred, scaled and clipped as in a `Panel`."""
    rows, weight = np.empty(points.values.shape, np.float32), metric.weight * metric.gain
    _centre_rows(points, metric.centre, weight, rows.reshape(-1))
    return np.nan_to_num(rows, copy=False)


@kernel
def _centre_rows(points: Points, centre: Array, weight: Array, out: Array) -> None:
    for i in range(len(points.values)):
        centre_row(points, i, centre, weight, out, i * len(centre))


@inlined
def centre_row(points: Points, i: int, centre: Array, weight: Array, out: Array, at: int) -> tuple[float, float]:
    """Write row i into `out` from the element `at`, with the values that a `Panel` would hold.

    Return the squared norm of what is written, and the norm of the row before it was clipped and rounded.
    """
    d, factor = len(centre), row_factor(points, i)
    squares = lengths = broadcast(0.0)
    for c in range(0, d - WIDTH + 1, WIDTH):
        values = (widen(load(points.values, i * d + c)) * broadcast(factor) - load(centre, c)) * load(weight, c)
        rounded = narrow(minimum(maximum(values, broadcast(-CLIP)), broadcast(CLIP)))
        store(out, at + c, rounded)
        squares, lengths = multiply_add(widen(rounded), widen(rounded), squares), multiply_add(values, values, lengths)
    square, length = sum_lanes(squares), sum_lanes(lengths)
    for c in range(d - d % WIDTH, d):
        value = (points.values[i, c] * factor - centre[c]) * weight[c]
        out[at + c] = min(max(value, -CLIP), CLIP)
        square, length = square + np.float64(out[at + c]) ** 2, length + value * value
    return square, math.sqrt(length)


@dataclass(frozen=True)
class SampledPairs:
    """Distances within a sample of rows, from which to judge how many pairs a lower bound would let through.

    The first SAMPLED_QUERIES rows of the shuffled sample act as queries, and the others as reference rows.
    """

    rows: Array
    """(n, d) float32: the shuffled sample, centred and scaled."""
    square: Array
    """(SAMPLED_QUERIES, n - SAMPLED_QUERIES) the squared distance of each pair."""
    norms: Array
    """For each pair, the product of both rows' norms."""
    radius: Array
    """(SAMPLED_QUERIES, 1) about the squared distance of each query's last neighbour; more in a small sample."""
    oversampling: float
    """The fraction of sampled pairs within `radius`, divided by the fraction that are neighbours in the full search."""

    @classmethod
    def measure(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> "SampledPairs":
        rows = centred_rows(metric, sample.take(np.random.default_rng(0).permutation(len(sample.values))))
        squares, n_others = np.einsum("ij,ij->i", rows, rows, dtype=float), len(rows) - SAMPLED_QUERIES
        square = (
            squares[:SAMPLED_QUERIES, None]
            + squares[SAMPLED_QUERIES:]
            - 2 * (rows[:SAMPLED_QUERIES] @ rows[SAMPLED_QUERIES:].T)
        )
        nth = min(n_others - 1, round(size.depth * n_others / size.rows))
        radius = np.partition(square, nth)[:, nth, None]
        norms = np.sqrt(squares[:SAMPLED_QUERIES, None] * squares[SAMPLED_QUERIES:])
        return cls(rows, square, norms, radius, (nth + 1) / n_others / (size.depth / size.rows))

    def fraction_within_radius(self, lower_bounds: Array, scaled: bool = True) -> float:
        """Estimate the fraction of all rows whose lower bound is within a query's radius.

        Unless `scaled`, the fraction is not corrected for `oversampling`, and so is pessimistic.
        """
        return float((lower_bounds <= self.radius).mean()) / (self.oversampling if scaled else 1)


def allocate_tile(a: Side, b: Side) -> tuple[Array, Array]:
    """Return room for the estimates between one tile of each panel, and for the hits that `scan_tile` records."""
    tile = aligned_empty((a.rows.tiles.shape[2], b.rows.tiles.shape[2]))
    return tile, np.empty((tile.size // WIDTH + 1, 2), np.int64)


@inlined
def load_four_rows(a: Array, c: int, i: int) -> Any:
    """Return column c of the four rows from i, each broadcast to a vector.

    The indices are unsigned to avoid Numba's test for negative ones.
    """
    column, row, one = np.uint64(c), np.uint64(i), np.uint64(1)
    return (
        broadcast(a[column, row]),
        broadcast(a[column, row + one]),
        broadcast(a[column, row + one + one]),
        broadcast(a[column, row + one + one + one]),
    )


@inlined
def tiles_to_compare(a: Side, b: Side, t: int, both: bool) -> int:
    """Return how many of a's tiles to compare with b's tile t. A panel against itself stops at the diagonal."""
    return t + 1 if both and a.first == b.first else len(a.rows.tiles)


@inlined
def scan_tile(from_products: bool, a: Side, s: int, b: Side, t: int, both: bool, tile: Array, hits: Array) -> None:
    """Offer the pairs of a's tile s and b's tile t to the shortlists whose limits they are below.

    `tile` holds the pairs' estimates. With `from_products` it holds their dot products, which become squared distances
    here. The first loop records, without a branch, the vectors that hold an estimate below a limit. The second loop
    offers those few.
    """
    height, width = tile.shape
    top, left, n_hits = s * height, t * width, np.uint64(0)
    # A tile on the diagonal holds each of its pairs twice, once for each row, so one direction is enough.
    rows, both = min(height, len(a.rows.length) - top), both and (a.first != b.first or s != t)
    for i in range(rows):
        square, limit = broadcast(a.rows.square[top + i]), broadcast(a.lists.limit[top + i])
        for c in range(0, width, WIDTH):
            estimates = load(tile, i * width + c)
            if from_products:
                estimates = multiply_add(estimates, broadcast(np.float32(-2)), load(b.rows.square, left + c) + square)
                store(tile, i * width + c, estimates)
            lanes = less_mask(estimates, limit)
            if both:
                lanes |= less_mask(estimates, load(b.lists.limit, left + c))
            hits[n_hits, 0], hits[n_hits, 1] = i << 32 | c, lanes
            n_hits += np.uint64(lanes != 0)
    for hit in range(n_hits):
        i, c, lanes = hits[hit, 0] >> 32, hits[hit, 0] & 0xFFFFFFFF, hits[hit, 1]
        while lanes:
            j = c + lowest_bit(lanes)
            lanes &= lanes - 1
            if left + j < len(b.rows.length) and a.rows.group[top + i] != b.rows.group[left + j]:
                offer(a.lists, top + i, tile[i, j], b.first + left + j)
                if both:
                    offer(b.lists, left + j, tile[i, j], a.first + top + i)
