"""Shortlists from 8-bit products, which take half the time of float32's, or a quarter with VNNI.

Each centred row x is rounded to whole multiples of a step of its own, as x', and keeps the length e of what was lost.
By Cauchy-Schwarz, x.y = x'.y' + (x - x').y + x'.(y - y') <= x'.y' + e_x |y| + (|x| + e_x) e_y. The product x'.y' is
exact in integers, so

    |x|^2 + |y|^2 - 2 (x'.y' + e_x |y| + (|x| + e_x) e_y)

is at most the squared distance. That is the estimate. It is evaluated in under 16 float32 operations on terms that add
up to at most 8 (|x|^2 + |y|^2), as e is never more than its row's length; so the squares are stored smaller by 128
roundoffs. The estimate is then at most the squared distance of the float32 rows, which `difference_bound` bounds.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, Exhaustive, SearchSize, Side
from everyk.search.backends.differences import StreamedDifferences
from everyk.search.backends.float32 import ROUNDOFF, SampledPairs, centre_row, difference_bound
from everyk.search.shortlist import Shortlist, offer
from everyk.simd.compiling import inlined, kernel
from everyk.simd.integers import HAS_VNNI, INT16_SUMS, RUN_COLUMNS, SIGNED_ROWS, byte_products
from everyk.simd.lanes import (
    WIDTH,
    aligned_empty,
    broadcast,
    less_mask,
    load,
    lowest_bit,
    max_lanes,
    maximum,
    multiply_add,
    round_lanes,
    store,
    sum_lanes,
    widen,
)
from everyk.simd.threads import map_row_ranges

OFFSET = 64 if INT16_SUMS else 128
"""Is added to the unsigned side's numbers."""
MAX_RUN_NORM = 96.0
"""With 16-bit sums: the largest norm of the eight numbers of an unsigned row that share a sum, without OFFSET."""
MAX_COLUMNS = 1 << 15
"""The sums of more would not fit 32 bits."""
SQUARE, STEP, RESIDUAL, NORM = range(4)


class Int8Products(Exhaustive):
    name = "8-bit products"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2" and metric.n_columns <= MAX_COLUMNS

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """If the time that it saves on products is more than that of the further rows that must be measured."""
        if (
            not (HAS_VNNI or INT16_SUMS)
            or size.columns < 32
            or size.queries < 512
            or size.rows * size.columns < 1 << 20
        ):
            return False
        pairs, rows = SampledPairs.of(metric, sample, size), QuantisedRows(metric, sample.take(slice(256)))
        lost = float(
            np.mean([np.mean(side.terms[RESIDUAL, :256] / (side.terms[NORM, :256] + 1e-30)) for side in rows.sides])
        )
        measured = pairs.share_below(pairs.square - 4 * lost * pairs.norms) * size.rows
        saved = (0.7 if HAS_VNNI else 0.4) * size.rows * size.columns / (2 if size.symmetric else 1)
        return (
            measured < 0.4 * cls.capacity(size.depth, size.columns)
            and 20 * (measured - size.depth) * (size.columns + 64) < saved
        )

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (2 * _padded_columns(columns) + 64) * 13 // 12

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return super().operations(size) * (0.35 if HAS_VNNI else 0.6)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        """The error grows against the spread of the distances as the root of the number of columns."""
        return int(depth * (2.5 + 0.45 * math.sqrt(min(columns, 2048)))) + 64

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        super().__init__(metric, reference, threads)
        terms = self.reference.unsigned.terms[:, : self.n : max(1, self.n // 1000)]
        self.usual_norm, self.usual_lost = np.median(terms[NORM]), np.median(terms[RESIDUAL])
        self.exact = StreamedDifferences(metric, reference)

    def prepare(self, queries: Points, threads: int = 1) -> "QuantisedRows":
        return QuantisedRows(self.metric, queries, threads)

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer(a.rows.signed, a.lists, a.first, b.rows.unsigned, b.lists, b.first, both)

    def limits(self, queries: "QuantisedRows", depth: int) -> Array:
        """An estimate lies below its distance by about the terms for what was lost."""
        terms = queries.signed.terms[:, : len(queries.group)]
        return np.asarray(
            super().limits(queries, depth) + 2 * (terms[RESIDUAL] * self.usual_norm + terms[NORM] * self.usual_lost)
        )

    def error_bound(self, queries: "QuantisedRows", radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)

    def after(self, attempts: int) -> Backend:
        """A first failure is mostly a limit that was guessed too low. A second means that the bound is too loose."""
        return self if attempts == 1 else self.exact


class QuantisedTiles(NamedTuple):
    """Rounded rows in one of the two forms that `byte_products` takes."""

    fours: Array
    """(tiles, columns / 4, rows in a tile) uint32, each of four bytes."""
    terms: Array
    """(4, rows with padding) float32: SQUARE, which is infinite in the padding, STEP, LOST and NORM."""
    start: Array
    """For signed rows, what cancels the OFFSET of the other side."""
    length: Array
    group: Array


@dataclass
class QuantisedRows:
    """Rows, rounded when they are first needed on either side of a product."""

    metric: FittedMetric
    points: Points
    threads: int = 1

    @property
    def group(self) -> Array:
        return self.points.group

    @property
    def length(self) -> Array:
        made: QuantisedTiles = vars(self).get("unsigned") or self.signed
        return made.length

    @property
    def sides(self) -> tuple[QuantisedTiles, QuantisedTiles]:
        return self.signed, self.unsigned

    @cached_property
    def signed(self) -> QuantisedTiles:
        return self._rounded(SIGNED_ROWS)

    @cached_property
    def unsigned(self) -> QuantisedTiles:
        return self._rounded(WIDTH)

    def _rounded(self, height: int) -> QuantisedTiles:
        (n, d), metric = self.points.values.shape, self.metric
        tiles, weight = math.ceil(n / height), metric.weight * metric.gain
        fours, terms = (
            aligned_empty((tiles, _padded_columns(d) // 4, height), np.uint32),
            np.zeros((4, tiles * height), np.float32),
        )
        fours[-1], terms[SQUARE, n:] = 0, np.inf
        out = QuantisedTiles(fours, terms, np.zeros(tiles * height, np.int32), np.empty(n), self.group)
        map_row_ranges(
            lambda start, stop: _quantise(self.points, metric.centre, weight, out, start, stop), n, d, self.threads
        )
        return out


def _padded_columns(columns: int) -> int:
    return math.ceil(columns / RUN_COLUMNS) * RUN_COLUMNS


@kernel
def _quantise(points: Points, centre: Array, weight: Array, out: QuantisedTiles, start: int, stop: int) -> None:
    _, fours, height = out.fours.shape
    signed, room = height == SIGNED_ROWS, (4 * fours + WIDTH - 1) // WIDTH * WIDTH
    row, whole, small = np.zeros(room, np.float32), np.empty(room, np.float32), np.empty(room, np.uint8)
    most, packed = np.float32(127 if signed else OFFSET - 1), small.view(np.uint32)
    for i in range(start, stop):
        square, out.length[i] = centre_row(points, i, centre, weight, row, 0)
        step = np.float32(max(_smallest_step(row, most, signed) * 1.0001, 1e-18))
        lost, summed, scale = broadcast(0.0), broadcast(np.float32(0)), broadcast(np.float32(1) / step)
        for c in range(0, room, WIDTH):
            rounded = round_lanes(load(row, c) * scale)
            store(whole, c, rounded)
            error = widen(load(row, c)) - widen(rounded) * broadcast(np.float64(step))
            lost, summed = multiply_add(error, error, lost), summed + rounded
        offset = np.int32(0 if signed else OFFSET)
        for c in range(room):
            small[c] = np.int32(whole[c]) + offset
        tile = out.fours[i // height, :, i % height :]
        for c in range(fours):
            tile[c, 0] = packed[c]
        out.start[i] = -OFFSET * np.int32(sum_lanes(summed))
        out.terms[SQUARE, i], out.terms[STEP, i] = square * (1 - 128 * ROUNDOFF), step
        out.terms[RESIDUAL, i], out.terms[NORM, i] = math.sqrt(sum_lanes(lost)), math.sqrt(square)


@inlined
def _smallest_step(row: Array, most: np.float32, signed: bool) -> float:
    """The step at which the rounded row fits its bytes and, with 16-bit sums, cannot overflow one.

    Such a sum adds eight products (u + OFFSET) s, so it is at most RUN_NORM |s| + OFFSET |sum of s|. Rounding adds at
    most sqrt(2) to the norm of eight numbers, and 4 to their sum.
    """
    peaks = broadcast(np.float32(0))
    for c in range(0, len(row), WIDTH):
        peaks = maximum(peaks, abs(load(row, c)))
    step = max_lanes(peaks) / most
    if INT16_SUMS:
        worst = 0.0
        for first in range(0, len(row), RUN_COLUMNS):
            for half in (np.uint64(first), np.uint64(first + 2)):
                square = summed = 0.0
                for pair in range(0, RUN_COLUMNS, 4):
                    x, y = np.float64(row[half + np.uint64(pair)]), np.float64(row[half + np.uint64(pair + 1)])
                    square, summed = square + (x * x + y * y), summed + (x + y)
                worst = max(worst, MAX_RUN_NORM * math.sqrt(square) + OFFSET * abs(summed) if signed else square)
        room = 32767 - 1.42 * MAX_RUN_NORM - 4 * OFFSET
        return max(step, worst / room if signed else math.sqrt(worst) / (MAX_RUN_NORM - 1.42))
    return step  # type: ignore[no-any-return]


@inlined
def _load_terms(b: QuantisedTiles, left: int) -> Any:
    stride = b.terms.shape[1]
    square, step = load(b.terms, SQUARE * stride + left), load(b.terms, STEP * stride + left)
    return square, step, load(b.terms, RESIDUAL * stride + left), load(b.terms, NORM * stride + left)


@inlined
def _estimates(products: Any, a: QuantisedTiles, i: np.uint64, theirs: Any) -> Any:
    """Of a's row i and a tile of rows, from their products and the tile's `_terms`."""
    (square, step, lost, norm), twice = theirs, np.float32(-2)
    line = multiply_add(products * step, broadcast(twice * a.terms[STEP, i]), square)
    line = multiply_add(norm, broadcast(twice * a.terms[RESIDUAL, i]), line + broadcast(a.terms[SQUARE, i]))
    return multiply_add(lost, broadcast(twice * (a.terms[NORM, i] + a.terms[RESIDUAL, i])), line)


@inlined
def _slab_rows(runs: int) -> int:
    """Signed rows that stay in the L2 cache while each tile of the others passes through L1."""
    return max(1, min(1024, (1 << 18) // (RUN_COLUMNS * runs)) // WIDTH) * WIDTH


@kernel
def _offer(
    a: QuantisedTiles, a_lists: Shortlist, a_first: int, b: QuantisedTiles, b_lists: Shortlist, b_first: int, both: bool
) -> None:
    m, runs, same = len(a.length), 4 * a.fours.shape[1] // RUN_COLUMNS, both and a_first == b_first
    slab, signed, unsigned = _slab_rows(runs), a.fours.view(np.int8), b.fours.view(np.uint8)
    estimates, hits, some = (
        np.empty((slab + 1, WIDTH), np.float32),
        np.empty(slab + 1, np.uint64),
        np.empty((slab + 1, 2), np.int64),
    )
    for top in range(0, m, slab):
        for t in range(top // WIDTH if same else 0, len(b.fours)):
            left, found = t * WIDTH, np.uint64(0)
            theirs, terms = load(b_lists.limit, left) if both else broadcast(np.float32(-np.inf)), _load_terms(b, left)
            for first in range(top, min(top + slab, m, left + WIDTH if same else m), SIGNED_ROWS):
                sums = byte_products(signed, first, unsigned, t, runs, a.start)
                for place in range(SIGNED_ROWS):
                    i = np.uint64(first + place)
                    line = _estimates(sums[place], a, i, terms)
                    store(estimates, found * WIDTH, line)
                    hits[found] = i
                    found += np.uint64(less_mask(line, maximum(theirs, broadcast(a_lists.limit[i]))) != 0)
            # Each side's hits are sorted out first, so that no branch has to guess whose a hit is.
            for mine in (True, False):
                count = np.uint64(0)
                for hit in range(found if mine or both else np.uint64(0)):
                    limit = broadcast(a_lists.limit[hits[hit]]) if mine else theirs
                    lanes = less_mask(load(estimates, hit * WIDTH), limit)
                    some[count, 0], some[count, 1] = hit, lanes
                    count += np.uint64(lanes != 0)
                for at in range(count):
                    line_at, lanes = np.uint64(some[at, 0]), some[at, 1]
                    i = hits[line_at]
                    while lanes:
                        lane = np.uint64(lowest_bit(lanes))
                        lanes &= lanes - 1
                        j = np.uint64(left) + lane
                        if a.group[i] != b.group[j] and not (same and j <= i):
                            estimate = estimates[line_at, lane]
                            if mine:
                                offer(a_lists, i, estimate, b_first + int(np.int64(j)))
                            else:
                                offer(b_lists, j, estimate, a_first + int(np.int64(i)))  # type: ignore[arg-type]
