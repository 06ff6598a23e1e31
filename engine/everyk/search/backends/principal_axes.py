"""Rows turned onto their principal axes, and rounded to bytes, with lower bounds on their distances.

Let x be a centred float32 row, Q the orthonormal matrix nearest to the p stored axes, and z the computed coordinates.
Then |z - Q'x| <= eps |x|, where eps covers how far the axes are from Q, and a float32 sum of d products in each of p
coordinates. Write g = 2 eps + eps^2, and z_c for the first c coordinates.

**Stages.** What lies outside c axes is no longer than R, with R^2 = (1 + g) |x|^2 - |z_c|^2. By Cauchy-Schwarz,
x.y <= z_c.z'_c + R R' + g |x| |y|. So S + S' - 2 (z_c.z'_c + R R') is at most |x - y|^2, where S = (1 - g) |x|^2, less
what covers the float32 sum of those terms, whose magnitudes add up to at most 2 (1 + g) (|x|^2 + |y|^2).

**Boxes.** |z - z'| <= |x - y| + eps (|x| + |y|) <= (1 + eps) |x - y| + 2 eps |x|. As (a + b)^2 <= 1.01 a^2 + 101 b^2,
the squared gap from z to a box around z' is at most 1.01 (1 + eps)^2 |x - y|^2 + 404 eps^2 |x|^2, before its rounding.

**Bytes.** Each column is clipped to 255 steps and rounded. Clipping brings no two rows further apart, so the distance
in bytes is at most |x - y| plus the lengths of what both rows lost by rounding.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.float32 import ROUNDOFF, centre_row, summation_error
from everyk.simd.compiling import inlined, kernel
from everyk.simd.integers import CACHE_LINE, quickselect
from everyk.simd.lanes import (
    WIDTH,
    aligned_empty,
    broadcast,
    load,
    maximum,
    minimum,
    multiply_add,
    round_lanes,
    store,
    sum_lanes,
)
from everyk.simd.threads import map_row_ranges, run_on_threads

STAGES = (16, 32, 64, 128)
"""The numbers of axes after which a pair may be given up."""
BOX_AXES = STAGES[0]
SQUARE, RESIDUAL, CLIPPED, BOX_MARGIN = range(4)


class RotatedRows(NamedTuple):
    coordinates: Array
    """(n, p) float32."""
    rest: Array
    """(n, stages) R."""
    terms: Array
    """(n, 4) float32: S; the lengths lost to rounding and to clipping, in steps; and the boxes' term in |x|^2."""
    rounded: Array
    """(n, columns with padding) uint8."""
    rounded_square: Array
    """(n,) int64."""
    length: Array
    """(n,) for `difference_bound`."""
    group: Array


@dataclass(frozen=True)
class Rotation:
    metric: FittedMetric
    axes: Array
    """(d, p) float32. Columns past the d-th are zero."""
    least: Array
    """(columns with padding,) the value of the byte 0."""
    step: float
    eps: float

    @classmethod
    def of(cls, metric: FittedMetric, rows: Array) -> "Rotation":
        """Fitted to a sample of centred float32 rows. Any axes give exact results; good ones give them fast."""
        d, norms = rows.shape[1], np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float))
        usual = float(np.quantile(norms, 0.95)) or 1.0
        tamed = rows * (1 / np.maximum(norms, usual)).astype(np.float32)[:, None]  # No outlier gets an axis.
        axes = _principal_axes(tamed - tamed.mean(axis=0))
        gram = axes.T.astype(float) @ axes
        skew = float(np.linalg.norm(gram - np.diag(np.arange(len(gram)) < d))) + 1e-12
        ordinary = rows[norms <= 2 * usual]
        least, greatest = ordinary.min(axis=0), ordinary.max(axis=0)
        step = float(np.float32(max(float((greatest - least).max()) / 255, 1e-18)))
        padded = np.append(least, np.zeros(-d % CACHE_LINE, np.float32))
        return cls(metric, axes, padded, step, skew + math.sqrt(len(gram)) * summation_error(d) * (1 + skew))

    @property
    def stages(self) -> Array:
        return np.array([stage for stage in STAGES if stage <= self.axes.shape[1]])

    @property
    def box_factor(self) -> float:
        """Times a squared distance, and with a row's MARGIN, it bounds the computed gap to a box."""
        return 1.01 * (1 + self.eps) ** 2 * (1 + summation_error(BOX_AXES))

    @property
    def allowance(self) -> float:
        """The share by which S is less than |x|^2."""
        return (1 + self.eps) ** 2 * (1 + 2 * summation_error(self.axes.shape[1])) - 1

    def rotate(self, points: Points, threads: int = 1) -> RotatedRows:
        (n, d), p, stages, metric = points.values.shape, self.axes.shape[1], self.stages, self.metric
        coordinates, rest, terms = (np.empty((n, width), np.float32) for width in (p, len(stages), 4))
        rounded = aligned_empty((n, len(self.least)), np.uint8)
        out = RotatedRows(coordinates, rest, terms, rounded, np.empty(n, np.int64), np.empty(n), points.group)
        grown, weight = (1 + self.eps) ** 2, metric.weight * metric.gain

        def rotate_part(start: int, stop: int) -> None:
            rows, square = np.zeros((stop - start, len(self.least)), np.float32), np.empty(stop - start)
            _centre_and_quantise(
                points, metric.centre, weight, self.least, np.float32(self.step), out, start, rows, square
            )
            np.matmul(rows[:, :d], self.axes, out=out.coordinates[start:stop])
            _tail_norms(out.coordinates[start:stop], square * grown, stages, out.rest[start:stop])
            out.terms[start:stop, SQUARE] = square * (1 - self.allowance)
            out.terms[start:stop, BOX_MARGIN] = square * 405 * self.eps**2 + 1e-30

        map_row_ranges(rotate_part, n, 2 * d, threads)
        return out


def _principal_axes(rows: Array) -> Array:
    """By subspace iteration: as many as the first stage that leaves under a hundredth of the variance, or the last."""
    d = rows.shape[1]
    axes = np.random.default_rng(0).standard_normal((d, min(d, STAGES[-1] + 16)), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
    placed = rows @ axes
    variance, turn = np.linalg.eigh((placed.T @ placed).astype(float))
    left = float((rows * rows).sum()) * 0.99 - np.cumsum(variance[::-1])
    count = next((stage for stage in STAGES if stage >= d or left[stage - 1] <= 0), STAGES[-1])
    return np.pad((axes @ turn[:, ::-1])[:, :count], ((0, 0), (0, max(0, count - d)))).astype(np.float32, order="C")


@kernel
def _centre_and_quantise(
    points: Points,
    centre: Array,
    weight: Array,
    least: Array,
    step: np.float32,
    out: RotatedRows,
    start: int,
    rows: Array,
    square: Array,
) -> None:
    width, flat = len(least), rows.reshape(-1)
    whole, zero, scale = np.empty(width, np.float32), broadcast(np.float32(0)), broadcast(np.float32(1) / step)
    # Placing a value among the steps takes three float32 operations, and its result is at most 255 where it counts.
    placing = math.sqrt(width) * 255 * 4 * ROUNDOFF
    for at in range(len(rows)):
        i, lost, clipped = start + at, zero, zero
        square[at], out.length[i] = centre_row(points, i, centre, weight, flat, at * width)
        for c in range(0, width, WIDTH):
            placed = (load(flat, at * width + c) - load(least, c)) * scale
            inside = minimum(maximum(placed, zero), broadcast(np.float32(255)))
            store(whole, c, round_lanes(inside))
            error, outside = inside - round_lanes(inside), placed - inside
            lost, clipped = multiply_add(error, error, lost), multiply_add(outside, outside, clipped)
        rounded, summed = out.rounded[i], 0
        for c in range(width):
            rounded[c] = np.int32(whole[c])
            summed += int(np.int32(whole[c] * whole[c]))
        out.rounded_square[i] = summed
        out.terms[i, RESIDUAL] = math.sqrt(sum_lanes(lost) * (1 + (width + 16) * ROUNDOFF)) + placing
        out.terms[i, CLIPPED] = math.sqrt(sum_lanes(clipped))


@kernel
def _tail_norms(coordinates: Array, square: Array, stages: Array, out: Array) -> None:
    for i in range(len(square)):
        left, row, first = square[i], coordinates[i], 0
        for stage in range(len(stages)):
            a = b = 0.0
            for c in range(np.uint64(first), np.uint64(stages[stage]), np.uint64(2)):
                a, b = a + np.float64(row[c]) ** 2, b + np.float64(row[c + np.uint64(1)]) ** 2
            left, first = left - a - b, stages[stage]
            out[i, stage] = math.sqrt(max(left, 0.0) + 1e-12 * square[i])


PADDING_BOX = 1e18
"""Where the boxes of the padding lie."""


class Leaves(NamedTuple):
    tiles: Array
    """(leaves, 1 + p + stages, WIDTH): -S / 2, then each stage's coordinates and its R. Padding has an infinite S."""
    stages: Array
    row: Array
    """(n,) the rows in the order of the leaves."""
    leaf_boxes: Array
    """(branches, BOXED, 2, WIDTH): the least and the greatest coordinates in each leaf."""
    branch_boxes: Array
    """The same for each WIDTH branches."""
    terms: Array
    rest: Array
    group: Array
    rounded_square: Array
    rounded: Array
    """As in `Rotated`, with the last stage's `rest` alone. All but `rounded` are in the order of the leaves."""

    @classmethod
    def of(cls, rows: RotatedRows, order: Array, stages: Array, threads: int) -> "Leaves":
        n, p = rows.coordinates.shape
        count, branches = math.ceil(n / WIDTH), math.ceil(n / BRANCH_ROWS)
        tiles, boxes = (
            aligned_empty((count, 1 + p + len(stages), WIDTH)),
            np.full((branches * WIDTH, BOX_AXES, 2), PADDING_BOX, np.float32),
        )
        tiles[-1], tiles[-1, 0] = 0, -np.inf
        map_row_ranges(lambda start, stop: _fill_leaves(rows, order, stages, tiles, boxes, start, stop), n, p, threads)
        starts, outer = (
            np.arange(0, count, WIDTH),
            np.full((math.ceil(branches / WIDTH) * WIDTH, BOX_AXES, 2), PADDING_BOX, np.float32),
        )
        outer[:branches, :, 0] = np.minimum.reduceat(boxes[:count, :, 0], starts)
        outer[:branches, :, 1] = np.maximum.reduceat(boxes[:count, :, 1], starts)
        inner, outer = (each.reshape(-1, WIDTH, BOX_AXES, 2).transpose(0, 2, 3, 1).copy() for each in (boxes, outer))
        ordered = (each.take(order, axis=0) for each in (rows.terms, rows.rest[:, -1], rows.group, rows.rounded_square))
        return cls(tiles, stages, order, inner, outer, *ordered, rows.rounded)  # type: ignore[call-arg]


@kernel
def _fill_leaves(
    rows: RotatedRows, order: Array, stages: Array, tiles: Array, boxes: Array, start: int, stop: int
) -> None:
    for first in range(start, stop, WIDTH):
        tile, box, members = tiles[first // WIDTH], boxes[first // WIDTH], order[first : min(first + WIDTH, stop)]
        for lane in range(len(members)):
            row, done = members[lane], 0
            tile[0, lane], own = np.float32(-0.5) * rows.terms[row, SQUARE], rows.coordinates[row]
            for stage in range(len(stages)):
                lines = tile[1 + stage :]
                for c in range(np.uint64(done), np.uint64(stages[stage])):
                    lines[c, lane] = own[c]
                done = stages[stage]
                lines[done, lane] = rows.rest[row, stage]
        for c in range(BOX_AXES):
            least = greatest = tile[1 + c, 0]
            for lane in range(len(members)):
                least, greatest = min(least, tile[1 + c, lane]), max(greatest, tile[1 + c, lane])
            box[c, 0], box[c, 1] = least, greatest


BRANCH_ROWS = WIDTH * WIDTH
"""Rows in a branch, which is WIDTH leaves of WIDTH rows."""


def spatial_order(values: Array, columns: int, threads: int = 1) -> Array:
    """The positions of float32 rows, halved again and again at the median of the most varied of their first `columns`.

    No cut falls inside a leaf, nor inside a branch while there are several.
    """
    keys, parts = np.arange(len(values)), [(0, len(values))]
    while len(parts) < 2 * threads - 1 and len(values) >= 16 * BRANCH_ROWS * len(parts):
        cuts = run_on_threads(
            [partial(_split_at_median, values, columns, keys, *part, False) for part in parts], threads
        )
        parts = [half for (start, stop), cut in zip(parts, cuts, strict=True) for half in ((start, cut), (cut, stop))]
    run_on_threads([partial(_split_at_median, values, columns, keys, *part, True) for part in parts], threads)
    return keys.astype(np.int32)  # The low half of a key is its row.


@kernel
def _split_at_median(values: Array, columns: int, keys: Array, start: int, stop: int, again: bool) -> int:
    """Returns the last cut, which is the only one unless the halves are halved `again`."""
    stack, height, cut, bits = np.empty((64, 2), np.int64), 1, stop, values.view(np.int32)
    stack[0, 0], stack[0, 1] = start, stop
    while height:
        height -= 1
        start, stop = stack[height, 0], stack[height, 1]
        if stop - start <= WIDTH:
            continue
        part, unit = keys[start:stop], BRANCH_ROWS if stop - start > BRANCH_ROWS else WIDTH
        column = np.uint64(_most_varied_column(values, columns, part))
        for at in range(len(part)):
            row = np.uint64(part[at] & 0xFFFFFFFF)
            value = np.int64(bits[row, column])
            part[at] = (value ^ (value >> 63 & 0x7FFFFFFF)) << 32 | np.int64(row)  # Negative floats sort backwards.
        cut = start + ((len(part) + unit - 1) // unit + 1) // 2 * unit
        quickselect(part, len(part), cut - start)
        if again:
            stack[height, 0], stack[height, 1], stack[height + 1, 0], stack[height + 1, 1] = cut, stop, start, cut
            height += 2
    return cut


@inlined
def _most_varied_column(values: Array, columns: int, part: Array) -> int:
    step, best, most = max(1, len(part) // 48), 0, -1.0
    for c in range(columns):
        origin, count, summed, squares = values[part[0] & 0xFFFFFFFF, c], 0, 0.0, 0.0
        for at in range(0, len(part), step):
            value = np.float64(values[np.uint64(part[np.uint64(at)] & 0xFFFFFFFF), np.uint64(c)] - origin)
            count, summed, squares = count + 1, summed + value, squares + value * value
        if squares - summed * summed / count > most:
            best, most = c, squares - summed * summed / count
    return best
