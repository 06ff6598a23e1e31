"""Shortlists of rows in which few bits are set, as in fingerprints. The estimates are those of `bits.py`.

A tile of rows is written out with a byte for each bit. Adding up the columns that another row has then counts the bits
that it shares with all of them, in one step for each of its own.
"""

import math
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.bits import BitMetric
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.bits import Bits, bit_counts, estimates_from
from everyk.search.backends.exhaustive import Side
from everyk.search.backends.tiles import scan
from everyk.simd.bits import add_bytes, byte_of
from everyk.simd.compiling import helper, kernel
from everyk.simd.lanes import WIDTH, aligned, load, lowest_bit, spread, store

TILE = 4 * WIDTH
MOST_SET = 2
"""It is chosen for rows with at most so many bits to a word."""
MOST_COLUMNS = 1 << 13
"""A wider tile would not stay in the L2 cache."""


class Listed(NamedTuple):
    """Row i has the bits `column[start[i] : start[i + 1]]`. The rest is as in a `Panel`."""

    start: Array
    column: Array
    square: Array
    length: Array
    group: Array


class FewBits(Bits):
    name = "lists of bits"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return super().serves(metric) and metric.n_columns <= MOST_COLUMNS

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        assert isinstance(metric, BitMetric)
        few = np.bitwise_count(sample.values[:, : metric.words]).mean() <= MOST_SET
        return bool(few and metric.words >= 8 and size.queries >= 256)

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (2 * MOST_SET * columns + 20) * 13 // 12

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return super().operations(size) / 3

    def prepare(self, queries: Points, threads: int = 1) -> Listed:  # type: ignore[override]
        words = self.metric.words
        square, length = bit_counts(queries.values[:, :words], TILE)
        start = np.append(0, length.cumsum()).astype(np.int64)
        return Listed(start, _columns(queries.values, words, int(start[-1])), square, length, queries.group)

    def offer(self, a: Side, b: Side, both: bool) -> None:
        written = aligned((32 * self.metric.words, WIDTH), np.uint32)
        written[:] = 0
        _offer(self.shares, a, b, both, written, aligned((TILE, TILE)), np.empty((TILE * 4 + 1, 2), np.int64))


@kernel
def _columns(bits: Array, words: int, count: int) -> Array:
    column, at = np.empty(count, np.uint16), 0
    for i in range(len(bits)):
        for c in range(words):
            word = np.int64(bits[i, c])
            while word:
                column[at], at, word = 32 * c + lowest_bit(word), at + 1, word & word - 1
    return column


@kernel
def _offer(shares: bool, a: Side, b: Side, both: bool, written: Array, tile: Array, hits: Array) -> None:
    for t in range(math.ceil(len(b.rows.length) / TILE)):
        _flip(b.rows, t * TILE, written)
        for s in range(t + 1 if both and a.first == b.first else math.ceil(len(a.rows.length) / TILE)):
            _estimate(shares, a.rows, s * TILE, written, b.rows.square[t * TILE :], tile)
            scan(False, a, s, b, t, both, tile, hits)
        _flip(b.rows, t * TILE, written)


@helper
def _flip(rows: Listed, first: int, written: Array) -> None:
    """Write a tile's rows out, or wipe them again. Row j has the byte j // WIDTH of the word j % WIDTH."""
    for j in range(min(TILE, len(rows.length) - first)):
        for column in rows.column[rows.start[first + j] : rows.start[first + j + 1]]:
            written[column, j % WIDTH] ^= 1 << 8 * (j // WIDTH)


@helper
def _estimate(shares: bool, a: Listed, first: int, written: Array, b_bits: Array, tile: Array) -> None:
    zero = spread(np.float32(0))
    for i in range(min(TILE, len(a.length) - first)):
        start, end, shared = a.start[first + i], a.start[first + i + 1], (zero, zero, zero, zero)
        while start < end:
            counters, stop = spread(np.uint32(0)), min(start + 255, end)
            for at in range(np.uint64(start), np.uint64(stop)):
                counters = add_bytes(counters, load(written, a.column[at] * WIDTH))
            start, (s0, s1, s2, s3) = stop, shared
            shared = (
                s0 + byte_of(counters, 0),
                s1 + byte_of(counters, 1),
                s2 + byte_of(counters, 2),
                s3 + byte_of(counters, 3),
            )
        for part in range(4):
            both = load(b_bits, part * WIDTH) + spread(a.square[first + i])
            store(tile, i * TILE + part * WIDTH, estimates_from(shares, both, shared[part]))
