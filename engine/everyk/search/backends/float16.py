"""Shortlists from half-precision products on a GPU. This file is the part that needs no PyTorch.

Each centred row x is scaled, drawn into a ball if it lies outside, which only brings rows closer, and rounded to
float16 as x', without subnormals. It keeps the length e of what was lost, so |x' - y'| <= |x - y| + e_x + e_y. With
four more columns, one matrix product gives the estimate

    h_x + h_y - x'.y',    where h_x <= (1 - 2g) |x'|^2 / 2 is the sum of two float16s.

A product of two float16s is exact in float32. Tensor cores add several at once: they align them to the largest, cut
off what lies below its last bit, and cut off the sum again. So a term costs at most two last bits, 2^-22, of the sum
of all magnitudes; and no more in float32 sums of any order and rounding mode. g is that error for all the columns. As
the magnitudes add up to at most |x'|^2 + |y'|^2, the computed sum is at most |x' - y'|^2 / 2. Rounding it to float16,
in any direction, adds at most 2^-10 of it, or 2^-24. Within the ball nothing overflows.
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
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import WIDTH, broadcast, load, multiply_add, sum_lanes, widen
from everyk.simd.threads import map_row_ranges

TYPICAL_NORM = 4.0
MAX_NORM = 128.0
"""The largest norm. No estimate passes 2 * BALL^2, which is half of the largest float16."""
SMALLEST_NORMAL = 2.0**-14
"""The least normal float16. Smaller values become 0, as some hardware would make them."""
FLOAT16_ONE = 0x3C00
MAX_COLUMNS = 1 << 15
MAX_UNMASKED_ROWS = 32
"""So many excluded rows may take places on a list. To mask more of them, the GPU must read every estimate again."""
PAYS_FROM = 1 << 32
"""A search of fewer multiplications takes a core a tenth of a second."""


class Float16Rows(NamedTuple):
    bits: Array
    """(rows with padding, width) uint16: the float16s of x', h_x and two ones. For queries: -x', two ones and h_x."""
    length: Array
    """(n,) each row's norm before it was scaled, for `difference_bound`."""
    norm: Array
    """(n,) its norm in the ball."""
    lost: Array
    group: Array


class Float16Products(Backend):
    name = "half-precision products on a GPU"
    on_gpu = True

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2" and metric.n_columns <= MAX_COLUMNS

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return size.queries * size.rows * size.columns >= PAYS_FROM and not too_close_for_float16(metric, sample)

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return 2 * _padded_columns(columns) + 24

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        """With a guess at a modest card, and the exact distances, which are then much of the work."""
        return super().operations(size) / 200 + 20.0 * size.queries * size.depth * (size.columns + 64)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        """With more columns the sums err more, and distances crowd together."""
        return int(depth * (1.25 + min(columns, 4096) / 2048)) + 32

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, n = metric, len(reference.values)
        norms = np.linalg.norm(
            centred_rows(metric, reference.take(slice(None, None, n // 256 + 1))).astype(float), axis=1
        )
        # A power of two leaves whole numbers, such as pixels, with nothing to lose.
        self.scale = 2.0 ** round(math.log2(TYPICAL_NORM / np.median(norms[norms > 0]))) if norms.any() else 1.0
        halves = self._halved(reference, asking=False, threads=threads)
        self.rows, self.most_lost = HostRows(halves.bits.view(np.float16), reference.group), halves.lost.max()
        self.most_excluded = int(np.unique(reference.group, return_counts=True)[1].max())
        self.exact = StreamedDifferences(metric, reference)

    def prepare(self, queries: Points) -> Float16Rows:
        return self._halved(queries, asking=True)

    def shortlist(self, queries: Float16Rows, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        excluded = self.most_excluded if queries.group.max() >= 0 else 0
        masked = excluded > MAX_UNMASKED_ROWS
        count = capacity if masked else capacity + excluded
        estimate, row = smallest_products(
            HostRows(queries.bits.view(np.float16), queries.group), self.rows, count, masked
        )
        reached = estimate.max(axis=1) if count < len(self.rows.group) else np.full(len(row), np.inf)
        lists = Shortlist.empty(reached if limit is None else np.minimum(reached, limit), count + 1)
        _fill_shortlists(estimate, row, queries.group, self.rows.group, lists)
        return lists

    def error_bound(self, queries: Float16Rows, radius: Array) -> Array:
        """A row within the radius is not much longer than the query, so far-off rows loosen no bound.

        1e-8 covers the float64 steps.
        """
        with np.errstate(over="ignore"):
            apart = np.sqrt(difference_bound(self.metric, queries.length, radius)) * self.scale + 1e-8
            lost = 2.0**-11 * (queries.norm + apart) + SMALLEST_NORMAL * math.sqrt(self.metric.n_columns)
            rounded = apart + queries.lost + np.minimum(lost, self.most_lost)
            return np.asarray(rounded * rounded / 2 * (1 + 2.0**-10 + 1e-8) + 2.0**-24)

    def after(self, attempts: int) -> Backend:
        """A list eight times as long settles most queries. Half precision cannot tell the others' neighbours apart."""
        return self if attempts == 1 else self.exact

    def _halved(self, points: Points, asking: bool, threads: int = 1) -> Float16Rows:
        (n, d), metric = points.values.shape, self.metric
        bits = np.zeros((n if asking else n + -n % ROW_MULTIPLE, _padded_columns(d)), np.uint16)
        out, weight = (
            Float16Rows(bits, np.empty(n), np.empty(n), np.empty(n), points.group),
            metric.weight * metric.gain,
        )

        def halve(start: int, stop: int) -> None:
            _round_rows(points, metric.centre, weight, self.scale, _tensor_core_error(d), asking, out, start, stop)

        map_row_ranges(halve, n, d, threads)
        return out


def too_close_for_float16(metric: FittedMetric, sample: Points) -> bool:
    """Whether, for a tenth of the rows, the error passes a tenth of the squared distance to the nearest other one."""
    with np.errstate(invalid="ignore", over="ignore"):
        rows = metric.centred(sample.take(slice(None, None, len(sample.values) // 512 + 1))) * metric.gain
        asking = rows[:: len(rows) // 32 + 1]
        apart = np.array([np.linalg.norm(rows - row, axis=1) for row in asking])
        ratio = np.linalg.norm(asking, axis=1) / np.where(apart > 0, apart, np.inf).min(axis=1)
        return bool((4 * _tensor_core_error(metric.n_columns) * ratio**2 + 2.0**-10 * ratio > 0.1).mean() > 0.1)


def _tensor_core_error(columns: int) -> float:
    """g, with room for the float64 steps."""
    return math.expm1((_padded_columns(columns) + 1) * 2.0**-22)


def _padded_columns(columns: int) -> int:
    """Tensor cores take sixteen columns at a time."""
    return 16 * math.ceil((columns + 4) / 16)


@inlined
def _to_float16(value: float, nearest: bool) -> tuple[int, float]:
    """The nearest float16, or else the next towards 0: its bits, and its value."""
    kept = (np.float64(abs(value)).view(np.int64) + (np.int64(nearest) << 41)) >> 42
    size = float(np.int64(kept << 42).view(np.float64))
    bits, rounded = (int(kept) - ((1023 - 15) << 10), size) if size >= SMALLEST_NORMAL else (0, 0.0)
    return (bits | 0x8000, -rounded) if value < 0 else (bits, rounded)


@kernel
def _round_rows(
    points: Points,
    centre: Array,
    weight: Array,
    scale: float,
    g: float,
    asking: bool,
    out: Float16Rows,
    start: int,
    stop: int,
) -> None:
    d, room = len(centre), (len(centre) + WIDTH - 1) // WIDTH * WIDTH
    row, rounded = np.zeros(room, np.float32), np.zeros(room)
    for i in range(start, stop):
        square, out.length[i] = centre_row(points, i, centre, weight, row, 0)
        factor, bits = min(scale, MAX_NORM / math.sqrt(square)) * (-1 if asking else 1), out.bits[i]
        for c in range(d):
            bits[c], rounded[c] = _to_float16(row[c] * factor, True)
        lost = kept = broadcast(0.0)
        for c in range(0, room, WIDTH):
            values = load(rounded, c)
            error = widen(load(row, c)) * broadcast(factor) - values
            lost, kept = multiply_add(error, error, lost), multiply_add(values, values, kept)
        out.norm[i], out.lost[i] = math.sqrt(square) * abs(factor), math.sqrt(sum_lanes(lost))
        h, own, ones = sum_lanes(kept) * (0.5 - g), d + 2 * asking, d + 2 - 2 * asking
        bits[own], high = _to_float16(h, False)
        bits[own + 1], _ = _to_float16(h - high, False)
        bits[ones] = bits[ones + 1] = FLOAT16_ONE


@kernel
def _fill_shortlists(estimate: Array, row: Array, asking: Array, group: Array, lists: Shortlist) -> None:
    for i in range(len(row)):
        for j in range(row.shape[1]):
            if estimate[i, j] < np.inf and group[row[i, j]] != asking[i]:
                offer(lists, i, estimate[i, j], row[i, j])
