"""The loops of the back end `Pruned`."""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.search.backends.leaves import Leaves
from everyk.search.backends.ordering import BRANCH
from everyk.search.backends.rotation import BOXED, CLIPPED, LOST, MARGIN, SQUARE, Rotated, Rotation
from everyk.search.shortlist import Shortlist, offer
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import byte_product
from everyk.simd.lanes import (
    WIDTH,
    aligned,
    below,
    larger,
    load,
    lowest_bit,
    multiply_add,
    prefetch,
    smaller,
    spread,
    store,
)
from everyk.simd.processor import has

GROUP = 512
"""Queries that go through the leaves together. Their coordinates stay in the L2 cache."""
FINISHED_TOGETHER = 16
"""Leaves whose rows of bytes stay in the L2 cache while each query takes those that it needs."""
TOGETHER = 4 if has("avx512f") else 3
"""Queries whose sums with a leaf fit the registers."""


class _Work(NamedTuple):
    """What the search of one group of queries keeps."""

    waiting: Array
    """(WIDTH, GROUP + TOGETHER) the queries that each leaf of a branch must see."""
    waiting_count: Array
    sums: Array
    """(GROUP + TOGETHER, WIDTH) for each query that is left, its products with the leaf so far, less S' / 2."""
    lanes: Array
    candidate: Array
    """(queries, room) int32: the places in the order of the leaves of the rows that passed every stage."""
    low: Array
    """Their lower bounds."""
    held: Array
    guesses: Array
    """(queries, depth + 1) a heap of the smallest distances that the axes suggest, with the largest on top."""
    finished: Array
    """The same for the rows that were finished in bytes."""
    words: Array
    step: np.float32
    box_factor: np.float32
    allowance: np.float32
    outside: np.float32
    """A guess is the lower bound plus this times R R'. At 2, the rests are at right angles; at 4 it is never low."""


def collect(leaves: Leaves, queries: Rotated, lists: Shortlist, depth: int, rotation: Rotation, guess: bool) -> None:
    """Offer each query every row below its limit, and lower the limit as rows are found.

    With `guess`, a limit falls sooner, and now and then too far.
    """
    m, room = len(queries.group), BRANCH
    size = min(m, max(1, min(GROUP, (1 << 19) // len(leaves.leaf_boxes))))
    heaps = np.empty((2, size, depth + 1), np.float32)
    work = _Work(
        np.zeros((WIDTH, size + 4), np.int32),
        np.zeros(WIDTH, np.int32),
        aligned((size + 4, WIDTH)),
        np.empty(size + 4, np.int64),
        np.empty((size, room), np.int32),
        np.empty((size, room), np.float32),
        np.zeros(size, np.int64),
        heaps[0],
        heaps[1],
        aligned((leaves.rounded.shape[1],), np.int16),
        np.float32(rotation.step),
        np.float32(rotation.box_factor * (1 + 1e-6)),
        np.float32(3 * rotation.allowance),
        np.float32(2.15 if guess else 4),
    )
    for some in np.array_split(np.arange(m), math.ceil(m / size)):
        part, heaps[:], heaps[..., -1] = slice(some[0], some[-1] + 1), np.inf, -np.inf
        group, work.waiting[:] = Rotated(*(each[part] for each in queries)), 0
        gaps = np.empty((len(some), len(leaves.branch_boxes) * WIDTH), np.float32)
        _branch_gaps(leaves.branch_boxes, group, gaps)
        real = gaps[:, : len(leaves.leaf_boxes)]
        home, order = real.argmin(axis=1), np.argsort(real.sum(axis=0))
        _search_group(leaves, group, lists.take(part), work, gaps, home, order)


@kernel
def _branch_gaps(boxes: Array, queries: Rotated, out: Array) -> None:
    for at in range(len(out)):
        for some in range(len(boxes)):
            store(out, at * out.shape[1] + some * WIDTH, _gaps(boxes, some, queries, at))


@kernel
def _search_group(
    leaves: Leaves, queries: Rotated, lists: Shortlist, work: _Work, gaps: Array, home: Array, order: Array
) -> None:
    """Each query sees its nearest branch first, which gives it a limit. The other branches follow, nearest first."""
    m, asking = len(home), np.empty(len(home) + 1, np.int32)
    for at_home in (True, False):
        for branch in order:
            count = 0
            for at in range(m):
                asking[count] = at
                count += ((home[at] == branch) == at_home) & (gaps[at, branch] <= _box_limit(queries, lists, work, at))
            if count:
                _search_branch(leaves, branch, queries, asking[:count], at_home, lists, work)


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
def _search_branch(
    leaves: Leaves, branch: int, queries: Rotated, asking: Array, at_home: bool, lists: Shortlist, work: _Work
) -> None:
    present = min(WIDTH, len(leaves.tiles) - branch * WIDTH)
    work.waiting_count[:] = 0
    for i in asking:
        near = ~below(spread(_box_limit(queries, lists, work, i)), _gaps(leaves.leaf_boxes, branch, queries, i))
        near &= (1 << present) - 1
        while near:
            lane = np.uint64(lowest_bit(near))
            near &= near - 1
            work.waiting[lane, np.uint64(work.waiting_count[lane])] = i
            work.waiting_count[lane] += 1
    for place in range(present):
        left, count, leaf = work.waiting[place], int(np.int64(work.waiting_count[place])), branch * WIDTH + place
        for stage in range(len(leaves.stages)):
            if count:
                count = _stage(leaves, leaf, stage, queries, left, count, lists, work)
        if count:
            _hold(leaves, leaf, queries, left[:count], at_home, lists, work)
        if place == present - 1 or (place % FINISHED_TOGETHER == FINISHED_TOGETHER - 1 and not at_home):
            for i in asking:
                if work.held[i]:
                    _finish(leaves, queries, int(np.int64(i)), at_home, lists, work)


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


@inlined
def _hold(
    leaves: Leaves, leaf: int, queries: Rotated, left: Array, at_home: bool, lists: Shortlist, work: _Work
) -> None:
    """Note the pairs that passed every stage. In a query's first branch, guesses give it a limit meanwhile."""
    rest, first = load(leaves.tiles, ((leaf + 1) * leaves.tiles.shape[1] - 1) * WIDTH), np.uint64(leaf * WIDTH)
    for at in range(len(left)):
        i, lanes, line = np.uint64(left[at]), work.lanes[at], work.sums[at]
        outside = spread(queries.rest[i, -1]) * rest
        low = multiply_add(load(line, 0) + outside, spread(np.float32(-2)), spread(queries.terms[i, SQUARE]))
        guess = multiply_add(outside, spread(work.outside), low)
        better, held = lanes & below(guess, spread(work.guesses[i, 0])) if at_home else 0, np.uint64(work.held[i])
        store(line, 0, low)
        while lanes:
            lane = np.uint64(lowest_bit(lanes))
            work.candidate[i, held], work.low[i, held] = first + lane, line[lane]
            lanes, held = lanes & (lanes - 1), held + np.uint64(1)
        work.held[i] = held
        store(line, 0, guess)
        while better:
            lane = np.uint64(lowest_bit(better))
            better &= better - 1
            if leaves.group[first + lane] != queries.group[i]:
                _lower_limit(lists, i, work.guesses[i], line[lane] + _shrunk(queries, i, work))


@helper
def _finish(leaves: Leaves, queries: Rotated, i: int, at_home: bool, lists: Shortlist, work: _Work) -> None:
    """Offer the rows that a query holds: first the likeliest, which lower its limit for the others."""
    candidate, low, own, width = work.candidate[i], work.low[i], queries.terms[i], leaves.rounded.shape[1]
    rounded, words = queries.rounded[i], work.words
    for c in range(width):
        words[c] = rounded[c]
    rest, held, likely = queries.rest[i, -1], work.held[i], 0
    for at in range(held if at_home else 0):
        j, bound = candidate[at], low[at]
        candidate[at], low[at] = candidate[np.uint64(likely)], low[np.uint64(likely)]
        candidate[np.uint64(likely)], low[np.uint64(likely)] = j, bound
        likely += int(bound + work.outside * rest * leaves.rest[np.uint64(j)] <= work.guesses[i, 0])
    work.held[i], start, stop = 0, 0, likely
    for turn in range(2):
        for at in range(start, stop):
            j, bound = np.uint64(candidate[np.uint64(at)]), low[np.uint64(at)]
            outside = np.float32(4) * rest * leaves.rest[j]
            high = bound + outside + _shrunk(queries, i, work)
            if outside > np.float32(0.1) * bound:  # Else bytes would tell little more.
                ahead = leaves.row[np.uint64(candidate[np.uint64(min(at + 2, stop - 1))])] * width
                for c in range(4):  # The processor's own prefetcher takes it from there.
                    prefetch(leaves.rounded, ahead + c * 64)
                product = byte_product(work.words, leaves.rounded, leaves.row[j], width)
                apart = math.sqrt(np.float32(queries.rounded_square[i] + leaves.rounded_square[j] - 2 * product))
                lost = own[LOST] + leaves.terms[j, LOST]
                least = max(np.float32(0), apart * np.float32(0.99999) - lost) * work.step
                # Errors of rounding point every way, so the distance is seldom more than two steps above the bytes'.
                most = (apart + min(lost, np.float32(2)) + own[CLIPPED] + leaves.terms[j, CLIPPED]) * work.step
                bound, high = max(bound, least * least), min(high, most * most)
            if bound < lists.limit[i] and leaves.group[j] != queries.group[i]:
                offer(lists, i, bound, int(np.int64(leaves.row[j])))
                _lower_limit(lists, np.uint64(i), work.finished[i], high)
        if not turn:
            start, stop = likely, _below_limit(candidate, low, likely, held, lists.limit[i])


@inlined
def _shrunk(queries: Rotated, i: Any, work: _Work) -> np.float32:
    """About how far below its distance a lower bound lies by its allowance for rounding alone."""
    return work.allowance * queries.terms[i, SQUARE]  # type: ignore[no-any-return]


@inlined
def _below_limit(candidate: Array, low: Array, start: int, stop: int, limit: np.float32) -> int:
    """Close up the candidates from `start` that are still below the limit, and return where they end."""
    kept = np.uint64(start)
    for at in range(np.uint64(start), np.uint64(stop)):
        candidate[kept], low[kept] = candidate[at], low[at]
        kept += np.uint64(low[at] < limit)
    return int(np.int64(kept))


@inlined
def _lower_limit(lists: Shortlist, i: np.uint64, heap: Array, value: np.float32) -> None:
    if value < heap[0]:
        _replace_top(heap, value)
        lists.limit[i] = min(lists.limit[i], heap[0] * np.float32(1.001))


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
