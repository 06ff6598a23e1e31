"""Shortlists of packed bits. Two rows differ in as many bits as both have, less twice those that they share."""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import BitMetric, FittedMetric
from everyk.search.backends.backend import SearchSize, Side
from everyk.search.backends.differences import Differences
from everyk.search.backends.float32 import ROUNDOFF, Panel, allocate_tile, load_four_rows, scan_tile, tiles_to_compare
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import MAX_COUNTED_WORDS, add_bytes, add_shared_bits, extract_byte, sum_counters
from everyk.simd.lanes import WIDTH, aligned_empty, broadcast, load, lowest_bit, maximum, store

PACKED_TILE = 3 * WIDTH
LISTED_TILE = 4 * WIDTH
MAX_BITS_PER_WORD = 2
"""It is chosen for rows with at most so many bits to a word."""
MAX_LISTED_COLUMNS = 1 << 13
"""A wider tile would not stay in the L2 cache."""


class PackedBits(Differences):
    """An estimate is the number of unequal bits, or their share of those that either row has."""

    name = "packed bits"
    metric: BitMetric

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return isinstance(metric, BitMetric)

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 1.5 * super().operations(size)

    def prepare(self, queries: Points, threads: int = 1) -> Panel:
        bits, n = queries.values[:, : self.metric.words], len(queries.values)
        height = min(PACKED_TILE, math.ceil(n / WIDTH) * WIDTH)
        tiles, whole = aligned_empty((math.ceil(n / height), bits.shape[1], height), np.uint32), n // height
        tiles[:whole] = bits[: whole * height].reshape(whole, height, bits.shape[1]).transpose(0, 2, 1)
        tiles[whole:] = 0
        tiles[whole:, :, : n % height] = bits[whole * height :].T
        return Panel(tiles, *_bit_counts(bits, height), queries.group)

    @property
    def shares(self) -> bool:
        return self.metric.definition.norm == "share of bits"

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer_packed(self.shares, a, b, both, *allocate_tile(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        """Counts below 2^24 are exact in float32, so the only rounding is that of the division for a share."""
        return self.metric.in_norm(radius) * (1 + ROUNDOFF)


def _bit_counts(bits: Array, tile: int) -> tuple[Array, Array]:
    """A panel's `square` and `length`, both of which are the number of a row's bits."""
    length = np.bitwise_count(bits).sum(axis=1, dtype=float)
    return np.append(length, np.full(-len(bits) % tile, np.inf)).astype(np.float32), length


@inlined
def _estimates_from_counts(shares: bool, both: Any, shared: Any) -> Any:
    """From the sum of both rows' numbers of bits, and the number that they share."""
    either = both - shared
    return (either - shared) / maximum(either, broadcast(np.float32(1))) if shares else either - shared


@kernel
def _offer_packed(shares: bool, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    height, width = tile.shape
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_to_compare(a, b, t, both)):
            _estimate_packed(
                shares, a.rows.tiles[s], a.rows.square[s * height :], b.rows.tiles[t], b.rows.square[t * width :], tile
            )
            scan_tile(False, a, s, b, t, both, tile, hits)


@helper
def _estimate_packed(shares: bool, a: Array, a_bits: Array, b: Array, b_bits: Array, tile: Array) -> None:
    height, width = tile.shape
    zero = broadcast(np.float32(0))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            shared = (zero, zero, zero, zero)
            for start in range(0, len(a), MAX_COUNTED_WORDS):
                shared = _add_words(shared, a, i, b, j, start, min(start + MAX_COUNTED_WORDS, len(a)))
            for row in range(4):
                both = load(b_bits, j) + broadcast(a_bits[np.uint64(i + row)])
                store(tile, (i + row) * width + j, _estimates_from_counts(shares, both, shared[row]))


@inlined
def _add_words(shared: Any, a: Array, i: int, b: Array, j: int, start: int, stop: int) -> Any:
    c0 = c1 = c2 = c3 = broadcast(np.uint32(0))
    for word in range(start, stop):
        (x0, x1, x2, x3), y = load_four_rows(a, word, i), load(b, word * b.shape[1] + j)
        c0, c1, c2, c3 = (
            add_shared_bits(c0, x0, y),
            add_shared_bits(c1, x1, y),
            add_shared_bits(c2, x2, y),
            add_shared_bits(c3, x3, y),
        )
    return (
        shared[0] + sum_counters(c0),
        shared[1] + sum_counters(c1),
        shared[2] + sum_counters(c2),
        shared[3] + sum_counters(c3),
    )


class BitLists(NamedTuple):
    """Row i has the bits `column[start[i] : start[i + 1]]`. The rest is as in a `Panel`."""

    start: Array
    column: Array
    square: Array
    length: Array
    group: Array


class ListedBits(PackedBits):
    name = "lists of bits"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return super().serves(metric) and metric.n_columns <= MAX_LISTED_COLUMNS

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        assert isinstance(metric, BitMetric)
        few = np.bitwise_count(sample.values[:, : metric.words]).mean() <= MAX_BITS_PER_WORD
        return bool(few and metric.words >= 8 and size.queries >= 256)

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (2 * MAX_BITS_PER_WORD * columns + 20) * 13 // 12

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return super().operations(size) / 3

    def prepare(self, queries: Points, threads: int = 1) -> BitLists:  # type: ignore[override]
        words = self.metric.words
        square, length = _bit_counts(queries.values[:, :words], LISTED_TILE)
        start = np.append(0, length.cumsum()).astype(np.int64)
        return BitLists(start, _list_set_bits(queries.values, words, int(start[-1])), square, length, queries.group)

    def offer(self, a: Side, b: Side, both: bool) -> None:
        written = aligned_empty((32 * self.metric.words, WIDTH), np.uint32)
        written[:] = 0
        _offer_listed(
            self.shares,
            a,
            b,
            both,
            written,
            aligned_empty((LISTED_TILE, LISTED_TILE)),
            np.empty((LISTED_TILE * 4 + 1, 2), np.int64),
        )


@kernel
def _list_set_bits(bits: Array, words: int, count: int) -> Array:
    column, at = np.empty(count, np.uint16), 0
    for i in range(len(bits)):
        for c in range(words):
            word = np.int64(bits[i, c])
            while word:
                column[at], at, word = 32 * c + lowest_bit(word), at + 1, word & word - 1
    return column


@kernel
def _offer_listed(shares: bool, a: Side, b: Side, both: bool, written: Array, tile: Array, hits: Array) -> None:
    for t in range(math.ceil(len(b.rows.length) / LISTED_TILE)):
        _toggle_tile(b.rows, t * LISTED_TILE, written)
        for s in range(t + 1 if both and a.first == b.first else math.ceil(len(a.rows.length) / LISTED_TILE)):
            _estimate_listed(shares, a.rows, s * LISTED_TILE, written, b.rows.square[t * LISTED_TILE :], tile)
            scan_tile(False, a, s, b, t, both, tile, hits)
        _toggle_tile(b.rows, t * LISTED_TILE, written)


@helper
def _toggle_tile(rows: BitLists, first: int, written: Array) -> None:
    """Write a tile's rows out, or wipe them again. Row j has the byte j // WIDTH of the word j % WIDTH."""
    for j in range(min(LISTED_TILE, len(rows.length) - first)):
        for column in rows.column[rows.start[first + j] : rows.start[first + j + 1]]:
            written[column, j % WIDTH] ^= 1 << 8 * (j // WIDTH)


@helper
def _estimate_listed(shares: bool, a: BitLists, first: int, written: Array, b_bits: Array, tile: Array) -> None:
    zero = broadcast(np.float32(0))
    for i in range(min(LISTED_TILE, len(a.length) - first)):
        start, end, shared = a.start[first + i], a.start[first + i + 1], (zero, zero, zero, zero)
        while start < end:
            counters, stop = broadcast(np.uint32(0)), min(start + 255, end)
            for at in range(np.uint64(start), np.uint64(stop)):
                counters = add_bytes(counters, load(written, a.column[at] * WIDTH))
            start, (s0, s1, s2, s3) = stop, shared
            shared = (
                s0 + extract_byte(counters, 0),
                s1 + extract_byte(counters, 1),
                s2 + extract_byte(counters, 2),
                s3 + extract_byte(counters, 3),
            )
        for part in range(4):
            both = load(b_bits, part * WIDTH) + broadcast(a.square[first + i])
            store(tile, i * LISTED_TILE + part * WIDTH, _estimates_from_counts(shares, both, shared[part]))
