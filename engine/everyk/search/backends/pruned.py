"""Shortlists that give up on most pairs early, for data whose variance lies along a few directions.

Rows are turned onto their principal axes and put in spatial order: leaves of 32 rows, in branches of 32 leaves. A query
skips the branches and leaves whose boxes lie beyond its limit. The queries that are left for a leaf go through its axes
in stages, and each drops out once no row of the leaf can be within its limit. The few pairs that pass every stage are
finished in bytes. An estimate is the largest of these lower bounds; `rotation.py` proves them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.backends.differences import StreamedDifferences
from everyk.search.backends.float32 import SAMPLED_QUERIES, SampledPairs, centred_rows, difference_bound
from everyk.search.backends.principal_axes import (
    BOX_AXES,
    BOX_MARGIN,
    BRANCH_ROWS,
    CLIPPED,
    RESIDUAL,
    SQUARE,
    STAGES,
    Leaves,
    RotatedRows,
    Rotation,
    spatial_order,
)
from everyk.search.shortlist import Shortlist, offer
from everyk.simd.compiling import cpu_has, helper, inlined, kernel
from everyk.simd.integers import byte_dot
from everyk.simd.lanes import (
    WIDTH,
    aligned_empty,
    broadcast,
    less_mask,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    store,
)
from everyk.simd.threads import map_row_ranges

SAMPLE_ROWS = 2000
MIN_MULTIPLICATIONS = 1 << 32
"""With fewer products in the whole search, finding the axes takes longer than it saves."""


class PrunedProducts(Backend):
    name = "pruning along the principal axes"
    prunes = True

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2"

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """If the products that sampled pairs would need, with the rotation's, are clearly fewer than all."""
        d, p = size.columns, min(size.columns, STAGES[-1])
        whole = size.rows * (d + 8) / (2 if size.symmetric else 1) / 2  # As 8-bit products would take.
        rotating = 2 * (p + 100) * d * (1 + size.rows / size.queries)
        if (
            size.queries * size.rows * d < MIN_MULTIPLICATIONS
            or len(sample.values) < 4 * SAMPLED_QUERIES
            or rotating > whole
        ):
            return False
        pairs = SampledPairs.of(metric, sample.take(slice(None, None, max(1, len(sample.values) // 1000))), size)
        rotation = Rotation.of(metric, pairs.rows[SAMPLED_QUERIES:])
        placed, squares = pairs.rows @ rotation.axes, np.einsum("ij,ij->i", pairs.rows, pairs.rows, dtype=float)
        work, share, done = 0.0, 1.0, 0
        for stage in rotation.stages:
            part, grown = placed[:, :stage], squares * (1 + 2 * rotation.eps)
            rest = np.sqrt((grown - np.einsum("ij,ij->i", part, part)).clip(0))
            products = (
                part[:SAMPLED_QUERIES] @ part[SAMPLED_QUERIES:].T
                + rest[:SAMPLED_QUERIES, None] * rest[SAMPLED_QUERIES:]
            )
            passing = pairs.share_below(
                (2 * squares - grown)[:SAMPLED_QUERIES, None] + (2 * squares - grown)[SAMPLED_QUERIES:] - 2 * products,
                scaled=False,
            )
            # A leaf stays while any of its rows does, and its box lets about twice as many through.
            work += min(1.0, 4 * share if done else 8 * passing) * (stage - done + 16)
            share, done = passing, stage
        return bool(rotating + size.rows * (work + share * (4 * d + 1500) / pairs.within**0.5) < whole)

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return 4 * min(STAGES[-1], max(BOX_AXES, 2 * columns)) + columns + 128

    @classmethod
    def building_bytes(cls, rows: int, columns: int) -> int:
        return rows * (4 * min(STAGES[-1], max(BOX_AXES, 2 * columns)) + 48) + 16 * min(rows, SAMPLE_ROWS) * columns

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return float(size.queries) * (size.rows * (size.columns / 8 + 8) + 100 * size.depth * (size.columns + 256))

    @classmethod
    def building_operations(cls, rows: int, columns: int) -> float:
        return 500.0 * (rows + 4 * SAMPLE_ROWS) * (columns + 64)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        return 5 * depth + 64

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        n = len(reference.values)
        sample = reference.take(np.sort(np.random.default_rng(0).choice(n, min(n, SAMPLE_ROWS), replace=False)))
        self.metric, self.rotation = metric, Rotation.of(metric, centred_rows(metric, sample))
        rotated = self.rotation.rotate(reference, threads)
        self.leaves = Leaves.of(
            rotated, spatial_order(rotated.coordinates, BOX_AXES, threads), self.rotation.stages, threads
        )
        self.exact = StreamedDifferences(metric, reference)

    def order(self, queries: Points) -> Array:
        """Queries that lie close together need the same leaves."""
        axes, m = np.ascontiguousarray(self.rotation.axes[:, :BOX_AXES]), len(queries.values)
        parts = map_row_ranges(
            lambda start, stop: centred_rows(self.metric, queries.take(slice(start, stop))) @ axes, m, 2 * len(axes), 1
        )
        return spatial_order(np.concatenate(parts), BOX_AXES)

    def prepare(self, queries: Points) -> RotatedRows:
        return self.rotation.rotate(queries)

    def shortlist(self, queries: RotatedRows, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = Shortlist.empty(np.full(len(queries.group), np.inf) if limit is None else limit, capacity)
        _fill_shortlists(self.leaves, queries, lists, depth, self.rotation, guess=limit is None)
        return lists

    def error_bound(self, queries: RotatedRows, radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)

    def after(self, attempts: int) -> Backend:
        """A first failure is mostly a limit that was guessed too low. A second means that the bounds are too loose."""
        return self if attempts == 1 else self.exact


QUERIES_PER_BATCH = 512
"""Queries that go through the leaves together. Their coordinates stay in the L2 cache."""
LEAVES_PER_REFINEMENT = 16
"""Leaves whose rows of bytes stay in the L2 cache while each query takes those that it needs."""
QUERIES_PER_PASS = 4 if cpu_has("avx512f") else 3
"""Queries whose sums with a leaf fit the registers."""


class _Workspace(NamedTuple):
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


def _fill_shortlists(
    leaves: Leaves, queries: RotatedRows, lists: Shortlist, depth: int, rotation: Rotation, guess: bool
) -> None:
    """Offer each query every row below its limit, and lower the limit as rows are found.

    With `guess`, a limit falls sooner, and now and then too far.
    """
    m, room = len(queries.group), BRANCH_ROWS
    size = min(m, max(1, min(QUERIES_PER_BATCH, (1 << 19) // len(leaves.leaf_boxes))))
    heaps = np.empty((2, size, depth + 1), np.float32)
    work = _Workspace(
        np.zeros((WIDTH, size + 4), np.int32),
        np.zeros(WIDTH, np.int32),
        aligned_empty((size + 4, WIDTH)),
        np.empty(size + 4, np.int64),
        np.empty((size, room), np.int32),
        np.empty((size, room), np.float32),
        np.zeros(size, np.int64),
        heaps[0],
        heaps[1],
        aligned_empty((leaves.rounded.shape[1],), np.int16),
        np.float32(rotation.step),
        np.float32(rotation.box_factor * (1 + 1e-6)),
        np.float32(3 * rotation.allowance),
        np.float32(2.15 if guess else 4),
    )
    for some in np.array_split(np.arange(m), math.ceil(m / size)):
        part, heaps[:], heaps[..., -1] = slice(some[0], some[-1] + 1), np.inf, -np.inf
        group, work.waiting[:] = RotatedRows(*(each[part] for each in queries)), 0
        gaps = np.empty((len(some), len(leaves.branch_boxes) * WIDTH), np.float32)
        _branch_distances(leaves.branch_boxes, group, gaps)
        real = gaps[:, : len(leaves.leaf_boxes)]
        home, order = real.argmin(axis=1), np.argsort(real.sum(axis=0))
        _search_batch(leaves, group, lists.take(part), work, gaps, home, order)


@kernel
def _branch_distances(boxes: Array, queries: RotatedRows, out: Array) -> None:
    for at in range(len(out)):
        for some in range(len(boxes)):
            store(out, at * out.shape[1] + some * WIDTH, _box_distances(boxes, some, queries, at))


@kernel
def _search_batch(
    leaves: Leaves, queries: RotatedRows, lists: Shortlist, work: _Workspace, gaps: Array, home: Array, order: Array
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
def _box_distances(boxes: Array, which: int, queries: RotatedRows, i: int) -> Any:
    """The squared gaps from a query to WIDTH boxes."""
    even = odd = broadcast(np.float32(0))
    for c in range(BOX_AXES):
        value, at = broadcast(queries.coordinates[np.uint64(i), c]), (which * BOX_AXES + c) * 2 * WIDTH
        gap = value - minimum(maximum(value, load(boxes, at)), load(boxes, at + WIDTH))
        even, odd = odd, multiply_add(gap, gap, even)
    return even + odd


@inlined
def _box_limit(queries: RotatedRows, lists: Shortlist, work: _Workspace, i: int) -> np.float32:
    return lists.limit[np.uint64(i)] * work.box_factor + queries.terms[np.uint64(i), BOX_MARGIN]  # type: ignore[no-any-return]


@helper
def _search_branch(
    leaves: Leaves, branch: int, queries: RotatedRows, asking: Array, at_home: bool, lists: Shortlist, work: _Workspace
) -> None:
    present = min(WIDTH, len(leaves.tiles) - branch * WIDTH)
    work.waiting_count[:] = 0
    for i in asking:
        near = ~less_mask(
            broadcast(_box_limit(queries, lists, work, i)), _box_distances(leaves.leaf_boxes, branch, queries, i)
        )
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
                count = _run_stage(leaves, leaf, stage, queries, left, count, lists, work)
        if count:
            _record_candidates(leaves, leaf, queries, left[:count], at_home, lists, work)
        if place == present - 1 or (place % LEAVES_PER_REFINEMENT == LEAVES_PER_REFINEMENT - 1 and not at_home):
            for i in asking:
                if work.held[i]:
                    _refine_candidates(leaves, queries, int(np.int64(i)), at_home, lists, work)


@inlined
def _run_stage(
    leaves: Leaves,
    leaf: int,
    stage: int,
    queries: RotatedRows,
    left: Array,
    count: int,
    lists: Shortlist,
    work: _Workspace,
) -> int:
    """Add a stage's products to the sums of the queries that are left, and keep those that some row is still near."""
    first, last = leaves.stages[stage - 1] if stage else 0, leaves.stages[stage]
    top, z, kept = leaf * leaves.tiles.shape[1] * WIDTH, queries.coordinates, 0
    lines = top + (1 + stage) * WIDTH
    rest = load(leaves.tiles, lines + last * WIDTH)
    for at in range(0, count, QUERIES_PER_PASS):
        q0, q1, q2, q3 = np.uint64(left[at]), np.uint64(left[at + 1]), np.uint64(left[at + 2]), np.uint64(left[at + 3])
        if stage:
            s0, s1 = load(work.sums, at * WIDTH), load(work.sums, (at + 1) * WIDTH)
            s2, s3 = load(work.sums, (at + 2) * WIDTH), load(work.sums, (at + 3) * WIDTH)
        else:
            s0 = s1 = s2 = s3 = load(leaves.tiles, top)
        for block in range(first, last, 8):
            for offset in range(8):
                c, rows = np.uint64(block + offset), load(leaves.tiles, lines + (block + offset) * WIDTH)
                s0, s1 = multiply_add(broadcast(z[q0, c]), rows, s0), multiply_add(broadcast(z[q1, c]), rows, s1)
                s2 = multiply_add(broadcast(z[q2, c]), rows, s2)
                if QUERIES_PER_PASS == 4:
                    s3 = multiply_add(broadcast(z[q3, c]), rows, s3)
        kept = _keep_if_near(s0, rest, stage, queries, q0, True, left, kept, lists, work)
        kept = _keep_if_near(s1, rest, stage, queries, q1, at + 1 < count, left, kept, lists, work)
        kept = _keep_if_near(s2, rest, stage, queries, q2, at + 2 < count, left, kept, lists, work)
        if QUERIES_PER_PASS == 4:
            kept = _keep_if_near(s3, rest, stage, queries, q3, at + 3 < count, left, kept, lists, work)
    return kept


@inlined
def _keep_if_near(
    sums: Any,
    rest: Any,
    stage: int,
    queries: RotatedRows,
    i: np.uint64,
    real: bool,
    left: Array,
    kept: int,
    lists: Shortlist,
    work: _Workspace,
) -> int:
    """Without a branch: the query takes the next place, which is given again unless a row is still near it."""
    least = np.float32(0.5) * (queries.terms[i, SQUARE] - lists.limit[i])
    lanes = less_mask(broadcast(least), multiply_add(broadcast(queries.rest[i, np.uint64(stage)]), rest, sums))
    store(work.sums, kept * WIDTH, sums)
    left[np.uint64(kept)], work.lanes[np.uint64(kept)] = i, lanes
    return kept + int(real & (lanes != 0))


@inlined
def _record_candidates(
    leaves: Leaves, leaf: int, queries: RotatedRows, left: Array, at_home: bool, lists: Shortlist, work: _Workspace
) -> None:
    """Note the pairs that passed every stage. In a query's first branch, guesses give it a limit meanwhile."""
    rest, first = load(leaves.tiles, ((leaf + 1) * leaves.tiles.shape[1] - 1) * WIDTH), np.uint64(leaf * WIDTH)
    for at in range(len(left)):
        i, lanes, line = np.uint64(left[at]), work.lanes[at], work.sums[at]
        outside = broadcast(queries.rest[i, -1]) * rest
        low = multiply_add(load(line, 0) + outside, broadcast(np.float32(-2)), broadcast(queries.terms[i, SQUARE]))
        guess = multiply_add(outside, broadcast(work.outside), low)
        better, held = (
            lanes & less_mask(guess, broadcast(work.guesses[i, 0])) if at_home else 0,
            np.uint64(work.held[i]),
        )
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
                _lower_limit(lists, i, work.guesses[i], line[lane] + _rounding_slack(queries, i, work))


@helper
def _refine_candidates(
    leaves: Leaves, queries: RotatedRows, i: int, at_home: bool, lists: Shortlist, work: _Workspace
) -> None:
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
            high = bound + outside + _rounding_slack(queries, i, work)
            if outside > np.float32(0.1) * bound:  # Else bytes would tell little more.
                ahead = leaves.row[np.uint64(candidate[np.uint64(min(at + 2, stop - 1))])] * width
                for c in range(4):  # The processor's own prefetcher takes it from there.
                    prefetch(leaves.rounded, ahead + c * 64)
                product = byte_dot(work.words, leaves.rounded, leaves.row[j], width)
                apart = math.sqrt(np.float32(queries.rounded_square[i] + leaves.rounded_square[j] - 2 * product))
                lost = own[RESIDUAL] + leaves.terms[j, RESIDUAL]
                least = max(np.float32(0), apart * np.float32(0.99999) - lost) * work.step
                # Errors of rounding point every way, so the distance is seldom more than two steps above the bytes'.
                most = (apart + min(lost, np.float32(2)) + own[CLIPPED] + leaves.terms[j, CLIPPED]) * work.step
                bound, high = max(bound, least * least), min(high, most * most)
            if bound < lists.limit[i] and leaves.group[j] != queries.group[i]:
                offer(lists, i, bound, int(np.int64(leaves.row[j])))
                _lower_limit(lists, np.uint64(i), work.finished[i], high)
        if not turn:
            start, stop = likely, _compact_candidates(candidate, low, likely, held, lists.limit[i])


@inlined
def _rounding_slack(queries: RotatedRows, i: Any, work: _Workspace) -> np.float32:
    """About how far below its distance a lower bound lies by its allowance for rounding alone."""
    return work.allowance * queries.terms[i, SQUARE]  # type: ignore[no-any-return]


@inlined
def _compact_candidates(candidate: Array, low: Array, start: int, stop: int, limit: np.float32) -> int:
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
