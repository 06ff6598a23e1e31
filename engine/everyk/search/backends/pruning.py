"""The loops of the back end `Pruned`."""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.search.backends.ordering import BRANCH
from everyk.search.backends.rotation import BOXED, CLIPPED, LOST, MARGIN, SQUARE, Rotated
from everyk.search.shortlist import Shortlist, offer
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import byte_distance
from everyk.simd.lanes import (
    WIDTH,
    aligned,
    below,
    larger,
    load,
    lowest_bit,
    multiply_add,
    smaller,
    spread,
    store,
)
from everyk.simd.processor import has
from everyk.simd.threads import in_parts

GROUP = 256
"""Queries that go through the leaves together. Their rows stay in the L2 cache."""
TOGETHER = 4 if has("avx512f") else 3
"""Queries whose sums with a leaf fit the registers."""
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
    rounded: Array
    group: Array
    """As in `Rotated`. `terms` and `group` are in the order of the leaves."""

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
        return cls(tiles, stages, order, inner, outer, rows.terms.take(order, axis=0), rows.rounded, rows.group[order])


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


class _Work(NamedTuple):
    """What the search of one group of queries keeps."""

    waiting: Array
    """(WIDTH, GROUP + TOGETHER) the queries that each leaf of a branch must see."""
    count: Array
    sums: Array
    """(GROUP + TOGETHER, WIDTH) for each query that is left, its products with the leaf so far, less S' / 2."""
    lanes: Array
    heap: Array
    """(queries, depth) the smallest likely upper bounds of each query's distances, with the largest on top."""
    step: np.float32
    box_factor: np.float32


def collect(leaves: Leaves, queries: Rotated, lists: Shortlist, depth: int, step: float, box_factor: float) -> None:
    """Offer each query every row below its limit, and lower the limit as rows are found."""
    room, heap = GROUP + TOGETHER, np.full((len(queries.group), depth + 1), np.inf, np.float32)
    heap[:, -1] = -np.inf
    buffers = (
        np.zeros((WIDTH, room), np.int32),
        np.zeros(WIDTH, np.int32),
        aligned((room, WIDTH)),
        np.empty(room, np.int64),
    )
    work, m = _Work(*buffers, heap, np.float32(step), np.float32(box_factor * (1 + 1e-6))), len(queries.group)
    size = max(16, min(GROUP, (1 << 19) // len(leaves.leaf_boxes)))
    for part in np.array_split(np.arange(m), math.ceil(m / size)):
        gaps = np.empty((len(part), len(leaves.branch_boxes) * WIDTH), np.float32)
        _branch_gaps(leaves.branch_boxes, queries, part[0], gaps)
        real = gaps[:, : len(leaves.leaf_boxes)]
        home, order = real.argmin(axis=1), np.argsort(real.sum(axis=0))
        _search_group(leaves, queries, lists, work, part[0], gaps, home, order)


@kernel
def _branch_gaps(boxes: Array, queries: Rotated, start: int, out: Array) -> None:
    for at in range(len(out)):
        for some in range(len(boxes)):
            store(out, at * out.shape[1] + some * WIDTH, _gaps(boxes, some, queries, start + at))


@kernel
def _search_group(
    leaves: Leaves, queries: Rotated, lists: Shortlist, work: _Work, start: int, gaps: Array, home: Array, order: Array
) -> None:
    """Each query sees its nearest branch first, which gives it a limit. The other branches follow, nearest first."""
    m, asking = len(home), np.empty(len(home) + 1, np.int32)
    for at_home in (True, False):
        for branch in order:
            count = 0
            for at in range(m):
                asking[count] = start + at
                count += ((home[at] == branch) == at_home) & (
                    gaps[at, branch] <= _box_limit(queries, lists, work, start + at)
                )
            if count:
                _search_branch(leaves, branch, queries, asking[:count], lists, work)


@inlined
def _gaps(boxes: Array, which: int, queries: Rotated, i: int) -> Any:
    """The squared gaps from a query to WIDTH boxes."""
    even = odd = spread(np.float32(0))
    for c in range(BOXED):
        value, at = spread(queries.coordinates[np.uint64(i), c]), (which * BOXED + c) * 2 * WIDTH
        gap = value - smaller(larger(value, load(boxes, at)), load(boxes, at + WIDTH))
        even, odd = odd, multiply_add(gap, gap, even)
    return even + odd


@inlined
def _box_limit(queries: Rotated, lists: Shortlist, work: _Work, i: int) -> np.float32:
    return lists.limit[np.uint64(i)] * work.box_factor + queries.terms[np.uint64(i), MARGIN]  # type: ignore[no-any-return]


@helper
def _search_branch(leaves: Leaves, branch: int, queries: Rotated, asking: Array, lists: Shortlist, work: _Work) -> None:
    present = min(WIDTH, len(leaves.tiles) - branch * WIDTH)
    work.count[:] = 0
    for i in asking:
        near = ~below(spread(_box_limit(queries, lists, work, i)), _gaps(leaves.leaf_boxes, branch, queries, i))
        near &= (1 << present) - 1
        while near:
            leaf = np.uint64(lowest_bit(near))
            near &= near - 1
            work.waiting[leaf, np.uint64(work.count[leaf])] = i
            work.count[leaf] += 1
    for place in range(present):
        left, count, leaf = work.waiting[place], np.int64(work.count[place]), branch * WIDTH + place
        for stage in range(len(leaves.stages)):
            if count:
                count = _stage(leaves, leaf, stage, queries, left, count, lists, work)
        if count:
            _finish(leaves, leaf, queries, left[:count], lists, work)


@inlined
def _stage(
    leaves: Leaves, leaf: int, stage: int, queries: Rotated, left: Array, count: int, lists: Shortlist, work: _Work
) -> int:
    """Add a stage's products to the sums of the queries that are left, and keep those that some row is still near."""
    first, last = leaves.stages[stage - 1] if stage else 0, leaves.stages[stage]
    top, z, kept = leaf * leaves.tiles.shape[1] * WIDTH, queries.coordinates, 0
    lines = top + (1 + stage) * WIDTH
    rest = load(leaves.tiles, lines + last * WIDTH)
    for at in range(0, count, TOGETHER):
        q0, q1, q2, q3 = np.uint64(left[at]), np.uint64(left[at + 1]), np.uint64(left[at + 2]), np.uint64(left[at + 3])
        if stage:
            s0, s1 = load(work.sums, at * WIDTH), load(work.sums, (at + 1) * WIDTH)
            s2, s3 = load(work.sums, (at + 2) * WIDTH), load(work.sums, (at + 3) * WIDTH)
        else:
            s0 = s1 = s2 = s3 = load(leaves.tiles, top)
        for block in range(first, last, 8):
            for offset in range(8):
                c, rows = np.uint64(block + offset), load(leaves.tiles, lines + (block + offset) * WIDTH)
                s0, s1 = multiply_add(spread(z[q0, c]), rows, s0), multiply_add(spread(z[q1, c]), rows, s1)
                s2 = multiply_add(spread(z[q2, c]), rows, s2)
                if TOGETHER == 4:
                    s3 = multiply_add(spread(z[q3, c]), rows, s3)
        kept = _keep(s0, rest, stage, queries, q0, True, left, kept, lists, work)
        kept = _keep(s1, rest, stage, queries, q1, at + 1 < count, left, kept, lists, work)
        kept = _keep(s2, rest, stage, queries, q2, at + 2 < count, left, kept, lists, work)
        if TOGETHER == 4:
            kept = _keep(s3, rest, stage, queries, q3, at + 3 < count, left, kept, lists, work)
    return kept


@inlined
def _keep(
    sums: Any,
    rest: Any,
    stage: int,
    queries: Rotated,
    i: np.uint64,
    real: bool,
    left: Array,
    kept: int,
    lists: Shortlist,
    work: _Work,
) -> int:
    """Without a branch: the query takes the next place, which is given again unless a row is still near it."""
    least = np.float32(0.5) * (queries.terms[i, SQUARE] - lists.limit[i])
    lanes = below(spread(least), multiply_add(spread(queries.rest[i, np.uint64(stage)]), rest, sums))
    store(work.sums, kept * WIDTH, sums)
    left[np.uint64(kept)], work.lanes[np.uint64(kept)] = i, lanes
    return kept + int(real & (lanes != 0))


@helper
def _finish(leaves: Leaves, leaf: int, queries: Rotated, left: Array, lists: Shortlist, work: _Work) -> None:
    """Offer the pairs that passed every stage."""
    width, rest, first = leaves.rounded.shape[1], leaves.tiles[leaf, -1], leaf * WIDTH
    for at in range(len(left)):
        i, lanes = left[at], work.lanes[at]
        own, own_rest, sums = queries.terms[i], queries.rest[i, -1], work.sums[at]
        while lanes:
            lane = np.uint64(lowest_bit(lanes))
            lanes &= lanes - 1
            j, outside = np.uint64(first) + lane, own_rest * rest[lane]
            low = own[SQUARE] - np.float32(2) * (sums[lane] + outside)
            if low >= lists.limit[i] or leaves.group[j] == queries.group[i]:
                continue
            # What lies outside the axes adds at most 4 R R'. Where that is little, bytes would tell no more.
            high = low + np.float32(4) * outside + np.float32(0.05) * (own[MARGIN] + leaves.terms[j, MARGIN])
            if high > np.float32(1.1) * low:
                apart = math.sqrt(np.float32(byte_distance(queries.rounded, i, leaves.rounded, leaves.row[j], width)))
                lost = own[LOST] + leaves.terms[j, LOST]
                least = max(np.float32(0), apart * np.float32(0.99999) - lost) * work.step
                # Errors of rounding point every way, so the distance is seldom more than two steps above the bytes'.
                most = (apart + min(lost, np.float32(2)) + own[CLIPPED] + leaves.terms[j, CLIPPED]) * work.step
                low, high = max(low, least * least), min(high, most * most)
            offer(lists, i, low, np.int64(leaves.row[j]))
            if high < work.heap[i, 0]:
                _replace_top(work.heap[i], high)
                lists.limit[i] = min(
                    lists.limit[i], work.heap[i, 0] * np.float32(1.001) + np.float32(0.01) * own[MARGIN]
                )


@inlined
def _replace_top(heap: Array, value: np.float32) -> None:
    """In a heap whose last entry is below all others, and only fills the place of a missing child."""
    at, child = 0, 1
    while child < len(heap) - 1:
        child += int(heap[np.uint64(child + 1)] > heap[np.uint64(child)])
        if heap[np.uint64(child)] <= value:
            break
        heap[np.uint64(at)] = heap[np.uint64(child)]
        at, child = child, 2 * child + 1
    heap[np.uint64(at)] = value
