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
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.backends.centring import centre_row
from everyk.search.backends.exhaustive import Exhaustive, Side
from everyk.search.backends.panels import ROUNDOFF, difference_bound
from everyk.search.backends.sampling import SampledPairs
from everyk.search.backends.streamed import StreamedDifferences
from everyk.search.shortlist import Shortlist, offer
from everyk.simd.compiling import inlined, kernel
from everyk.simd.integers import FUSED, HEIGHT, NARROW, RUN, byte_products
from everyk.simd.lanes import (
    WIDTH,
    aligned,
    below,
    larger,
    largest,
    load,
    lowest_bit,
    multiply_add,
    nearest_whole,
    spread,
    store,
    total,
    widen,
)
from everyk.simd.threads import in_parts

OFFSET = 64 if NARROW else 128
"""Is added to the unsigned side's numbers."""
RUN_NORM = 96.0
"""With 16-bit sums: the largest norm of the eight numbers of an unsigned row that share a sum, without OFFSET."""
MOST_COLUMNS = 1 << 15
"""The sums of more would not fit 32 bits."""
SQUARE, STEP, LOST, NORM = range(4)


class ByteProducts(Exhaustive):
    name = "8-bit products"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2" and metric.n_columns <= MOST_COLUMNS

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """If the time that it saves on products is more than that of the further rows that must be measured."""
        if not (FUSED or NARROW) or size.columns < 32 or size.queries < 512 or size.rows * size.columns < 1 << 20:
            return False
        pairs, rows = SampledPairs.of(metric, sample, size), Rounded(metric, sample.take(slice(256)))
        lost = float(
            np.mean([np.mean(side.terms[LOST, :256] / (side.terms[NORM, :256] + 1e-30)) for side in rows.sides])
        )
        measured = pairs.share_below(pairs.square - 4 * lost * pairs.norms) * size.rows
        saved = (0.7 if FUSED else 0.4) * size.rows * size.columns / (2 if size.symmetric else 1)
        return (
            measured < 0.4 * cls.capacity(size.depth, size.columns)
            and 20 * (measured - size.depth) * (size.columns + 64) < saved
        )

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (2 * _padded(columns) + 64) * 13 // 12

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return super().operations(size) * (0.35 if FUSED else 0.6)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        """The error grows against the spread of the distances as the root of the number of columns."""
        return int(depth * (2.5 + 0.45 * math.sqrt(min(columns, 2048)))) + 64

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        super().__init__(metric, reference, threads)
        terms = self.reference.unsigned.terms[:, : self.n : max(1, self.n // 1000)]
        self.usual_norm, self.usual_lost = np.median(terms[NORM]), np.median(terms[LOST])
        self.exact = StreamedDifferences(metric, reference)

    def prepare(self, queries: Points, threads: int = 1) -> "Rounded":
        return Rounded(self.metric, queries, threads)

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer(a.rows.signed, a.lists, a.first, b.rows.unsigned, b.lists, b.first, both)

    def limits(self, queries: "Rounded", depth: int) -> Array:
        """An estimate lies below its distance by about the terms for what was lost."""
        terms = queries.signed.terms[:, : len(queries.group)]
        return np.asarray(
            super().limits(queries, depth) + 2 * (terms[LOST] * self.usual_norm + terms[NORM] * self.usual_lost)
        )

    def error_bound(self, queries: "Rounded", radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)

    def after(self, attempts: int) -> Backend:
        """A first failure is mostly a limit that was guessed too low. A second means that the bound is too loose."""
        return self if attempts == 1 else self.exact


class Bytes(NamedTuple):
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
class Rounded:
    """Rows, rounded when they are first needed on either side of a product."""

    metric: FittedMetric
    points: Points
    threads: int = 1

    @property
    def group(self) -> Array:
        return self.points.group

    @property
    def length(self) -> Array:
        made: Bytes = vars(self).get("unsigned") or self.signed
        return made.length

    @property
    def sides(self) -> tuple[Bytes, Bytes]:
        return self.signed, self.unsigned

    @cached_property
    def signed(self) -> Bytes:
        return self._rounded(HEIGHT)

    @cached_property
    def unsigned(self) -> Bytes:
        return self._rounded(WIDTH)

    def _rounded(self, height: int) -> Bytes:
        (n, d), metric = self.points.values.shape, self.metric
        tiles, weight = math.ceil(n / height), metric.weight * metric.gain
        fours, terms = aligned((tiles, _padded(d) // 4, height), np.uint32), np.zeros((4, tiles * height), np.float32)
        fours[-1], terms[SQUARE, n:] = 0, np.inf
        out = Bytes(fours, terms, np.zeros(tiles * height, np.int32), np.empty(n), self.group)
        in_parts(lambda start, stop: _round(self.points, metric.centre, weight, out, start, stop), n, d, self.threads)
        return out


def _padded(columns: int) -> int:
    return math.ceil(columns / RUN) * RUN


@kernel
def _round(points: Points, centre: Array, weight: Array, out: Bytes, start: int, stop: int) -> None:
    _, fours, height = out.fours.shape
    signed, room = height == HEIGHT, (4 * fours + WIDTH - 1) // WIDTH * WIDTH
    row, whole, small = np.zeros(room, np.float32), np.empty(room, np.float32), np.empty(room, np.uint8)
    most, packed = np.float32(127 if signed else OFFSET - 1), small.view(np.uint32)
    for i in range(start, stop):
        square, out.length[i] = centre_row(points, i, centre, weight, row, 0)
        step = np.float32(max(_least_step(row, most, signed) * 1.0001, 1e-18))
        lost, summed, scale = spread(0.0), spread(np.float32(0)), spread(np.float32(1) / step)
        for c in range(0, room, WIDTH):
            rounded = nearest_whole(load(row, c) * scale)
            store(whole, c, rounded)
            error = widen(load(row, c)) - widen(rounded) * spread(np.float64(step))
            lost, summed = multiply_add(error, error, lost), summed + rounded
        offset = np.int32(0 if signed else OFFSET)
        for c in range(room):
            small[c] = np.int32(whole[c]) + offset
        tile = out.fours[i // height, :, i % height :]
        for c in range(fours):
            tile[c, 0] = packed[c]
        out.start[i] = -OFFSET * np.int32(total(summed))
        out.terms[SQUARE, i], out.terms[STEP, i] = square * (1 - 128 * ROUNDOFF), step
        out.terms[LOST, i], out.terms[NORM, i] = math.sqrt(total(lost)), math.sqrt(square)


@inlined
def _least_step(row: Array, most: np.float32, signed: bool) -> float:
    """The step at which the rounded row fits its bytes and, with 16-bit sums, cannot overflow one.

    Such a sum adds eight products (u + OFFSET) s, so it is at most RUN_NORM |s| + OFFSET |sum of s|. Rounding adds at
    most sqrt(2) to the norm of eight numbers, and 4 to their sum.
    """
    peaks = spread(np.float32(0))
    for c in range(0, len(row), WIDTH):
        peaks = larger(peaks, abs(load(row, c)))
    step = largest(peaks) / most
    if NARROW:
        worst = 0.0
        for first in range(0, len(row), RUN):
            for half in (np.uint64(first), np.uint64(first + 2)):
                square = summed = 0.0
                for pair in range(0, RUN, 4):
                    x, y = np.float64(row[half + np.uint64(pair)]), np.float64(row[half + np.uint64(pair + 1)])
                    square, summed = square + (x * x + y * y), summed + (x + y)
                worst = max(worst, RUN_NORM * math.sqrt(square) + OFFSET * abs(summed) if signed else square)
        room = 32767 - 1.42 * RUN_NORM - 4 * OFFSET
        return max(step, worst / room if signed else math.sqrt(worst) / (RUN_NORM - 1.42))
    return step  # type: ignore[no-any-return]


@inlined
def _terms(b: Bytes, left: int) -> Any:
    stride = b.terms.shape[1]
    square, step = load(b.terms, SQUARE * stride + left), load(b.terms, STEP * stride + left)
    return square, step, load(b.terms, LOST * stride + left), load(b.terms, NORM * stride + left)


@inlined
def _estimates(products: Any, a: Bytes, i: np.uint64, theirs: Any) -> Any:
    """Of a's row i and a tile of rows, from their products and the tile's `_terms`."""
    (square, step, lost, norm), twice = theirs, np.float32(-2)
    line = multiply_add(products * step, spread(twice * a.terms[STEP, i]), square)
    line = multiply_add(norm, spread(twice * a.terms[LOST, i]), line + spread(a.terms[SQUARE, i]))
    return multiply_add(lost, spread(twice * (a.terms[NORM, i] + a.terms[LOST, i])), line)


@inlined
def _slab(runs: int) -> int:
    """Signed rows that stay in the L2 cache while each tile of the others passes through L1."""
    return max(1, min(1024, (1 << 18) // (RUN * runs)) // WIDTH) * WIDTH


@kernel
def _offer(a: Bytes, a_lists: Shortlist, a_first: int, b: Bytes, b_lists: Shortlist, b_first: int, both: bool) -> None:
    m, runs, same = len(a.length), 4 * a.fours.shape[1] // RUN, both and a_first == b_first
    slab, signed, unsigned = _slab(runs), a.fours.view(np.int8), b.fours.view(np.uint8)
    estimates, hits, some = (
        np.empty((slab + 1, WIDTH), np.float32),
        np.empty(slab + 1, np.uint64),
        np.empty((slab + 1, 2), np.int64),
    )
    for top in range(0, m, slab):
        for t in range(top // WIDTH if same else 0, len(b.fours)):
            left, found = t * WIDTH, np.uint64(0)
            theirs, terms = load(b_lists.limit, left) if both else spread(np.float32(-np.inf)), _terms(b, left)
            for first in range(top, min(top + slab, m, left + WIDTH if same else m), HEIGHT):
                sums = byte_products(signed, first, unsigned, t, runs, a.start)
                for place in range(HEIGHT):
                    i = np.uint64(first + place)
                    line = _estimates(sums[place], a, i, terms)
                    store(estimates, found * WIDTH, line)
                    hits[found] = i
                    found += np.uint64(below(line, larger(theirs, spread(a_lists.limit[i]))) != 0)
            # Each side's hits are sorted out first, so that no branch has to guess whose a hit is.
            for mine in (True, False):
                count = np.uint64(0)
                for hit in range(found if mine or both else np.uint64(0)):
                    limit = spread(a_lists.limit[hits[hit]]) if mine else theirs
                    lanes = below(load(estimates, hit * WIDTH), limit)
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
