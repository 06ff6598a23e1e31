"""The rows as `pruned.py` searches them, and the proofs of its three lower bounds on a distance.

A `Rotation` projects rows onto their principal axes, and also quantises them to bytes. `Leaves` holds such rows in
spatial order, with bounding boxes.

Let x and y be centred float32 rows, Q the orthonormal matrix nearest to the p stored axes, and z_x the computed
coordinates of x. Then |z_x - Q^T x| <= eps |x|. Here eps covers how far the stored axes are from Q, and the float32 sum
of d products in each of the p coordinates. Write g = 2 eps + eps^2.

**Stages.** Take only the first few coordinates, in z_x and z_y. Call the part of x outside those axes its *tail*.

1. Squared norms and dot products of the computed coordinates err by at most g |x|^2 and g |x| |y|. So the tail of x is
   no longer than R_x, where R_x^2 = (1 + g) |x|^2 - |z_x|^2.
2. By Cauchy-Schwarz on the tails, x.y <= z_x.z_y + R_x R_y + g |x| |y|.
3. As 2 |x| |y| <= |x|^2 + |y|^2, it follows that |x - y|^2 >= S_x + S_y - 2 (z_x.z_y + R_x R_y), where
   S_x = (1 - g) |x|^2.
4. The magnitudes of those terms add up to at most 2 (1 + g) (|x|^2 + |y|^2). S_x is stored smaller still, by enough to
   cover their float32 sum.

**Boxes.** A box holds the first BOX_AXES coordinates of some rows, among them z_y.

1. |z_x - z_y| <= |x - y| + eps (|x| + |y|). As |y| <= |x| + |x - y|, that is at most (1 + eps) |x - y| + 2 eps |x|.
2. For any a and b, (a + b)^2 <= 1.01 a^2 + 101 b^2. So the squared distance from z_x to the box is at most
   1.01 (1 + eps)^2 |x - y|^2 + 404 eps^2 |x|^2, before its own rounding.

**Bytes.** Each original column is clipped to a range of 255 steps, and rounded to a whole step. Clipping moves no two
rows further apart. So the distance between two rows of bytes is at most |x - y| plus both rows' *residuals*, the
lengths of what they lost by rounding.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from everyk.arrays import CACHE_LINE, Array, aligned_empty
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.float32 import ROUNDOFF, centre_row, summation_error
from everyk.search.threads import map_row_ranges, run_on_threads
from everyk.simd.compiling import inlined, kernel
from everyk.simd.integers import quickselect
from everyk.simd.lanes import WIDTH, broadcast, load, maximum, minimum, multiply_add, round_lanes, store, sum_lanes

STAGES = (16, 32, 64, 128)
"""The numbers of axes after which a pair may be dropped."""
BOX_AXES = STAGES[0]
"""The number of leading axes that bounding boxes and the spatial order use."""
# What is stored for each row: S_x; the lengths that quantising lost to rounding and to clipping, in steps; and the
# term in |x|^2 of the bound for boxes.
SQUARE, RESIDUAL, CLIPPED, BOX_MARGIN = range(4)
BRANCH_ROWS = WIDTH * WIDTH
"""The number of rows in a branch, which has WIDTH leaves of WIDTH rows each."""
PADDING_BOX = 1e18
"""The coordinate of the boxes that pad a vector of boxes, far from every row."""


class RotatedRows(NamedTuple):
    """Rows on the principal axes and as bytes, with the terms of their lower bounds."""

    coordinates: Array
    """(n, p) float32: z_x."""
    tail: Array
    """(n, stages) R_x after each stage."""
    terms: Array
    """(n, 4) float32, indexed by SQUARE, RESIDUAL, CLIPPED and BOX_MARGIN."""
    quantised: Array
    """(n, columns with padding) uint8: the original columns as bytes."""
    quantised_square: Array
    """(n,) int64: the squared norm of each row of bytes."""
    length: Array
    """(n,) each row's norm before clipping and rounding, for `difference_bound`."""
    group: Array


@dataclass(frozen=True)
class Rotation:
    """The principal axes of the reference rows, and the grid on which rows are quantised."""

    metric: FittedMetric
    axes: Array
    """(d, p) float32. If p exceeds d, the axes past the d-th are zero."""
    origin: Array
    """For each column, with padding, the value that the byte 0 stands for."""
    step: float
    """The difference that one unit of a byte stands for, in every column."""
    eps: float
    """The relative error of the coordinates, as the module's proof defines it."""

    @classmethod
    def fit(cls, metric: FittedMetric, rows: Array) -> "Rotation":
        """Fit to a sample of centred float32 rows. Any axes give exact results; good ones give them fast."""
        d, norms = rows.shape[1], np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float))
        typical = float(np.quantile(norms, 0.95)) or 1.0
        capped = rows * (1 / np.maximum(norms, typical)).astype(np.float32)[:, None]  # So no outlier gets an axis.
        axes = _principal_axes(capped - capped.mean(axis=0))
        gram = axes.T.astype(float) @ axes
        skew = float(np.linalg.norm(gram - np.diag(np.arange(len(gram)) < d))) + 1e-12
        ordinary = rows[norms <= 2 * typical]
        lowest, highest = ordinary.min(axis=0), ordinary.max(axis=0)
        step = float(np.float32(max(float((highest - lowest).max()) / 255, 1e-18)))
        origin = np.append(lowest, np.zeros(-d % CACHE_LINE, np.float32))
        return cls(metric, axes, origin, step, skew + math.sqrt(len(gram)) * summation_error(d) * (1 + skew))

    @property
    def stages(self) -> Array:
        """The entries of STAGES for which there are enough axes."""
        return np.array([stage for stage in STAGES if stage <= self.axes.shape[1]])

    @property
    def box_factor(self) -> float:
        """This times |x - y|^2, plus x's BOX_MARGIN, bounds the computed squared distance from x to y's box."""
        return 1.01 * (1 + self.eps) ** 2 * (1 + summation_error(BOX_AXES))

    @property
    def allowance(self) -> float:
        """The fraction by which the stored S_x is less than |x|^2."""
        return (1 + self.eps) ** 2 * (1 + 2 * summation_error(self.axes.shape[1])) - 1

    def rotate(self, points: Points, threads: int = 1) -> RotatedRows:
        """Centre, project and quantise rows."""
        (n, d), p, stages, metric = points.values.shape, self.axes.shape[1], self.stages, self.metric
        coordinates, tail, terms = (np.empty((n, width), np.float32) for width in (p, len(stages), 4))
        quantised = aligned_empty((n, len(self.origin)), np.uint8)
        out = RotatedRows(coordinates, tail, terms, quantised, np.empty(n, np.int64), np.empty(n), points.group)
        inflation, weight = (1 + self.eps) ** 2, metric.weight * metric.gain

        def rotate_part(start: int, stop: int) -> None:
            rows, square = np.zeros((stop - start, len(self.origin)), np.float32), np.empty(stop - start)
            _centre_and_quantise(
                points, metric.centre, weight, self.origin, np.float32(self.step), out, start, rows, square
            )
            np.matmul(rows[:, :d], self.axes, out=out.coordinates[start:stop])
            _tail_norms(out.coordinates[start:stop], square * inflation, stages, out.tail[start:stop])
            out.terms[start:stop, SQUARE] = square * (1 - self.allowance)
            out.terms[start:stop, BOX_MARGIN] = square * 405 * self.eps**2 + 1e-30

        map_row_ranges(rotate_part, n, 2 * d, threads)
        return out


def _principal_axes(rows: Array) -> Array:
    """Find the principal axes by subspace iteration.

    It returns as many as the first stage that leaves under 1% of the variance unexplained, or else as the last stage.
    """
    d = rows.shape[1]
    axes = np.random.default_rng(0).standard_normal((d, min(d, STAGES[-1] + 16)), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
    projected = rows @ axes
    variance, eigenvectors = np.linalg.eigh((projected.T @ projected).astype(float))
    unexplained = float((rows * rows).sum()) * 0.99 - np.cumsum(variance[::-1])
    count = next((stage for stage in STAGES if stage >= d or unexplained[stage - 1] <= 0), STAGES[-1])
    return np.pad((axes @ eigenvectors[:, ::-1])[:, :count], ((0, 0), (0, max(0, count - d)))).astype(
        np.float32, order="C"
    )


@kernel
def _centre_and_quantise(
    points: Points,
    centre: Array,
    weight: Array,
    origin: Array,
    step: np.float32,
    out: RotatedRows,
    start: int,
    rows: Array,
    square: Array,
) -> None:
    """Centre the rows from `start` into `rows`, with their squared norms in `square`, and quantise them into `out`."""
    width, flat = len(origin), rows.reshape(-1)
    integers, zero, scale = np.empty(width, np.float32), broadcast(np.float32(0)), broadcast(np.float32(1) / step)
    # Converting a value to steps takes three float32 operations, and the result is at most 255 unless it is clipped.
    scaling_error = math.sqrt(width) * 255 * 4 * ROUNDOFF
    for at in range(len(rows)):
        i, residual, clipped = start + at, zero, zero
        square[at], out.length[i] = centre_row(points, i, centre, weight, flat, at * width)
        for c in range(0, width, WIDTH):
            in_steps = (load(flat, at * width + c) - load(origin, c)) * scale
            inside = minimum(maximum(in_steps, zero), broadcast(np.float32(255)))
            store(integers, c, round_lanes(inside))
            error, outside = inside - round_lanes(inside), in_steps - inside
            residual, clipped = multiply_add(error, error, residual), multiply_add(outside, outside, clipped)
        quantised, summed = out.quantised[i], 0
        for c in range(width):
            quantised[c] = np.int32(integers[c])
            summed += int(np.int32(integers[c] * integers[c]))
        out.quantised_square[i] = summed
        out.terms[i, RESIDUAL] = math.sqrt(sum_lanes(residual) * (1 + (width + 16) * ROUNDOFF)) + scaling_error
        out.terms[i, CLIPPED] = math.sqrt(sum_lanes(clipped))


@kernel
def _tail_norms(coordinates: Array, square: Array, stages: Array, out: Array) -> None:
    """Write each row's R_x after each stage into `out`. `square` holds (1 + g) |x|^2."""
    for i in range(len(square)):
        remaining, row, first = square[i], coordinates[i], 0
        for stage in range(len(stages)):
            a = b = 0.0
            for c in range(np.uint64(first), np.uint64(stages[stage]), np.uint64(2)):
                a, b = a + np.float64(row[c]) ** 2, b + np.float64(row[c + np.uint64(1)]) ** 2
            remaining, first = remaining - a - b, stages[stage]
            out[i, stage] = math.sqrt(max(remaining, 0.0) + 1e-12 * square[i])


class Leaves(NamedTuple):
    """Rotated rows in spatial order, cut into leaves of WIDTH rows and branches of WIDTH leaves."""

    tiles: Array
    """(leaves, 1 + p + stages, WIDTH): -S_y / 2, then each stage's coordinates followed by its R_y.

    The padding of the last leaf has an infinite S_y.
    """
    stages: Array
    row: Array
    """(n,) the rows' numbers, in the order of the leaves."""
    leaf_boxes: Array
    """(branches, BOX_AXES, 2, WIDTH): the minimum and the maximum coordinates of each leaf of each branch."""
    branch_boxes: Array
    """The boxes of the branches, laid out likewise, WIDTH branches at a time."""
    terms: Array
    """This and the next three fields are those of `RotatedRows`, in the order of the leaves."""
    tail: Array
    """Only the last stage's R_y."""
    group: Array
    quantised_square: Array
    quantised: Array
    """The rows of bytes, which stay in their original order."""

    @classmethod
    def build(cls, rows: RotatedRows, order: Array, stages: Array, threads: int) -> "Leaves":
        """Cut the rows, taken in the given order, into leaves and branches."""
        n, p = rows.coordinates.shape
        n_leaves, n_branches = math.ceil(n / WIDTH), math.ceil(n / BRANCH_ROWS)
        tiles = aligned_empty((n_leaves, 1 + p + len(stages), WIDTH))
        tiles[-1], tiles[-1, 0] = 0, -np.inf
        leaf_boxes = np.full((n_branches * WIDTH, BOX_AXES, 2), PADDING_BOX, np.float32)
        map_row_ranges(partial(_fill_leaves, rows, order, stages, tiles, leaf_boxes), n, p, threads)

        first_leaves = np.arange(0, n_leaves, WIDTH)
        branch_boxes = np.full((math.ceil(n_branches / WIDTH) * WIDTH, BOX_AXES, 2), PADDING_BOX, np.float32)
        branch_boxes[:n_branches, :, 0] = np.minimum.reduceat(leaf_boxes[:n_leaves, :, 0], first_leaves)
        branch_boxes[:n_branches, :, 1] = np.maximum.reduceat(leaf_boxes[:n_leaves, :, 1], first_leaves)

        def in_vectors(boxes: Array) -> Array:
            return boxes.reshape(-1, WIDTH, BOX_AXES, 2).transpose(0, 2, 3, 1).copy()

        return cls(
            tiles,
            stages,
            order,
            in_vectors(leaf_boxes),
            in_vectors(branch_boxes),
            rows.terms.take(order, axis=0),
            rows.tail[:, -1].take(order),
            rows.group.take(order),
            rows.quantised_square.take(order),
            rows.quantised,
        )


@kernel
def _fill_leaves(
    rows: RotatedRows, order: Array, stages: Array, tiles: Array, boxes: Array, start: int, stop: int
) -> None:
    """Write the tiles and the boxes of the leaves that hold the rows `order[start:stop]`."""
    for first in range(start, stop, WIDTH):
        tile, box, members = tiles[first // WIDTH], boxes[first // WIDTH], order[first : min(first + WIDTH, stop)]
        for lane in range(len(members)):
            row, done = members[lane], 0
            tile[0, lane], coordinates = np.float32(-0.5) * rows.terms[row, SQUARE], rows.coordinates[row]
            for stage in range(len(stages)):
                lines = tile[1 + stage :]
                for c in range(np.uint64(done), np.uint64(stages[stage])):
                    lines[c, lane] = coordinates[c]
                done = stages[stage]
                lines[done, lane] = rows.tail[row, stage]
        for c in range(BOX_AXES):
            least = greatest = tile[1 + c, 0]
            for lane in range(len(members)):
                least, greatest = min(least, tile[1 + c, lane]), max(greatest, tile[1 + c, lane])
            box[c, 0], box[c, 1] = least, greatest


def spatial_order(values: Array, columns: int, threads: int = 1) -> Array:
    """Return an order of float32 rows in which neighbours lie close together, as in a k-d tree.

    The rows are split again and again at the median of the most varied of their first `columns`. No cut falls inside a
    leaf, nor inside a branch while a part has several. The first splits make enough parts for all the threads.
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
def _split_at_median(values: Array, columns: int, keys: Array, start: int, stop: int, recursive: bool) -> int:
    """Split `keys[start:stop]` at the median and, if `recursive`, each half too, down to leaves. Return the last cut.

    A key has a row's number in its low 32 bits, and the value that it is sorted by in its high bits.
    """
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
        if recursive:
            stack[height, 0], stack[height, 1], stack[height + 1, 0], stack[height + 1, 1] = cut, stop, start, cut
            height += 2
    return cut


@inlined
def _most_varied_column(values: Array, columns: int, part: Array) -> int:
    """Return which of the first `columns` has the largest variance, judging by about 48 of the rows in `part`."""
    step, best, best_variance = max(1, len(part) // 48), 0, -1.0
    for c in range(columns):
        origin, count, summed, squares = values[part[0] & 0xFFFFFFFF, c], 0, 0.0, 0.0
        for at in range(0, len(part), step):
            value = np.float64(values[np.uint64(part[np.uint64(at)] & 0xFFFFFFFF), np.uint64(c)] - origin)
            count, summed, squares = count + 1, summed + value, squares + value * value
        if squares - summed * summed / count > best_variance:
            best, best_variance = c, squares - summed * summed / count
    return best
