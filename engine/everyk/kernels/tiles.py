"""Shortlists by brute force: estimate a tile of distances, then scan it against each row's limit."""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.kernels import panels
from everyk.kernels.estimates import differences, products
from everyk.kernels.panels import Panel, aligned
from everyk.kernels.shortlist import Shortlist, offer
from everyk.kernels.space import Form
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import WIDTH, below, load, lowest_bit, multiply_add, spread, store


class Side(NamedTuple):
    """Rows, their shortlists, and the number by which the other side's lists know the first of them."""

    panel: Panel
    lists: Shortlist
    first: int


def collect(form: Form, queries: Panel, reference: Panel, lists: Shortlist) -> None:
    """Offer every reference row to every query."""
    _walk(form, Side(queries, lists, 0), Side(reference, lists, 0), mirror=False)


def collect_both(form: Form, a: Side, b: Side) -> None:
    """Offer each side's rows to the other: every tile serves its mirror image too."""
    _walk(form, a, b, mirror=True)


def _walk(form: Form, a: Side, b: Side, mirror: bool) -> None:
    # Three kernels, so that a run compiles only the one that it needs.
    walk = _by_differences if not form.product else _by_blas if panels.BLAS else _by_products
    tile = aligned(a.panel.tiles.shape[2], b.panel.tiles.shape[2])
    walk(form, a, b, mirror, tile, np.empty((tile.size // WIDTH + 1, 2), np.int64))


@kernel
def _by_blas(form: Form, a: Side, b: Side, mirror: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.panel.tiles)):
        for s in range(_tiles_against(a, b, t, mirror)):
            np.dot(a.panel.tiles[s].T, b.panel.tiles[t], tile)
            _scan(True, a, s, b, t, mirror, tile, hits)


@kernel
def _by_products(form: Form, a: Side, b: Side, mirror: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.panel.tiles)):
        for s in range(_tiles_against(a, b, t, mirror)):
            products(a.panel.tiles[s], b.panel.tiles[t], tile)
            _scan(True, a, s, b, t, mirror, tile, hits)


@kernel
def _by_differences(form: Form, a: Side, b: Side, mirror: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.panel.tiles)):
        for s in range(_tiles_against(a, b, t, mirror)):
            differences(form, a.panel.tiles[s], b.panel.tiles[t], tile)
            _scan(False, a, s, b, t, mirror, tile, hits)


@inlined
def _tiles_against(a: Side, b: Side, t: int, mirror: bool) -> int:
    """A panel against itself needs only the tiles up to the diagonal."""
    return t + 1 if mirror and a.first == b.first else len(a.panel.tiles)


@inlined
def _scan(product: bool, a: Side, s: int, b: Side, t: int, mirror: bool, tile: Array, hits: Array) -> None:
    """First note, without a branch, the vectors that hold an estimate below a limit; then offer those few."""
    height, width = tile.shape
    top, left, found = s * height, t * width, np.uint64(0)
    rows, both = min(height, len(a.panel.length) - top), mirror and (a.first != b.first or s != t)
    for i in range(rows):
        square, limit = spread(a.panel.square[top + i]), spread(a.lists.limit[top + i])
        for c in range(0, width, WIDTH):
            estimates = load(tile, i * width + c)
            if product:
                estimates = multiply_add(estimates, spread(np.float32(-2)), load(b.panel.square, left + c) + square)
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
            if left + j < len(b.panel.length) and a.panel.circle[top + i] != b.panel.circle[left + j]:
                offer(a.lists, top + i, tile[i, j], b.first + left + j)
                if both:
                    offer(b.lists, left + j, tile[i, j], a.first + top + i)
