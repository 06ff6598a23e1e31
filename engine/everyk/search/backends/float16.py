"""A back end for Euclidean distances from float16 matrix products on a GPU.

This file rounds the rows and proves the bound. `everyk.search.gpu` multiplies them, and only that needs PyTorch. The
estimate is a lower bound on half the squared distance of two rounded rows.

1. Each centred float32 row x is scaled and, if it lies outside the ball of radius MAX_NORM, projected onto it.
   Projecting only brings rows closer, and within the ball nothing overflows.
2. The row is rounded to float16, without subnormals, as x'. It keeps its residual e_x = |x - x'|, so that
   |x' - y'| <= |x - y| + e_x + e_y.
3. Four further columns hold two ones, and two float16s whose sum h_x is at most (1 - 2g) |x'|^2 / 2. Here g is the
   error of step 4. One matrix product then gives the estimate

       h_x + h_y - x'.y'  <=  |x' - y'|^2 / 2 - g (|x'|^2 + |y'|^2)

4. A product of two float16s is exact in float32, so only the sum errs. Tensor cores add several terms at once: they
   align them to the largest, truncate what lies below its last bit, and truncate the sum again. So each term costs at
   most two last bits, or 2^-22, of the sum of all magnitudes. Ordinary float32 sums cost no more, in any order and
   rounding mode. g is that error over all the columns.
5. The magnitudes add up to at most |x'|^2 + |y'|^2, which is what step 3 allowed for. So the computed sum is at most
   |x' - y'|^2 / 2.
6. Rounding that sum to float16, in any direction, adds at most 2^-10 of it, or 2^-24 if it is subnormal.
"""

import math
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.backends.differences import StreamedDifferences
from everyk.search.backends.float32 import centre_row, centred_rows, difference_bound
from everyk.search.gpu import ROW_MULTIPLE, HostRows, smallest_products
from everyk.search.shortlist import Shortlist, offer
from everyk.search.threads import map_row_ranges
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import WIDTH, broadcast, load, multiply_add, sum_lanes, widen

TYPICAL_NORM = 4.0
"""Rows are scaled so that their median norm is about this."""
MAX_NORM = 128.0
"""The largest norm of a row. No estimate exceeds 2 * MAX_NORM^2, which is half of the largest float16."""
SMALLEST_NORMAL = 2.0**-14
"""The smallest normal float16. Smaller values become 0, since some hardware would flush them anyway."""
FLOAT16_ONE = 0x3C00
"""The bits of 1.0 in float16."""
MAX_COLUMNS = 1 << 15
"""Wider rows are left to the CPU."""
MAX_UNMASKED_ROWS = 32
"""The most excluded rows that may take up room on a list. More are masked, which costs the GPU another pass."""
PAYS_FROM = 1 << 32
"""A search with fewer multiplications takes one CPU core a tenth of a second, so a GPU cannot gain much."""


class Float16Rows(NamedTuple):
    """Rows rounded to float16, with what their error bound needs."""

    bits: Array
    """(rows with padding, columns with padding) uint16: the bits of the float16s.

    A reference row holds x', the two parts of h_x, and two ones. A query holds -x', two ones, and the parts of h_x.
    """
    length: Array
    """(n,) each row's norm before it was scaled, for `difference_bound`."""
    norm: Array
    """(n,) each row's norm after it was scaled and projected."""
    residual: Array
    """(n,) each row's e_x."""
    group: Array


class Float16Products(Backend):
    """Estimates half a squared Euclidean distance from below, by one float16 matrix product."""

    name = "float16 products on a GPU"
    on_gpu = True

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2" and metric.n_columns <= MAX_COLUMNS

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return size.queries * size.rows * size.columns >= PAYS_FROM and not too_close_for_float16(metric, sample)

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return 2 * _padded_columns(columns) + 24

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        """Assume a modest GPU, and add the exact distances on the CPU, which are then much of the work."""
        return super().operations(size) / 200 + 20.0 * size.queries * size.depth * (size.columns + 64)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        """Allow longer lists for wide rows, whose sums err more and whose distances crowd together."""
        return int(depth * (1.25 + min(columns, 4096) / 2048)) + 32

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, n = metric, len(reference.values)
        sample = centred_rows(metric, reference.take(slice(None, None, n // 256 + 1)))
        norms = np.linalg.norm(sample.astype(float), axis=1)
        # The scale is a power of two, so that small integers, such as pixels, are not changed by rounding.
        self.scale = 2.0 ** round(math.log2(TYPICAL_NORM / np.median(norms[norms > 0]))) if norms.any() else 1.0
        rounded = self._rounded(reference, as_queries=False, threads=threads)
        self.rows, self.max_residual = HostRows(rounded.bits.view(np.float16), reference.group), rounded.residual.max()
        self.largest_group = int(np.unique(reference.group, return_counts=True)[1].max())
        self.fallback = StreamedDifferences(metric, reference)

    def prepare(self, queries: Points) -> Float16Rows:
        return self._rounded(queries, as_queries=True)

    def shortlist(self, queries: Float16Rows, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        excluded = self.largest_group if queries.group.max() >= 0 else 0
        masked = excluded > MAX_UNMASKED_ROWS
        count = capacity if masked else capacity + excluded
        query_rows = HostRows(queries.bits.view(np.float16), queries.group)
        estimate, row = smallest_products(query_rows, self.rows, count, masked)
        # Every row that the GPU left out has an estimate at least as large as those that it returned.
        complete_below = estimate.max(axis=1) if count < len(self.rows.group) else np.full(len(row), np.inf)
        lists = Shortlist.empty(complete_below if limit is None else np.minimum(complete_below, limit), count + 1)
        _fill_shortlists(estimate, row, queries.group, self.rows.group, lists)
        return lists

    def error_bound(self, queries: Float16Rows, radius: Array) -> Array:
        """Apply steps 2, 5 and 6 of the module's proof to the float32 distance that `difference_bound` allows.

        The other row's residual is at most the largest in the reference. It is also at most 2^-11 of that row's norm,
        plus the values that were flushed to 0. A row within the radius is not much longer than the query, so by this
        second bound, rows that lie far away loosen nothing. The terms 1e-8 cover the float64 steps.
        """
        with np.errstate(over="ignore"):
            distance = np.sqrt(difference_bound(self.metric, queries.length, radius)) * self.scale + 1e-8
            other_residual = 2.0**-11 * (queries.norm + distance) + SMALLEST_NORMAL * math.sqrt(self.metric.n_columns)
            rounded_distance = distance + queries.residual + np.minimum(other_residual, self.max_residual)
            return np.asarray(rounded_distance * rounded_distance / 2 * (1 + 2.0**-10 + 1e-8) + 2.0**-24)

    def after(self, attempts: int) -> Backend:
        """Try once more, as a longer list settles most queries. Float16 is too coarse for the rest: fall back."""
        return self if attempts == 1 else self.fallback

    def _rounded(self, points: Points, as_queries: bool, threads: int = 1) -> Float16Rows:
        (n, d), metric = points.values.shape, self.metric
        bits = np.zeros((n if as_queries else n + -n % ROW_MULTIPLE, _padded_columns(d)), np.uint16)
        out = Float16Rows(bits, np.empty(n), np.empty(n), np.empty(n), points.group)
        weight = metric.weight * metric.gain

        def round_range(start: int, stop: int) -> None:
            _round_rows(points, metric.centre, weight, self.scale, _tensor_core_error(d), as_queries, out, start, stop)

        map_row_ranges(round_range, n, d, threads)
        return out


def too_close_for_float16(metric: FittedMetric, sample: Points) -> bool:
    """Return whether the error of float16 products rivals the distances between neighbours.

    That is so if, for over a tenth of the rows, it exceeds a tenth of the squared distance to the nearest distinct row.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        rows = metric.centred(sample.take(slice(None, None, len(sample.values) // 512 + 1))) * metric.gain
        queries = rows[:: len(rows) // 32 + 1]
        distances = np.array([np.linalg.norm(rows - row, axis=1) for row in queries])
        ratio = np.linalg.norm(queries, axis=1) / np.where(distances > 0, distances, np.inf).min(axis=1)
        return bool((4 * _tensor_core_error(metric.n_columns) * ratio**2 + 2.0**-10 * ratio > 0.1).mean() > 0.1)


def _tensor_core_error(columns: int) -> float:
    """Return g of the module's proof, with room for the float64 steps."""
    return math.expm1((_padded_columns(columns) + 1) * 2.0**-22)


def _padded_columns(columns: int) -> int:
    """Return the columns with the four further ones, rounded up to the sixteen that tensor cores take at a time."""
    return 16 * math.ceil((columns + 4) / 16)


@inlined
def _to_float16(value: float, nearest: bool) -> tuple[int, float]:
    """Round to the nearest float16 or, unless `nearest`, towards 0. Return the result's bits and its value."""
    high_bits = (np.float64(abs(value)).view(np.int64) + (np.int64(nearest) << 41)) >> 42
    magnitude = float(np.int64(high_bits << 42).view(np.float64))
    bits, rounded = (int(high_bits) - ((1023 - 15) << 10), magnitude) if magnitude >= SMALLEST_NORMAL else (0, 0.0)
    return (bits | 0x8000, -rounded) if value < 0 else (bits, rounded)


@kernel
def _round_rows(
    points: Points,
    centre: Array,
    weight: Array,
    scale: float,
    g: float,
    as_queries: bool,
    out: Float16Rows,
    start: int,
    stop: int,
) -> None:
    """Carry out steps 1 to 3 of the module's proof for the rows from `start` to `stop`, and write them into `out`."""
    d, padded = len(centre), (len(centre) + WIDTH - 1) // WIDTH * WIDTH
    row, rounded = np.zeros(padded, np.float32), np.zeros(padded)
    for i in range(start, stop):
        square, out.length[i] = centre_row(points, i, centre, weight, row, 0)
        factor, bits = min(scale, MAX_NORM / math.sqrt(square)) * (-1 if as_queries else 1), out.bits[i]
        for c in range(d):
            bits[c], rounded[c] = _to_float16(row[c] * factor, True)
        residual = squares = broadcast(0.0)
        for c in range(0, padded, WIDTH):
            values = load(rounded, c)
            error = widen(load(row, c)) * broadcast(factor) - values
            residual, squares = multiply_add(error, error, residual), multiply_add(values, values, squares)
        out.norm[i], out.residual[i] = math.sqrt(square) * abs(factor), math.sqrt(sum_lanes(residual))
        h, h_at, ones_at = sum_lanes(squares) * (0.5 - g), d + 2 * as_queries, d + 2 - 2 * as_queries
        bits[h_at], high = _to_float16(h, False)
        bits[h_at + 1], _ = _to_float16(h - high, False)
        bits[ones_at] = bits[ones_at + 1] = FLOAT16_ONE


@kernel
def _fill_shortlists(estimate: Array, row: Array, query_group: Array, group: Array, lists: Shortlist) -> None:
    """Offer the rows that the GPU returned, apart from padding and the rows that a query excludes."""
    for i in range(len(row)):
        for j in range(row.shape[1]):
            if estimate[i, j] < np.inf and group[row[i, j]] != query_group[i]:
                offer(lists, i, estimate[i, j], row[i, j])
