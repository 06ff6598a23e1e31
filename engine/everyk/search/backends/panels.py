"""Rows as the float32 back ends read them: centred, scaled, rounded to float32 and cut into tiles."""

import math
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points, factor_of
from everyk.simd.compiling import kernel
from everyk.simd.lanes import WIDTH, aligned
from everyk.simd.threads import in_parts

ROUNDOFF = 1.01 * 2.0**-24
"""float32's relative error, with room for the float64 steps before it."""
CLIP = 1e15
"""Keeps every estimate finite. Clipping only brings rows closer, so no neighbour is lost by it."""


class Terms(NamedTuple):
    """What each column adds to an estimate."""

    n_numeric: int
    squared: bool
    skips_missing: bool
    gaps: bool
    unlike: Array
    """(d,) float32: the term of a gap or of unequal categories in each column, before any power but the square."""

    @classmethod
    def of(cls, metric: FittedMetric) -> "Terms":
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
        panel = cls(aligned((count, d, tile)), np.full(count * tile, np.inf, np.float32), np.empty(n), points.group)
        panel.tiles[-1] = 0
        terms, weight = Terms.of(metric), metric.weight * metric.gain
        in_parts(lambda start, stop: _pack(terms, metric.centre, weight, points, panel, start, stop), n, d, threads)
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
        return np.asarray(summed * (1 + summing_error(metric.n_columns)) + 1e-30)


def summing_error(terms: int) -> float:
    """The relative error of a float32 sum of products, with room for eight more operations."""
    return math.expm1((terms + 8) * ROUNDOFF)


@kernel
def _pack(terms: Terms, centre: Array, weight: Array, points: Points, panel: Panel, start: int, stop: int) -> None:
    d, width = points.values.shape[1], panel.tiles.shape[2]
    squares, lengths, factor = np.empty(WIDTH), np.empty(WIDTH), np.empty(WIDTH)
    for first in range(start, stop, WIDTH):
        rows, values = min(WIDTH, stop - first), points.values[first:]
        tile, offset = panel.tiles[first // width], first % width
        for i in range(rows):
            squares[i], lengths[i], factor[i] = 0.0, 0.0, factor_of(points, first + i)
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
