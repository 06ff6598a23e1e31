"""A back end for Euclidean distances from int8 products, which take half the time of float32's, or a quarter with VNNI.

The estimate is a lower bound on the squared distance of two centred float32 rows x and y.

1. Each row x is quantised to x', whose values are whole multiples of a step of the row's own. The row keeps its
   residual e_x = |x - x'|. The product x'.y' is computed in integers, and so is exact.
2. Write x.y = x'.y' + (x - x').y + x'.(y - y'). By Cauchy-Schwarz, and as |x'| <= |x| + e_x, this is at most
   x'.y' + e_x |y| + (|x| + e_x) e_y. So |x - y|^2 is at least the estimate

       |x|^2 + |y|^2 - 2 (x'.y' + e_x |y| + (|x| + e_x) e_y)

3. Evaluating that takes fewer than 16 float32 operations. A residual is never longer than its row, so the terms'
   magnitudes add up to at most 8 (|x|^2 + |y|^2). The error is therefore under 16 * 8 = 128 roundoffs of |x|^2 + |y|^2,
   and the squared norms are stored smaller by that much.

So the computed estimate is at most the squared distance of the float32 rows, which `difference_bound` bounds.
"""

import math
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import CACHE_LINE, Array, aligned_empty
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, Exhaustive, SearchSize, Side, even_spans
from everyk.search.backends.differences import StreamedDifferences
from everyk.search.backends.float32 import ROUNDOFF, SampledPairs, centre_row, difference_bound
from everyk.search.shortlist import Shortlist, offer
from everyk.search.threads import map_row_ranges
from everyk.simd.compiling import inlined, kernel
from everyk.simd.integers import HAS_SDOT, HAS_VNNI, INT16_SUMS, RUN_COLUMNS, SIGNED_ROWS, byte_products
from everyk.simd.lanes import (
    WIDTH,
    broadcast,
    less_mask,
    load,
    lowest_bit,
    max_lanes,
    maximum,
    multiply_add,
    prefetch,
    round_lanes,
    store,
    sum_lanes,
    widen,
)

OFFSET = 0 if HAS_SDOT else 64 if INT16_SUMS else 128
"""This is added to one side's integers, where the processor multiplies signed bytes only by unsigned ones."""
BYTE_SPEED = ContextVar("BYTE_SPEED", default=3.0 if HAS_VNNI else 1.7 if INT16_SUMS or HAS_SDOT else 0.3)
"""How many times as fast as floats bytes are multiplied where the search runs: here, or on a connected cluster.

ARM's speed has not been measured, and is taken to be AVX2's.
"""
MAX_RUN_NORM = 96.0
"""Under INT16_SUMS, the largest norm of the eight integers of an unsigned row that share a sum, without OFFSET."""
MAX_COLUMNS = 1 << 15
"""With more columns, the integer sums would not fit 32 bits."""
STREAMED_QUERIES, STREAMED_BATCHES = 256, 3
"""So many batches of at most so many queries are served without keeping the quantised rows, which costs as much."""
SLAB_VALUES = 1 << 21
"""The values that are quantised at a time for such a batch. They stay in the cache."""
# What is stored for each row: its shrunken squared norm, its step, its residual e, and its norm.
SQUARE, STEP, RESIDUAL, NORM = range(4)


class Int8Products(Exhaustive):
    """Estimates a squared Euclidean distance from below, by the dot product of rows that are quantised to bytes."""

    name = "int8 products"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2" and metric.n_columns <= MAX_COLUMNS

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """Return whether the faster products save more time than the further exact distances cost."""
        least_values = 1 << 20 if size.queries >= 512 else 1 << 26  # Few queries repay only the quicker packing.
        values, saving = size.rows * size.columns, size.product_work(size.columns) - cls.product_work(size)
        if (values < least_values and size.queries * values < 1 << 32) or saving < size.rows:
            return False
        pairs, rows = SampledPairs.measure(metric, sample, size), QuantisedRows(metric, sample.take(slice(256)))
        both_forms = rows.signed.terms[:, :256], rows.unsigned.terms[:, :256]
        relative_residual = float(np.mean([np.mean(terms[RESIDUAL] / (terms[NORM] + 1e-30)) for terms in both_forms]))
        measured = pairs.fraction_within_radius(pairs.square - 4 * relative_residual * pairs.norms) * size.rows
        fits = measured < 0.4 * cls.capacity(size.depth, size.columns)
        cost = 20 * (measured - size.depth) * (size.columns + 64)
        return fits and cost < saving

    @staticmethod
    def product_work(size: SearchSize) -> float:
        """Return the work of one query's products, in the units of `SearchSize.product_work`."""
        return size.product_work(_padded_columns(size.columns) / BYTE_SPEED.get())

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (2 * _padded_columns(columns) + 64) * 13 // 12

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return super().operations(size) / BYTE_SPEED.get()

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        """Allow longer lists for wide rows, where the error outgrows the spread of the distances as sqrt(columns)."""
        return int(depth * (2.5 + 0.45 * math.sqrt(min(columns, 2048)))) + 64

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        super().__init__(metric, reference, threads)
        self.fallback, self._streams_left = StreamedDifferences(metric, reference), STREAMED_BATCHES
        self._quantising = threading.Lock()

    def shortlist(self, queries: "QuantisedRows", depth: int, capacity: int, limit: Array | None) -> Shortlist:
        with self._quantising:
            streams = len(queries.group) <= STREAMED_QUERIES and self._streams_left > 0
            self._streams_left = self._streams_left - 1 if streams else 0
            if not streams:
                _ = self.reference.unsigned
        if streams:
            return self.shortlist_streamed(queries, capacity, limit, SLAB_VALUES)
        return super().shortlist(queries, depth, capacity, limit)

    def prepare(self, queries: Points, threads: int = 1) -> "QuantisedRows":
        return QuantisedRows(self.metric, queries, threads)

    def offer(self, a: Side, b: Side, both: bool) -> None:
        tiles = b.rows.tiles or (0, len(b.rows.unsigned.packed))
        _offer(a.rows.signed, a.lists, a.first, b.rows.unsigned, b.lists, b.first, tiles, both)

    def split_reference(self, parts: int) -> list[tuple[Any, int]]:
        spans = even_spans(len(self.reference.unsigned.packed), parts)
        return [(SimpleNamespace(unsigned=self.reference.unsigned, tiles=span), 0) for span in spans]

    def limits(self, queries: "QuantisedRows", depth: int) -> Array:
        """Raise the sampled limits by the residual terms, which is about how far an estimate is below its distance."""
        terms, usual = queries.signed.terms[:, : len(queries.group)], self._median_terms
        slack = 2 * (terms[RESIDUAL] * usual[NORM] + terms[NORM] * usual[RESIDUAL])
        return np.asarray(super().limits(queries, depth) + slack)

    @cached_property
    def _median_terms(self) -> Array:
        some = self.prepare(self.points.take(slice(None, None, self.n_rows // 256 + 1)))
        return np.asarray(np.median(some.unsigned.terms[:, : len(some.group)], axis=1))

    def error_bound(self, queries: "QuantisedRows", radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)

    def after(self, attempts: int) -> Backend:
        """Try once more, as the guessed limit was probably too low. After that, the bound is too loose: fall back."""
        return self if attempts == 1 else self.fallback


class QuantisedTiles(NamedTuple):
    """Quantised rows, laid out as the signed or the unsigned side of `byte_products`."""

    packed: Array
    """(tiles, columns / 4, rows in a tile) uint32, each of which holds the bytes of four columns."""
    terms: Array
    """(4, rows with padding) float32, indexed by SQUARE, STEP, RESIDUAL and NORM. The padding's SQUARE is infinite."""
    correction: Array
    """For each signed row, what must be added to its products to cancel the other side's OFFSET."""
    length: Array
    """(n,) each row's norm before clipping and rounding, for `difference_bound`."""
    group: Array


@dataclass
class QuantisedRows:
    """Rows that are quantised on first use: to signed bytes as queries, and to unsigned bytes as reference."""

    metric: FittedMetric
    points: Points
    threads: int = 1
    tiles: tuple[int, int] | None = None
    """The start and stop of the unsigned tiles that are to be compared, if not all of them are."""
    forms: dict[int, QuantisedTiles] = field(default_factory=dict)
    """By their height. Under Python 3.11, a `cached_property` would let only one thread quantise at a time."""

    @property
    def group(self) -> Array:
        return self.points.group

    @property
    def length(self) -> Array:
        """Each row's norm, taken from whichever form exists already."""
        return (self.forms.get(WIDTH) or self.signed).length

    @property
    def signed(self) -> QuantisedTiles:
        return self.forms.get(SIGNED_ROWS) or self.forms.setdefault(SIGNED_ROWS, self._quantised(SIGNED_ROWS))

    @property
    def unsigned(self) -> QuantisedTiles:
        return self.forms.get(WIDTH) or self.forms.setdefault(WIDTH, self._quantised(WIDTH))

    def _quantised(self, height: int) -> QuantisedTiles:
        (n, d), metric = self.points.values.shape, self.metric
        n_tiles, weight = math.ceil(n / height), metric.weight * metric.gain
        packed = aligned_empty((n_tiles, _padded_columns(d) // 4, height), np.uint32)
        terms = np.zeros((4, n_tiles * height), np.float32)
        packed[-1], terms[SQUARE, n:] = 0, np.inf
        out = QuantisedTiles(packed, terms, np.zeros(n_tiles * height, np.int32), np.empty(n), self.group)
        map_row_ranges(
            lambda start, stop: _quantise(self.points, metric.centre, weight, out, start, stop), n, d, self.threads
        )
        return out


def _padded_columns(columns: int) -> int:
    return math.ceil(columns / RUN_COLUMNS) * RUN_COLUMNS


@kernel
def _quantise(points: Points, centre: Array, weight: Array, out: QuantisedTiles, start: int, stop: int) -> None:
    """Centre and quantise the rows from `start` to `stop` into `out`, whose tile height says if they are signed."""
    _, n_words, height = out.packed.shape
    signed, padded = height == SIGNED_ROWS, (4 * n_words + WIDTH - 1) // WIDTH * WIDTH
    row, integers, as_bytes = np.zeros(padded, np.float32), np.empty(padded, np.float32), np.empty(padded, np.uint8)
    largest, packed = np.float32(OFFSET - 1 if OFFSET and not signed else 127), as_bytes.view(np.uint32)
    for i in range(start, stop):
        square, out.length[i] = centre_row(points, i, centre, weight, row, 0)
        step = np.float32(max(_smallest_step(row, largest, signed) * 1.0001, 1e-18))
        residual, summed, scale = broadcast(0.0), broadcast(np.float32(0)), broadcast(np.float32(1) / step)
        for c in range(0, padded, WIDTH):
            for line in range(c, c + WIDTH, CACHE_LINE // points.values.itemsize):  # A later row arrives meanwhile.
                prefetch(points.values, (i + 2) * len(centre) + line)
            rounded = round_lanes(load(row, c) * scale)
            store(integers, c, rounded)
            error = widen(load(row, c)) - widen(rounded) * broadcast(np.float64(step))
            residual, summed = multiply_add(error, error, residual), summed + rounded
        offset = np.int32(0 if signed else OFFSET)
        for c in range(padded):
            as_bytes[c] = np.int32(integers[c]) + offset
        tile, place = np.uint64(i // height), np.uint64(i % height)
        for c in range(n_words):
            out.packed[tile, c, place] = packed[c]
        out.correction[i] = -OFFSET * np.int32(sum_lanes(summed))
        out.terms[SQUARE, i], out.terms[STEP, i] = square * (1 - 128 * ROUNDOFF), step
        out.terms[RESIDUAL, i], out.terms[NORM, i] = math.sqrt(sum_lanes(residual)), math.sqrt(square)


@inlined
def _smallest_step(row: Array, largest: np.float32, signed: bool) -> float:
    """Return the smallest step at which the quantised row fits its bytes and cannot overflow a 16-bit sum.

    Such sums exist only under INT16_SUMS. Each adds eight products (u + OFFSET) s, of an unsigned row's integers u and
    a signed row's s. By Cauchy-Schwarz, it is at most |u| |s| + OFFSET |sum of s|. So an unsigned row keeps |u| within
    MAX_RUN_NORM, and a signed row keeps MAX_RUN_NORM |s| + OFFSET |sum of s| within 32767. Both leave room for
    rounding, which adds at most sqrt(2) to the norm of eight numbers, and 4 to their sum.
    """
    peaks = broadcast(np.float32(0))
    for c in range(0, len(row), WIDTH):
        peaks = maximum(peaks, abs(load(row, c)))
    step = max_lanes(peaks) / largest
    if INT16_SUMS:
        worst = 0.0
        for first in range(0, len(row), RUN_COLUMNS):
            for half in (np.uint64(first), np.uint64(first + 2)):
                square = summed = 0.0
                for pair in range(0, RUN_COLUMNS, 4):
                    x, y = np.float64(row[half + np.uint64(pair)]), np.float64(row[half + np.uint64(pair + 1)])
                    square, summed = square + (x * x + y * y), summed + (x + y)
                worst = max(worst, MAX_RUN_NORM * math.sqrt(square) + OFFSET * abs(summed) if signed else square)
        headroom = 32767 - 1.42 * MAX_RUN_NORM - 4 * OFFSET
        return max(step, worst / headroom if signed else math.sqrt(worst) / (MAX_RUN_NORM - 1.42))
    return step  # type: ignore[no-any-return]


@inlined
def _load_terms(b: QuantisedTiles, left: int) -> Any:
    """Load SQUARE, STEP, RESIDUAL and NORM for the WIDTH rows from `left`."""
    stride = b.terms.shape[1]
    square, step = load(b.terms, SQUARE * stride + left), load(b.terms, STEP * stride + left)
    return square, step, load(b.terms, RESIDUAL * stride + left), load(b.terms, NORM * stride + left)


@inlined
def _estimates(products: Any, a: QuantisedTiles, i: np.uint64, b_terms: Any) -> Any:
    """Return the estimates of a's row i against a tile of rows, from their integer products and the tile's terms."""
    (square, step, residual, norm), minus_two = b_terms, np.float32(-2)
    estimates = multiply_add(products * step, broadcast(minus_two * a.terms[STEP, i]), square)
    estimates = multiply_add(
        norm, broadcast(minus_two * a.terms[RESIDUAL, i]), estimates + broadcast(a.terms[SQUARE, i])
    )
    return multiply_add(residual, broadcast(minus_two * (a.terms[NORM, i] + a.terms[RESIDUAL, i])), estimates)


@inlined
def _slab_rows(runs: int) -> int:
    """Return how many signed rows stay in the L2 cache while each unsigned tile passes through L1."""
    return max(1, min(1024, (1 << 18) // (RUN_COLUMNS * runs)) // WIDTH) * WIDTH


@kernel
def _offer(
    a: QuantisedTiles,
    a_lists: Shortlist,
    a_first: int,
    b: QuantisedTiles,
    b_lists: Shortlist,
    b_first: int,
    tiles: tuple[int, int],
    both: bool,
) -> None:
    """Carry out `Exhaustive.offer`, for one slab of a's rows against one of b's `tiles` at a time."""
    m, runs, same_rows = len(a.length), 4 * a.packed.shape[1] // RUN_COLUMNS, both and a_first == b_first
    slab, signed, unsigned = _slab_rows(runs), a.packed.view(np.int8), b.packed.view(np.uint8)
    estimates, hits, side_hits = (
        np.empty((slab + 1, WIDTH), np.float32),
        np.empty(slab + 1, np.uint64),
        np.empty((slab + 1, 2), np.int64),
    )
    for top in range(0, m, slab):
        for t in range(top // WIDTH if same_rows else tiles[0], tiles[1]):
            left, n_hits = t * WIDTH, np.uint64(0)
            b_limits, terms = (
                load(b_lists.limit, left) if both else broadcast(np.float32(-np.inf)),
                _load_terms(b, left),
            )
            for first in range(top, min(top + slab, m, left + WIDTH if same_rows else m), SIGNED_ROWS):
                # Without a branch, record each vector of estimates in which one is below a limit of either side.
                sums = byte_products(signed, first, unsigned, t, runs, a.correction)
                for place in range(SIGNED_ROWS):
                    i = np.uint64(first + place)
                    vector = _estimates(sums[place], a, i, terms)
                    store(estimates, n_hits * WIDTH, vector)
                    hits[n_hits] = i
                    n_hits += np.uint64(less_mask(vector, maximum(b_limits, broadcast(a_lists.limit[i]))) != 0)
            # Pick out a's hits and then b's, so that no branch has to predict which side a hit is for.
            for for_a in (True, False):
                count = np.uint64(0)
                for hit in range(n_hits if for_a or both else np.uint64(0)):
                    limit = broadcast(a_lists.limit[hits[hit]]) if for_a else b_limits
                    lanes = less_mask(load(estimates, hit * WIDTH), limit)
                    side_hits[count, 0], side_hits[count, 1] = hit, lanes
                    count += np.uint64(lanes != 0)
                for at in range(count):
                    vector_at, lanes = np.uint64(side_hits[at, 0]), side_hits[at, 1]
                    i = hits[vector_at]
                    while lanes:
                        lane = np.uint64(lowest_bit(lanes))
                        lanes &= lanes - 1
                        j = np.uint64(left) + lane
                        if a.group[i] != b.group[j] and not (same_rows and j <= i):
                            estimate = estimates[vector_at, lane]
                            if for_a:
                                offer(a_lists, i, estimate, b_first + int(np.int64(j)))
                            else:
                                offer(b_lists, j, estimate, a_first + int(np.int64(i)))  # type: ignore[arg-type]
