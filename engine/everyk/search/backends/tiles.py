"""Scanning a tile of float32 estimates against each row's limit."""

from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.search.backends.exhaustive import Side
from everyk.search.shortlist import offer
from everyk.simd.compiling import inlined
from everyk.simd.lanes import WIDTH, aligned, below, load, lowest_bit, multiply_add, spread, store


def tile_for(a: Side, b: Side) -> tuple[Array, Array]:
    """Room for the estimates of one tile of each panel, and for what `scan` finds among them."""
    tile = aligned((a.rows.tiles.shape[2], b.rows.tiles.shape[2]))
    return tile, np.empty((tile.size // WIDTH + 1, 2), np.int64)


@inlined
def four_rows(a: Array, c: int, i: int) -> Any:
    """Column c of four rows, each in every lane. Unsigned indices spare Numba's test for negative ones."""
    column, row, one = np.uint64(c), np.uint64(i), np.uint64(1)
    return (
        spread(a[column, row]),
        spread(a[column, row + one]),
        spread(a[column, row + one + one]),
        spread(a[column, row + one + one + one]),
    )


@inlined
def tiles_against(a: Side, b: Side, t: int, both: bool) -> int:
    """A panel against itself needs only the tiles up to the diagonal."""
    return t + 1 if both and a.first == b.first else len(a.rows.tiles)


@inlined
def scan(product: bool, a: Side, s: int, b: Side, t: int, both: bool, tile: Array, hits: Array) -> None:
    """First note, without a branch, the vectors that hold an estimate below a limit; then offer those few."""
    height, width = tile.shape
    top, left, found = s * height, t * width, np.uint64(0)
    rows, both = min(height, len(a.rows.length) - top), both and (a.first != b.first or s != t)
    for i in range(rows):
        square, limit = spread(a.rows.square[top + i]), spread(a.lists.limit[top + i])
        for c in range(0, width, WIDTH):
            estimates = load(tile, i * width + c)
            if product:
                estimates = multiply_add(estimates, spread(np.float32(-2)), load(b.rows.square, left + c) + square)
                store(tile, i * width + c, estimates)
            lanes = below(estimates, limit)
            if both:
                lanes |= below(estimates, load(b.lists.limit, left + c))
            hits[found, 0], hits[found, 1] = i << 32 | c, lanes
            found += np.uint64(lanes != 0)
    for hit in range(found):
        i, c, lanes = hits[hit, 0] >> 32, hits[hit, 0] & 0xFFFFFFFF, hits[hit, 1]
        while lanes:
            j = c + lowest_bit(lanes)
            lanes &= lanes - 1
            if left + j < len(b.rows.length) and a.rows.group[top + i] != b.rows.group[left + j]:
                offer(a.lists, top + i, tile[i, j], b.first + left + j)
                if both:
                    offer(b.lists, left + j, tile[i, j], a.first + top + i)
