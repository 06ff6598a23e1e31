"""The kernels of the approximate search: rows rounded to bytes, k-means cells, and probes of the cells near a query.

Rows are rounded alike on every processor, their products are exact, and no float operation is fused. A shortlist holds
the rows below its final limit, in whatever order they came. So the result depends only on the rows and the seed.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import CACHE_LINE, Array, aligned_empty, frozen
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.float32 import centre_row
from everyk.search.shortlist import Shortlist, key_estimate, key_row, offer
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import RUN_COLUMNS, SIGNED_ROWS, byte_products, quickselect
from everyk.simd.lanes import (
    WIDTH,
    broadcast,
    count_bits,
    less_mask,
    load,
    lowest_bit,
    max_lanes,
    maximum,
    minimum,
    prefetch,
    round_lanes,
    store,
    sum_lanes,
)

OFFSET = 64
"""Integers lie strictly between -OFFSET and OFFSET. Adding it makes them unsigned, and leaves them below 128."""
MAX_RUN_NORM = 108.0
"""The largest norm of a run of a row's integers, before rounding adds up to 2.

Some processors add eight products (u + OFFSET) s in 16 bits. Their sum is at most 110^2 + OFFSET sqrt(8) 110.
"""
NEAR_CELLS = 8
"""A query probes at least so many cells. Its reach is a multiple of its estimate for about the next nearest."""
K_MEANS_MEMORY = 0.6
"""In each round of k-means, the rows of earlier rounds keep this share of their weight."""
TILE_ROWS = WIDTH
"""The rows of a cell are padded to whole tiles of so many."""
TILES_AT_ONCE = 16
QUERIES_AT_ONCE = 1 << 14


class RoundedRows(NamedTuple):
    """Centred rows, each as small integers times a step of its own. An estimate is the squared distance of two."""

    integers: Array
    """(n, columns with padding) int8."""
    step: Array
    square: Array
    """(n,) the squared norms."""
    correction: Array
    """(n,) what must be added to a row's products to cancel the other side's OFFSET."""
    group: Array

    @classmethod
    def of(cls, metric: FittedMetric, points: Points) -> "RoundedRows":
        return cls.empty(*points.values.shape).fill(metric, points)

    @classmethod
    def empty(cls, n: int, columns: int) -> "RoundedRows":
        integers = aligned_empty((n, math.ceil(columns / RUN_COLUMNS) * RUN_COLUMNS), np.int8)
        return cls(integers, *np.empty((2, n), np.float32), *np.empty((2, n), np.int32))

    def fill(self, metric: FittedMetric, points: Points) -> "RoundedRows":
        return _round(points, metric.centre, metric.weight * metric.gain, self)

    @staticmethod
    def row_bytes(columns: int) -> int:
        return math.ceil(columns / RUN_COLUMNS) * RUN_COLUMNS + 16

    def take(self, rows: Array | slice) -> "RoundedRows":
        return RoundedRows(*(array[rows] for array in self))

    def estimates(self, other: "RoundedRows") -> Array:
        """Return the estimate of each row and the same row of `other`."""
        products = np.einsum("ij,ij->i", self.integers, other.integers, dtype=np.float64)
        return np.asarray(self.square - 2 * products * self.step * other.step + other.square)


class Tiles(NamedTuple):
    """Rounded rows as the unsigned side of `byte_products`. An empty place has an infinite square."""

    packed: Array
    """(tiles, columns / 4, 4 WIDTH) uint8."""
    step: Array
    square: Array
    group: Array
    row: Array
    """The number that the row in each place has on a shortlist."""

    @classmethod
    def empty(cls, tiles: int, columns: int) -> "Tiles":
        words = math.ceil(columns / RUN_COLUMNS) * RUN_COLUMNS // 4
        zeros, n = aligned_empty((tiles, words, 4 * WIDTH), np.uint8), tiles * WIDTH
        zeros[:] = 0
        return cls(zeros, np.zeros(n, np.float32), np.full(n, np.inf, np.float32), *np.zeros((2, n), np.int32))

    @classmethod
    def of(cls, rows: RoundedRows) -> "Tiles":
        n, columns = rows.integers.shape
        tiles = cls.empty(math.ceil(n / WIDTH), columns)
        fill_tiles(tiles, rows, np.arange(n), np.arange(n), 0)
        return tiles


class Routes(NamedTuple):
    """Which cells some queries probe."""

    home: Array
    """(m,) each query's nearest cell."""
    near: Array
    """(m,) the estimate that a reach multiplies. It is infinite if there are no more than NEAR_CELLS cells."""
    masks: Array
    """(reaches, m, cells / WIDTH) uint32, with a bit for each cell within each reach."""

    @classmethod
    def of(cls, queries: RoundedRows, centres: RoundedRows, reaches: Sequence[float] | Array = ()) -> "Routes":
        return _route(queries, Tiles.of(centres), np.array(reaches, np.float32))


def k_means(centres: RoundedRows, samples: Iterable[RoundedRows]) -> tuple[RoundedRows, Array]:
    """Move the centres by a round of mini-batch k-means for each sample. Return those in use, and their variances."""
    moments = np.zeros((len(centres.step), centres.integers.shape[1] + 2))
    for sample in samples:
        moments *= K_MEANS_MEMORY
        _add_moments(sample, Routes.of(sample, centres).home, moments)
        del sample
        moments = moments[used := moments[:, -1] > 0]
        mean = moments[:, :-2] / moments[:, -1:]
        points = Points(frozen(mean), np.empty(0), centres.group[used])
        centres = _round(points, np.zeros(mean.shape[1]), np.ones(mean.shape[1]), RoundedRows.empty(*mean.shape))
    return centres, moments[:, -2] / moments[:, -1] - np.square(mean).sum(axis=1)


def probe(queries: RoundedRows, home: Array, masks: Array, start: Array, rows: Tiles, lists: Shortlist) -> int:
    """Offer each query the rows of the cells in its `masks`. Return the number of pairs that were estimated.

    Cell c has the tiles of `rows` from `start[c]` to `start[c + 1]`.
    """
    batches = (slice(first, first + QUERIES_AT_ONCE) for first in range(0, len(home), QUERIES_AT_ONCE))
    return sum(_probe(queries.take(at), home[at], masks[at].T.copy(), start, rows, lists.take(at)) for at in batches)


@kernel
def candidates(queries: RoundedRows, lists: Shortlist, depth: int) -> Array:
    """Return the listed rows that may be among each query's nearest, in rising order and then -1s.

    A query gets none if its estimates cannot tell: its rows are too few, or they tie up to the limit, as duplicates do,
    or they are nearer than the rounding can resolve.
    """
    m, room = len(queries.step), lists.keys.shape[1] // 2
    rows = np.full((m, room), -1, np.int32)
    for i in range(m):
        keys, listed, count = lists.keys[i], int(lists.filled[i]), 0
        if listed < depth or lists.limit[i] < resolution(queries, i):
            continue
        quickselect(keys, listed, depth - 1)
        last = key_estimate(keys[depth - 1])
        # Rounding gives the difference of two estimates a standard deviation of about 1.2 step sqrt(estimate).
        most = last + 2.5 * queries.step[i] * np.sqrt(last + resolution(queries, i))
        for key in keys[: listed if last < lists.limit[i] else 0]:
            if key_estimate(key) <= most and key_estimate(key) < lists.limit[i]:
                place, count = count, count + 1
                while place and rows[i, place - 1] > key_row(key):
                    rows[i, place], place = rows[i, place - 1], place - 1
                rows[i, place] = key_row(key)
    return rows


@inlined
def resolution(queries: RoundedRows, i: int) -> float:
    """Return the least estimate that is worth ranking: six times what rounding adds to that of two like rows."""
    return queries.integers.shape[1] * queries.step[i] * queries.step[i]  # type: ignore[no-any-return]


@kernel
def _round(points: Points, centre: Array, weight: Array, rounded_rows: RoundedRows) -> RoundedRows:
    integers, steps, squares, correction, group = rounded_rows
    (n, columns), padded = integers.shape, (len(centre) + WIDTH - 1) // WIDTH * WIDTH
    row = np.zeros(padded, np.float32)
    first_run = np.where(np.arange(WIDTH) < RUN_COLUMNS, np.float32(1), np.float32(0))
    for i in range(n):
        centre_row(points, i, centre, weight, row, 0)
        peaks, run = broadcast(np.float32(0)), np.float32(0)
        for c in range(0, padded, WIDTH):
            both = load(row, c) * load(row, c)
            first = both * load(first_run, 0)
            peaks, run = maximum(peaks, abs(load(row, c))), max(run, sum_lanes(first), sum_lanes(both - first))
        step = np.float32(max(max_lanes(peaks) / (OFFSET - 1), math.sqrt(run) / MAX_RUN_NORM, 1e-18))
        summed = square = broadcast(np.float32(0))
        for c in range(0, padded, WIDTH):
            rounded = round_lanes(load(row, c) * broadcast(np.float32(1) / step))
            store(row, c, rounded)
            summed, square = summed + rounded, square + rounded * rounded
        out = integers[i]
        for c in range(columns):
            out[c] = np.int32(row[c])
        steps[i], squares[i], correction[i] = step, sum_lanes(square) * step * step, -OFFSET * sum_lanes(summed)
        group[i] = points.group[i]
    return rounded_rows


@kernel
def fill_tiles(tiles: Tiles, rows: RoundedRows, chosen: Array, places: Array, first: int) -> None:
    """Put the `chosen` rows into their `places`. They are numbered from `first`."""
    packed, all_words = tiles.packed.view(np.uint32), rows.integers.view(np.uint32)
    for at in range(len(chosen)):
        i, place = chosen[at], places[at]
        tile, words = packed[place // WIDTH, :, place % WIDTH :], all_words[i]
        for c in range(len(words)):
            tile[c, 0] = (words[c] ^ 0x80808080) - 0x01010101 * (128 - OFFSET)  # This adds OFFSET to each byte.
        tiles.step[place], tiles.square[place] = rows.step[i], rows.square[i]
        tiles.group[place], tiles.row[place] = rows.group[i], first + i


@kernel
def _add_moments(rows: RoundedRows, cell: Array, moments: Array) -> None:
    """Add each row to its cell's `moments`: the sums of the columns, then that of the squared norms, then the count."""
    for i in range(len(cell)):
        summed, row, step = moments[cell[i]], rows.integers[i], np.float64(rows.step[i])
        for c in range(len(row)):
            summed[c] += step * row[c]
        summed[-2] += rows.square[i]
        summed[-1] += 1


class _Buffers(NamedTuple):
    """The SIGNED_ROWS queries in hand, and the vectors of their estimates that hold a hit."""

    query: Array
    terms: Array
    """(3, SIGNED_ROWS) float32: each query's square, twice its step, and its limit."""
    estimates: Array
    hits: Array


@kernel
def _buffers() -> _Buffers:
    vectors = TILES_AT_ONCE * SIGNED_ROWS + 1
    terms, estimates = np.empty((3, SIGNED_ROWS), np.float32), np.empty((vectors, WIDTH), np.float32)
    return _Buffers(np.empty(SIGNED_ROWS, np.int64), terms, estimates, np.empty(vectors, np.int64))


@inlined
def prefetch_row(integers: Array, row: int) -> None:
    at, stop = row * integers.shape[1], (row + 1) * integers.shape[1]
    prefetch(integers, stop - 1)
    while at < stop:
        prefetch(integers, at)
        at += CACHE_LINE


@inlined
def _take_queries(queries: RoundedRows, which: Array, first: int, out: _Buffers) -> None:
    """Take the queries from `which[first]` on, and prefetch the next. The last one fills any places that are left."""
    last = len(which) - 1
    for place in range(SIGNED_ROWS):
        i, later = np.uint64(which[min(first + place, last)]), which[min(first + place + SIGNED_ROWS, last)]
        prefetch_row(queries.integers, later)
        out.query[place], out.terms[0, place], out.terms[1, place] = i, queries.square[i], 2 * queries.step[i]


@inlined
def _products(queries: RoundedRows, buffers: _Buffers, rows: Tiles, tile: int) -> Any:
    runs = queries.integers.shape[1] // RUN_COLUMNS
    return byte_products(queries.integers, buffers.query, rows.packed, tile, runs, queries.correction)


@inlined
def _estimates(products: Any, buffers: _Buffers, place: int, rows: Tiles, tile: int) -> Any:
    squares = load(rows.square, tile * WIDTH) + broadcast(buffers.terms[0, place])
    return squares - products * load(rows.step, tile * WIDTH) * broadcast(buffers.terms[1, place])


@helper
def _offer_tiles(
    queries: RoundedRows, which: Array, rows: Tiles, start: int, stop: int, lists: Shortlist, buffers: _Buffers
) -> None:
    """Offer the rows of at most TILES_AT_ONCE tiles to some of the queries."""
    for first in range(0, len(which), SIGNED_ROWS):
        _take_queries(queries, which, first, buffers)
        for place in range(SIGNED_ROWS):
            buffers.terms[2, place] = lists.limit[buffers.query[place]] if first + place < len(which) else -np.inf
        n_hits = np.uint64(0)
        for tile in range(start, stop):
            sums = _products(queries, buffers, rows, tile)
            for place in range(SIGNED_ROWS):  # Without a branch, record each vector with an estimate below the limit.
                vector = _estimates(sums[place], buffers, place, rows, tile)
                store(buffers.estimates, n_hits * WIDTH, vector)
                buffers.hits[n_hits] = tile * SIGNED_ROWS + place
                n_hits += np.uint64(less_mask(vector, broadcast(buffers.terms[2, place])) != 0)
        for hit in range(n_hits):
            left, i = buffers.hits[hit] // SIGNED_ROWS * WIDTH, which[first + buffers.hits[hit] % SIGNED_ROWS]
            lanes = less_mask(load(buffers.estimates, hit * WIDTH), broadcast(lists.limit[i]))
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                if queries.group[i] != rows.group[left + lane]:
                    offer(lists, i, buffers.estimates[hit, lane], rows.row[left + lane])


@kernel
def _route(queries: RoundedRows, centres: Tiles, reaches: Array) -> Routes:
    """Carry out `Routes.of`. The least estimates of the lanes stand for the nearest cells, which spares a sort."""
    m, tiles, buffers = len(queries.step), len(centres.packed), _buffers()
    out = Routes(np.empty(m, np.uint16), np.empty(m, np.float32), np.zeros((len(reaches), m, tiles), np.uint32))
    which, estimates = np.arange(m), np.empty((SIGNED_ROWS, tiles * WIDTH), np.float32)
    least = np.empty(WIDTH, np.float32)
    for first in range(0, m, SIGNED_ROWS):
        _take_queries(queries, which, first, buffers)
        for tile in range(tiles):
            sums = _products(queries, buffers, centres, tile)
            for place in range(SIGNED_ROWS):
                store(estimates, (place * tiles + tile) * WIDTH, _estimates(sums[place], buffers, place, centres, tile))
        for i in range(first, min(first + SIGNED_ROWS, m)):
            row, lanes, near, home = estimates[i - first], broadcast(np.float32(np.inf)), np.float32(0), 0
            for tile in range(tiles):
                lanes = minimum(lanes, load(row, tile * WIDTH))
            store(least, 0, lanes)
            for lane in range(WIDTH):
                below = count_bits(less_mask(lanes, broadcast(least[lane])))
                near, home = max(near, least[lane] if below <= NEAR_CELLS else near), home if below else lane
            while row[home] > least[home % WIDTH]:
                home += WIDTH
            out.home[i], out.near[i] = home, near
            for at in range(len(reaches)):
                masks, far = out.masks[at, i], broadcast(near * reaches[at])
                for tile in range(tiles):
                    masks[tile] = less_mask(load(row, tile * WIDTH), far)
    return out


@kernel
def _probe(queries: RoundedRows, home: Array, masks: Array, start: Array, rows: Tiles, lists: Shortlist) -> int:
    """Carry out `probe`, one cell at a time. Each query's own goes first, so that its limit is low for the others."""
    m, buffers, pairs = len(home), _buffers(), 0
    probing, count = np.empty((WIDTH, m + SIGNED_ROWS), np.int64), np.empty(WIDTH, np.int64)
    for others in (0, -1):
        for tile in range(math.ceil((len(start) - 1) / WIDTH)):
            cells = start[tile * WIDTH : (tile + 1) * WIDTH + 1]
            count[:] = 0
            for i in range(m if cells[0] < cells[-1] else 0):
                lanes = np.int64(masks[tile, i]) & (int(home[i] // WIDTH == tile) << home[i] % WIDTH ^ others)
                while lanes:
                    lane = lowest_bit(lanes)
                    lanes &= lanes - 1
                    probing[lane, count[lane]] = i
                    count[lane] += 1
            for lane in range(len(cells) - 1):
                which = probing[lane, : count[lane]]
                for at in range(cells[lane], cells[lane + 1], TILES_AT_ONCE):
                    # A query that `candidates` will give up goes no further, or a cell of n duplicates would cost n^2.
                    left, stop = 0, min(at + TILES_AT_ONCE, cells[lane + 1])
                    for query in which:
                        which[left] = query
                        left += int(lists.limit[query] >= resolution(queries, int(query)))
                    which, pairs = which[:left], pairs + left * (stop - at) * WIDTH
                    _offer_tiles(queries, which, rows, at, stop, lists, buffers)
    return pairs
