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
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.centring import centre_row
from everyk.search.backends.panels import ROUNDOFF, summing_error
from everyk.simd.compiling import kernel
from everyk.simd.integers import LINE
from everyk.simd.lanes import WIDTH, aligned, larger, load, multiply_add, nearest_whole, smaller, spread, store, total
from everyk.simd.threads import in_parts

STAGES = (16, 32, 64, 128)
"""The numbers of axes after which a pair may be given up."""
BOXED = STAGES[0]
SQUARE, LOST, CLIPPED, MARGIN = range(4)


class Rotated(NamedTuple):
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
        padded = np.append(least, np.zeros(-d % LINE, np.float32))
        return cls(metric, axes, padded, step, skew + math.sqrt(len(gram)) * summing_error(d) * (1 + skew))

    @property
    def stages(self) -> Array:
        return np.array([stage for stage in STAGES if stage <= self.axes.shape[1]])

    @property
    def box_factor(self) -> float:
        """Times a squared distance, and with a row's MARGIN, it bounds the computed gap to a box."""
        return 1.01 * (1 + self.eps) ** 2 * (1 + summing_error(BOXED))

    @property
    def allowance(self) -> float:
        """The share by which S is less than |x|^2."""
        return (1 + self.eps) ** 2 * (1 + 2 * summing_error(self.axes.shape[1])) - 1

    def rotate(self, points: Points, threads: int = 1) -> Rotated:
        (n, d), p, stages, metric = points.values.shape, self.axes.shape[1], self.stages, self.metric
        coordinates, rest, terms = (np.empty((n, width), np.float32) for width in (p, len(stages), 4))
        rounded = aligned((n, len(self.least)), np.uint8)
        out = Rotated(coordinates, rest, terms, rounded, np.empty(n, np.int64), np.empty(n), points.group)
        grown, weight = (1 + self.eps) ** 2, metric.weight * metric.gain

        def rotate_part(start: int, stop: int) -> None:
            rows, square = np.zeros((stop - start, len(self.least)), np.float32), np.empty(stop - start)
            _round(points, metric.centre, weight, self.least, np.float32(self.step), out, start, rows, square)
            np.matmul(rows[:, :d], self.axes, out=out.coordinates[start:stop])
            _rests(out.coordinates[start:stop], square * grown, stages, out.rest[start:stop])
            out.terms[start:stop, SQUARE] = square * (1 - self.allowance)
            out.terms[start:stop, MARGIN] = square * 405 * self.eps**2 + 1e-30

        in_parts(rotate_part, n, 2 * d, threads)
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
def _round(
    points: Points,
    centre: Array,
    weight: Array,
    least: Array,
    step: np.float32,
    out: Rotated,
    start: int,
    rows: Array,
    square: Array,
) -> None:
    width, flat = len(least), rows.reshape(-1)
    whole, zero, scale = np.empty(width, np.float32), spread(np.float32(0)), spread(np.float32(1) / step)
    # Placing a value among the steps takes three float32 operations, and its result is at most 255 where it counts.
    placing = math.sqrt(width) * 255 * 4 * ROUNDOFF
    for at in range(len(rows)):
        i, lost, clipped = start + at, zero, zero
        square[at], out.length[i] = centre_row(points, i, centre, weight, flat, at * width)
        for c in range(0, width, WIDTH):
            placed = (load(flat, at * width + c) - load(least, c)) * scale
            inside = smaller(larger(placed, zero), spread(np.float32(255)))
            store(whole, c, nearest_whole(inside))
            error, outside = inside - nearest_whole(inside), placed - inside
            lost, clipped = multiply_add(error, error, lost), multiply_add(outside, outside, clipped)
        rounded, summed = out.rounded[i], 0
        for c in range(width):
            rounded[c] = np.int32(whole[c])
            summed += int(np.int32(whole[c] * whole[c]))
        out.rounded_square[i] = summed
        out.terms[i, LOST] = math.sqrt(total(lost) * (1 + (width + 16) * ROUNDOFF)) + placing
        out.terms[i, CLIPPED] = math.sqrt(total(clipped))


@kernel
def _rests(coordinates: Array, square: Array, stages: Array, out: Array) -> None:
    for i in range(len(square)):
        left, row, first = square[i], coordinates[i], 0
        for stage in range(len(stages)):
            a = b = 0.0
            for c in range(np.uint64(first), np.uint64(stages[stage]), np.uint64(2)):
                a, b = a + np.float64(row[c]) ** 2, b + np.float64(row[c + np.uint64(1)]) ** 2
            left, first = left - a - b, stages[stage]
            out[i, stage] = math.sqrt(max(left, 0.0) + 1e-12 * square[i])
