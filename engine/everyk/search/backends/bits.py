"""Shortlists of packed bits. Two rows differ in as many bits as both have, less twice those that they share."""

import math
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.metrics.bits import BitMetric
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.differences import Differences
from everyk.search.backends.exhaustive import Side
from everyk.search.backends.panels import ROUNDOFF, Panel
from everyk.search.backends.tiles import four_rows, scan, tile_for, tiles_against
from everyk.simd.bits import RUN, add_shared, counted
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.lanes import WIDTH, aligned, larger, load, spread, store

TILE = 3 * WIDTH


class Bits(Differences):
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
        height = min(TILE, math.ceil(n / WIDTH) * WIDTH)
        tiles, whole = aligned((math.ceil(n / height), bits.shape[1], height), np.uint32), n // height
        tiles[:whole] = bits[: whole * height].reshape(whole, height, bits.shape[1]).transpose(0, 2, 1)
        tiles[whole:] = 0
        tiles[whole:, :, : n % height] = bits[whole * height :].T
        return Panel(tiles, *bit_counts(bits, height), queries.group)

    @property
    def shares(self) -> bool:
        return self.metric.definition.norm == "share of bits"

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer(self.shares, a, b, both, *tile_for(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        """Counts below 2^24 are exact in float32, so the only rounding is that of the division for a share."""
        return self.metric.in_norm(radius) * (1 + ROUNDOFF)


def bit_counts(bits: Array, tile: int) -> tuple[Array, Array]:
    """A panel's `square` and `length`, both of which are the number of a row's bits."""
    length = np.bitwise_count(bits).sum(axis=1, dtype=float)
    return np.append(length, np.full(-len(bits) % tile, np.inf)).astype(np.float32), length


@inlined
def estimates_from(shares: bool, both: Any, shared: Any) -> Any:
    """From the sum of both rows' numbers of bits, and the number that they share."""
    either = both - shared
    return (either - shared) / larger(either, spread(np.float32(1))) if shares else either - shared


@kernel
def _offer(shares: bool, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    height, width = tile.shape
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_against(a, b, t, both)):
            _estimate(
                shares, a.rows.tiles[s], a.rows.square[s * height :], b.rows.tiles[t], b.rows.square[t * width :], tile
            )
            scan(False, a, s, b, t, both, tile, hits)


@helper
def _estimate(shares: bool, a: Array, a_bits: Array, b: Array, b_bits: Array, tile: Array) -> None:
    height, width = tile.shape
    zero = spread(np.float32(0))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            shared = (zero, zero, zero, zero)
            for start in range(0, len(a), RUN):
                shared = _add_words(shared, a, i, b, j, start, min(start + RUN, len(a)))
            for row in range(4):
                both = load(b_bits, j) + spread(a_bits[np.uint64(i + row)])
                store(tile, (i + row) * width + j, estimates_from(shares, both, shared[row]))


@inlined
def _add_words(shared: Any, a: Array, i: int, b: Array, j: int, start: int, stop: int) -> Any:
    c0 = c1 = c2 = c3 = spread(np.uint32(0))
    for word in range(start, stop):
        (x0, x1, x2, x3), y = four_rows(a, word, i), load(b, word * b.shape[1] + j)
        c0, c1, c2, c3 = add_shared(c0, x0, y), add_shared(c1, x1, y), add_shared(c2, x2, y), add_shared(c3, x3, y)
    return shared[0] + counted(c0), shared[1] + counted(c1), shared[2] + counted(c2), shared[3] + counted(c3)
