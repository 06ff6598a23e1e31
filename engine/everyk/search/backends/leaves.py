"""Rotated rows in spatial order, cut into leaves and branches with their boxes."""

import math
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.search.backends.ordering import BRANCH
from everyk.search.backends.rotation import BOXED, SQUARE, Rotated
from everyk.simd.compiling import kernel
from everyk.simd.lanes import (
    WIDTH,
    aligned,
)
from everyk.simd.threads import in_parts

NO_BOX = 1e18
"""Where the boxes of the padding lie."""


class Leaves(NamedTuple):
    tiles: Array
    """(leaves, 1 + p + stages, WIDTH): -S / 2, then each stage's coordinates and its R. Padding has an infinite S."""
    stages: Array
    row: Array
    """(n,) the rows in the order of the leaves."""
    leaf_boxes: Array
    """(branches, BOXED, 2, WIDTH): the least and the greatest coordinates in each leaf."""
    branch_boxes: Array
    """The same for each WIDTH branches."""
    terms: Array
    rest: Array
    group: Array
    rounded_square: Array
    rounded: Array
    """As in `Rotated`, with the last stage's `rest` alone. All but `rounded` are in the order of the leaves."""

    @classmethod
    def of(cls, rows: Rotated, order: Array, stages: Array, threads: int) -> "Leaves":
        n, p = rows.coordinates.shape
        count, branches = math.ceil(n / WIDTH), math.ceil(n / BRANCH)
        tiles, boxes = (
            aligned((count, 1 + p + len(stages), WIDTH)),
            np.full((branches * WIDTH, BOXED, 2), NO_BOX, np.float32),
        )
        tiles[-1], tiles[-1, 0] = 0, -np.inf
        in_parts(lambda start, stop: _fill(rows, order, stages, tiles, boxes, start, stop), n, p, threads)
        starts, outer = (
            np.arange(0, count, WIDTH),
            np.full((math.ceil(branches / WIDTH) * WIDTH, BOXED, 2), NO_BOX, np.float32),
        )
        outer[:branches, :, 0] = np.minimum.reduceat(boxes[:count, :, 0], starts)
        outer[:branches, :, 1] = np.maximum.reduceat(boxes[:count, :, 1], starts)
        inner, outer = (each.reshape(-1, WIDTH, BOXED, 2).transpose(0, 2, 3, 1).copy() for each in (boxes, outer))
        ordered = (each.take(order, axis=0) for each in (rows.terms, rows.rest[:, -1], rows.group, rows.rounded_square))
        return cls(tiles, stages, order, inner, outer, *ordered, rows.rounded)  # type: ignore[call-arg]


@kernel
def _fill(rows: Rotated, order: Array, stages: Array, tiles: Array, boxes: Array, start: int, stop: int) -> None:
    for first in range(start, stop, WIDTH):
        tile, box, members = tiles[first // WIDTH], boxes[first // WIDTH], order[first : min(first + WIDTH, stop)]
        for lane in range(len(members)):
            row, done = members[lane], 0
            tile[0, lane], own = np.float32(-0.5) * rows.terms[row, SQUARE], rows.coordinates[row]
            for stage in range(len(stages)):
                lines = tile[1 + stage :]
                for c in range(np.uint64(done), np.uint64(stages[stage])):
                    lines[c, lane] = own[c]
                done = stages[stage]
                lines[done, lane] = rows.rest[row, stage]
        for c in range(BOXED):
            least = greatest = tile[1 + c, 0]
            for lane in range(len(members)):
                least, greatest = min(least, tile[1 + c, lane]), max(greatest, tile[1 + c, lane])
            box[c, 0], box[c, 1] = least, greatest
