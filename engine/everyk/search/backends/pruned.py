"""A Euclidean back end that drops most pairs early, for data whose variance lies along a few directions.

The reference rows are projected onto their principal axes and put in spatial order, as leaves of 32 rows in branches of
32 leaves. A search then applies three lower bounds, the cheapest first:

1. A query skips the branches and leaves whose bounding boxes lie beyond its limit.
2. The queries that remain for a leaf go through its axes in stages. A query drops out once no row of the leaf can be
   within its limit.
3. The few pairs that pass every stage are *candidates*. They are *refined* by their distance over all the columns,
   quantised to bytes.

An estimate is the largest of these lower bounds, which `principal_axes.py` proves. So it is at most the squared
distance of the float32 rows, which `difference_bound` bounds. Limits are lowered by guesses during the search. A guess
that is too low only makes the searcher's proof fail, and the query is then searched again.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array, aligned_empty
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, SearchSize, empty_shortlists
from everyk.search.backends.differences import StreamedDifferences
from everyk.search.backends.float32 import SAMPLED_QUERIES, SampledPairs, centred_rows, difference_bound
from everyk.search.backends.int8 import Int8Products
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
from everyk.search.threads import map_row_ranges
from everyk.simd.compiling import cpu_has, helper, inlined, kernel
from everyk.simd.integers import byte_dot
from everyk.simd.lanes import (
    WIDTH,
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

SAMPLE_ROWS = 2000
"""The number of rows to which the principal axes are fitted."""
MIN_MULTIPLICATIONS = 1 << 32
"""With fewer multiplications in the whole search, finding the axes takes longer than it saves."""
ORDERING_WORK, QUERY_WORK, NEIGHBOUR_WORK = 20_000, 600_000, 9_000
"""What a row's place in the leaves, a query's nearest branch, and each neighbour cost beyond a search by products.

Work is counted as in `SearchSize.product_work`. `benchmarks/choice.py` checks the choices that follow.
"""
QUERIES_PER_BATCH = 512
"""The most queries that go through the leaves together. Their coordinates stay in the L2 cache."""
LEAVES_PER_REFINEMENT = 16
"""Candidates are refined after this many leaves, whose bytes stay in the L2 cache while each query reads them."""
QUERIES_PER_PASS = 4 if cpu_has("avx512f") else 3
"""The number of queries whose sums against a leaf fit the registers."""


class PrunedProducts(Backend):
    """Estimates a squared Euclidean distance from below, with as few of the principal axes as it takes."""

    name = "pruning along the principal axes"
    prunes = True

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2"

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """Return whether a query takes less work than with products: of bytes where those pay, or else of floats."""
        d, p = size.columns, min(size.columns, STAGES[-1])
        with_floats, with_bytes = size.product_work(d), Int8Products.product_work(size)
        building = (2 * (p + 100) * d + ORDERING_WORK) * (1 + size.rows / size.queries)
        work = building + QUERY_WORK + NEIGHBOUR_WORK * size.depth
        too_small = size.queries * size.rows * d < MIN_MULTIPLICATIONS or len(sample.values) < 4 * SAMPLED_QUERIES

        def pays(work: float) -> bool:
            return work < with_floats and (work < with_bytes or not Int8Products.is_worthwhile(metric, sample, size))

        return not too_small and pays(work) and pays(work + size.rows * _work_per_pair(metric, sample, size))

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
        self.metric, self.rotation = metric, Rotation.fit(metric, centred_rows(metric, sample))
        rotated = self.rotation.rotate(reference, threads)
        order = spatial_order(rotated.coordinates, BOX_AXES, threads)
        self.leaves = Leaves.build(rotated, order, self.rotation.stages, threads)
        self.fallback = StreamedDifferences(metric, reference)

    def order(self, queries: Points) -> Array:
        """Put the queries in spatial order, since queries that lie close together need the same leaves."""
        axes, m = np.ascontiguousarray(self.rotation.axes[:, :BOX_AXES]), len(queries.values)
        parts = map_row_ranges(
            lambda start, stop: centred_rows(self.metric, queries.take(slice(start, stop))) @ axes, m, 2 * len(axes), 1
        )
        return spatial_order(np.concatenate(parts), BOX_AXES)

    def prepare(self, queries: Points) -> RotatedRows:
        return self.rotation.rotate(queries)

    def shortlist(self, queries: RotatedRows, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = empty_shortlists(len(queries.group), limit, capacity)
        _fill_shortlists(self.leaves, queries, lists, depth, self.rotation, guess=limit is None)
        return lists

    def error_bound(self, queries: RotatedRows, radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)

    def after(self, attempts: int) -> Backend:
        """Try once more, as the guessed limit was probably too low. After that, the bounds are too loose: fall back."""
        return self if attempts == 1 else self.fallback


def _work_per_pair(metric: FittedMetric, sample: Points, size: SearchSize) -> float:
    """Simulate the boxes, the stages and the refining on sampled pairs, and return the work of the average pair."""
    pairs = SampledPairs.measure(metric, sample.take(slice(None, None, max(1, len(sample.values) // 1000))), size)
    rotation = Rotation.fit(metric, pairs.rows[SAMPLED_QUERIES:])
    projected, squares = pairs.rows @ rotation.axes, np.einsum("ij,ij->i", pairs.rows, pairs.rows, dtype=float)
    queries, others, inflated = slice(SAMPLED_QUERIES), slice(SAMPLED_QUERIES, None), squares * (1 + 2 * rotation.eps)
    # A row of the sample stands for about a leaf of rows, so its box reaches a little past its nearest sampled row.
    gaps = np.abs(projected[queries, None, :BOX_AXES] - projected[others, :BOX_AXES]).astype(float)
    nearest = gaps[np.arange(SAMPLED_QUERIES), (gaps**2).sum(axis=2).argmin(axis=1)]
    outside = (gaps - 1.5 * np.sqrt((nearest**2).mean(axis=0))).clip(0)
    leaves = pairs.fraction_within_radius((outside**2).sum(axis=2), scaled=False)
    work, rows, done, shrunken = 0.0, 1.0, 0, 2 * squares - inflated
    for stage in rotation.stages:
        work += leaves * (stage - done + 16)
        part = projected[:, :stage]
        tail = np.sqrt((inflated - np.einsum("ij,ij->i", part, part)).clip(0))
        products = part[queries] @ part[others].T + tail[queries, None] * tail[others]
        rows = pairs.fraction_within_radius(shrunken[queries, None] + shrunken[others] - 2 * products, scaled=False)
        leaves, done = min(leaves, 4 * rows), stage  # A leaf goes on while any of its rows does.
    return float(work + rows * (4 * size.columns + 1500) / pairs.oversampling**0.5)


class _Workspace(NamedTuple):
    """The working memory for searching one batch of queries. Its symbols are those of `principal_axes.py`."""

    waiting: Array
    """(WIDTH, queries with padding) for each leaf of the current branch, the queries that must search it."""
    waiting_count: Array
    sums: Array
    """(queries with padding, WIDTH) for each remaining query, z_x.z_y - S_y / 2 over the stages so far."""
    lanes: Array
    """For each remaining query, a bit for each row of the leaf that may still be within its limit."""
    candidate: Array
    """(queries, BRANCH_ROWS) int32: each query's candidates, as positions in the order of the leaves."""
    lower_bound: Array
    """Each candidate's lower bound after the last stage."""
    n_candidates: Array
    guesses: Array
    """(queries, depth + 1) a max-heap of each query's smallest squared distances, as guessed from the axes."""
    refined: Array
    """A second such heap, of the distances that refining suggests."""
    query_bytes: Array
    """The bytes of the query that is being refined, widened to int16."""
    step: np.float32
    box_factor: np.float32
    allowance: np.float32
    tail_factor: np.float32
    """A guess is the lower bound plus this times R_x R_y. 2 takes the tails as orthogonal, and 4 is never too low."""


def _fill_shortlists(
    leaves: Leaves, queries: RotatedRows, lists: Shortlist, depth: int, rotation: Rotation, guess: bool
) -> None:
    """Offer each query every row below its limit, and lower the limit as rows are found.

    With `guess`, a limit falls sooner, and now and then too far.
    """
    m, max_candidates = len(queries.group), BRANCH_ROWS
    batch_size = min(m, max(1, min(QUERIES_PER_BATCH, (1 << 19) // len(leaves.leaf_boxes))))
    heaps = np.empty((2, batch_size, depth + 1), np.float32)
    work = _Workspace(
        waiting=np.zeros((WIDTH, batch_size + 4), np.int32),
        waiting_count=np.zeros(WIDTH, np.int32),
        sums=aligned_empty((batch_size + 4, WIDTH)),
        lanes=np.empty(batch_size + 4, np.int64),
        candidate=np.empty((batch_size, max_candidates), np.int32),
        lower_bound=np.empty((batch_size, max_candidates), np.float32),
        n_candidates=np.zeros(batch_size, np.int64),
        guesses=heaps[0],
        refined=heaps[1],
        query_bytes=aligned_empty((leaves.quantised.shape[1],), np.int16),
        step=np.float32(rotation.step),
        box_factor=np.float32(rotation.box_factor * (1 + 1e-6)),
        allowance=np.float32(3 * rotation.allowance),
        tail_factor=np.float32(2.15 if guess else 4),
    )
    for positions in np.array_split(np.arange(m), math.ceil(m / batch_size)):
        part = slice(positions[0], positions[-1] + 1)
        batch = RotatedRows(*(field[part] for field in queries))
        heaps[:], heaps[..., -1], work.waiting[:] = np.inf, -np.inf, 0
        distances = np.empty((len(positions), len(leaves.branch_boxes) * WIDTH), np.float32)
        _branch_distances(leaves.branch_boxes, batch, distances)
        unpadded = distances[:, : len(leaves.leaf_boxes)]
        nearest, order = unpadded.argmin(axis=1), np.argsort(unpadded.sum(axis=0))
        _search_batch(leaves, batch, lists.take(part), work, distances, nearest, order)


@kernel
def _branch_distances(boxes: Array, queries: RotatedRows, out: Array) -> None:
    """Write the squared distance from each query to each branch's box into `out`."""
    for at in range(len(out)):
        for vector in range(len(boxes)):
            store(out, at * out.shape[1] + vector * WIDTH, _box_distances(boxes, vector, queries, at))


@kernel
def _search_batch(
    leaves: Leaves,
    queries: RotatedRows,
    lists: Shortlist,
    work: _Workspace,
    distances: Array,
    nearest: Array,
    order: Array,
) -> None:
    """Search each query's `nearest` branch, which gives it a limit. Then search the other branches, in `order`."""
    m, active = len(nearest), np.empty(len(nearest) + 1, np.int32)
    for is_nearest in (True, False):
        for branch in order:
            count = 0
            for at in range(m):
                active[count] = at
                count += ((nearest[at] == branch) == is_nearest) & (
                    distances[at, branch] <= _box_limit(queries, lists, work, at)
                )
            if count:
                _search_branch(leaves, branch, queries, active[:count], is_nearest, lists, work)


@inlined
def _box_distances(boxes: Array, which: int, queries: RotatedRows, i: int) -> Any:
    """Return the squared distances from query i to a vector of WIDTH boxes."""
    even = odd = broadcast(np.float32(0))
    for c in range(BOX_AXES):
        value, at = broadcast(queries.coordinates[np.uint64(i), c]), (which * BOX_AXES + c) * 2 * WIDTH
        gap = value - minimum(maximum(value, load(boxes, at)), load(boxes, at + WIDTH))
        even, odd = odd, multiply_add(gap, gap, even)
    return even + odd


@inlined
def _box_limit(queries: RotatedRows, lists: Shortlist, work: _Workspace, i: int) -> np.float32:
    """Return the squared distance beyond which a box holds no row within query i's limit."""
    return lists.limit[np.uint64(i)] * work.box_factor + queries.terms[np.uint64(i), BOX_MARGIN]  # type: ignore[no-any-return]


@helper
def _search_branch(
    leaves: Leaves,
    branch: int,
    queries: RotatedRows,
    active: Array,
    is_nearest: bool,
    lists: Shortlist,
    work: _Workspace,
) -> None:
    """Search a branch for the `active` queries: test the leaves' boxes, run the stages, and refine the candidates."""
    n_leaves = min(WIDTH, len(leaves.tiles) - branch * WIDTH)
    work.waiting_count[:] = 0
    for i in active:
        near = ~less_mask(
            broadcast(_box_limit(queries, lists, work, i)), _box_distances(leaves.leaf_boxes, branch, queries, i)
        )
        near &= (1 << n_leaves) - 1
        while near:
            lane = np.uint64(lowest_bit(near))
            near &= near - 1
            work.waiting[lane, np.uint64(work.waiting_count[lane])] = i
            work.waiting_count[lane] += 1
    for at_leaf in range(n_leaves):
        alive, count, leaf = work.waiting[at_leaf], int(np.int64(work.waiting_count[at_leaf])), branch * WIDTH + at_leaf
        for stage in range(len(leaves.stages)):
            if count:
                count = _run_stage(leaves, leaf, stage, queries, alive, count, lists, work)
        if count:
            _record_candidates(leaves, leaf, queries, alive[:count], is_nearest, lists, work)
        if at_leaf == n_leaves - 1 or (at_leaf % LEAVES_PER_REFINEMENT == LEAVES_PER_REFINEMENT - 1 and not is_nearest):
            for i in active:
                if work.n_candidates[i]:
                    _refine_candidates(leaves, queries, int(np.int64(i)), is_nearest, lists, work)


@inlined
def _run_stage(
    leaves: Leaves,
    leaf: int,
    stage: int,
    queries: RotatedRows,
    alive: Array,
    count: int,
    lists: Shortlist,
    work: _Workspace,
) -> int:
    """Add one stage's products to the sums of the first `count` of the queries in `alive`.

    The queries that still have a row of the leaf within their limit move to the front. Return their number.
    """
    first, last = leaves.stages[stage - 1] if stage else 0, leaves.stages[stage]
    top, z, n_kept = leaf * leaves.tiles.shape[1] * WIDTH, queries.coordinates, 0
    lines = top + (1 + stage) * WIDTH
    tail = load(leaves.tiles, lines + last * WIDTH)
    for at in range(0, count, QUERIES_PER_PASS):
        q0, q1, q2, q3 = (
            np.uint64(alive[at]),
            np.uint64(alive[at + 1]),
            np.uint64(alive[at + 2]),
            np.uint64(alive[at + 3]),
        )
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
        n_kept = _keep_if_near(s0, tail, stage, queries, q0, True, alive, n_kept, lists, work)
        n_kept = _keep_if_near(s1, tail, stage, queries, q1, at + 1 < count, alive, n_kept, lists, work)
        n_kept = _keep_if_near(s2, tail, stage, queries, q2, at + 2 < count, alive, n_kept, lists, work)
        if QUERIES_PER_PASS == 4:
            n_kept = _keep_if_near(s3, tail, stage, queries, q3, at + 3 < count, alive, n_kept, lists, work)
    return n_kept


@inlined
def _keep_if_near(
    sums: Any,
    tail: Any,
    stage: int,
    queries: RotatedRows,
    i: np.uint64,
    real: bool,
    alive: Array,
    n_kept: int,
    lists: Shortlist,
    work: _Workspace,
) -> int:
    """Keep query i if some row of the leaf may be within its limit, and return the new number of kept queries.

    To avoid a branch, the query is always written to the next free position, and only the count decides if it stays.
    `real` is false for the padding that fills the last pass.
    """
    threshold = np.float32(0.5) * (queries.terms[i, SQUARE] - lists.limit[i])
    lanes = less_mask(broadcast(threshold), multiply_add(broadcast(queries.tail[i, np.uint64(stage)]), tail, sums))
    store(work.sums, n_kept * WIDTH, sums)
    alive[np.uint64(n_kept)], work.lanes[np.uint64(n_kept)] = i, lanes
    return n_kept + int(real & (lanes != 0))


@inlined
def _record_candidates(
    leaves: Leaves, leaf: int, queries: RotatedRows, alive: Array, is_nearest: bool, lists: Shortlist, work: _Workspace
) -> None:
    """Record the pairs that passed every stage. In a query's nearest branch, also lower its limit by guesses."""
    tail, first = load(leaves.tiles, ((leaf + 1) * leaves.tiles.shape[1] - 1) * WIDTH), np.uint64(leaf * WIDTH)
    for at in range(len(alive)):
        i, lanes, line = np.uint64(alive[at]), work.lanes[at], work.sums[at]
        tails = broadcast(queries.tail[i, -1]) * tail
        lower = multiply_add(load(line, 0) + tails, broadcast(np.float32(-2)), broadcast(queries.terms[i, SQUARE]))
        guess = multiply_add(tails, broadcast(work.tail_factor), lower)
        better, count = (
            lanes & less_mask(guess, broadcast(work.guesses[i, 0])) if is_nearest else 0,
            np.uint64(work.n_candidates[i]),
        )
        store(line, 0, lower)
        while lanes:
            lane = np.uint64(lowest_bit(lanes))
            work.candidate[i, count], work.lower_bound[i, count] = first + lane, line[lane]
            lanes, count = lanes & (lanes - 1), count + np.uint64(1)
        work.n_candidates[i] = count
        store(line, 0, guess)
        while better:
            lane = np.uint64(lowest_bit(better))
            better &= better - 1
            if leaves.group[first + lane] != queries.group[i]:
                _lower_limit(lists, i, work.guesses[i], line[lane] + _rounding_slack(queries, i, work))


@helper
def _refine_candidates(
    leaves: Leaves, queries: RotatedRows, i: int, is_nearest: bool, lists: Shortlist, work: _Workspace
) -> None:
    """Tighten the bounds of query i's candidates by their bytes, and offer those that stay below its limit.

    In the query's nearest branch, the likeliest candidates go first, because they lower the limit for the others.
    """
    candidate, lower, query_terms, width = (
        work.candidate[i],
        work.lower_bound[i],
        queries.terms[i],
        leaves.quantised.shape[1],
    )
    quantised, query_bytes = queries.quantised[i], work.query_bytes
    for c in range(width):
        query_bytes[c] = quantised[c]
    tail, count, n_likely = queries.tail[i, -1], work.n_candidates[i], 0
    for at in range(count if is_nearest else 0):
        j, bound = candidate[at], lower[at]
        candidate[at], lower[at] = candidate[np.uint64(n_likely)], lower[np.uint64(n_likely)]
        candidate[np.uint64(n_likely)], lower[np.uint64(n_likely)] = j, bound
        n_likely += int(bound + work.tail_factor * tail * leaves.tail[np.uint64(j)] <= work.guesses[i, 0])
    work.n_candidates[i], start, stop = 0, 0, n_likely
    for turn in range(2):
        for at in range(start, stop):
            j, bound = np.uint64(candidate[np.uint64(at)]), lower[np.uint64(at)]
            tails = np.float32(4) * tail * leaves.tail[j]
            upper = bound + tails + _rounding_slack(queries, i, work)
            if tails > np.float32(0.1) * bound:  # Otherwise the bytes would tell little more.
                ahead = leaves.row[np.uint64(candidate[np.uint64(min(at + 2, stop - 1))])] * width
                for c in range(4):  # The processor's own prefetcher takes it from there.
                    prefetch(leaves.quantised, ahead + c * 64)
                product = byte_dot(work.query_bytes, leaves.quantised, leaves.row[j], width)
                distance = math.sqrt(np.float32(queries.quantised_square[i] + leaves.quantised_square[j] - 2 * product))
                residuals = query_terms[RESIDUAL] + leaves.terms[j, RESIDUAL]
                at_least = max(np.float32(0), distance * np.float32(0.99999) - residuals) * work.step
                # Rounding errors point every way, so the distance is seldom over two steps above that of the bytes.
                at_most = (
                    distance + min(residuals, np.float32(2)) + query_terms[CLIPPED] + leaves.terms[j, CLIPPED]
                ) * work.step
                bound, upper = max(bound, at_least * at_least), min(upper, at_most * at_most)
            if bound < lists.limit[i] and leaves.group[j] != queries.group[i]:
                offer(lists, i, bound, int(np.int64(leaves.row[j])))
                _lower_limit(lists, np.uint64(i), work.refined[i], upper)
        if not turn:
            start, stop = n_likely, _compact_candidates(candidate, lower, n_likely, count, lists.limit[i])


@inlined
def _rounding_slack(queries: RotatedRows, i: Any, work: _Workspace) -> np.float32:
    """Return roughly how far a lower bound lies below its distance because of its allowance for rounding alone."""
    return work.allowance * queries.terms[i, SQUARE]  # type: ignore[no-any-return]


@inlined
def _compact_candidates(candidate: Array, lower: Array, start: int, stop: int, limit: np.float32) -> int:
    """Move the candidates from `start` on that are still below the limit to the front, and return where they end."""
    n_kept = np.uint64(start)
    for at in range(np.uint64(start), np.uint64(stop)):
        candidate[n_kept], lower[n_kept] = candidate[at], lower[at]
        n_kept += np.uint64(lower[at] < limit)
    return int(np.int64(n_kept))


@inlined
def _lower_limit(lists: Shortlist, i: np.uint64, heap: Array, value: np.float32) -> None:
    """Add a distance to a heap of query i's smallest ones, and lower its limit to just above the largest of them."""
    if value < heap[0]:
        _replace_top(heap, value)
        lists.limit[i] = min(lists.limit[i], heap[0] * np.float32(1.001))


@inlined
def _replace_top(heap: Array, value: np.float32) -> None:
    """Replace the top of a max-heap. The heap's last entry is below all others, and stands in for a missing child."""
    at, child = 0, 1
    while child < len(heap) - 1:
        child += int(heap[np.uint64(child + 1)] > heap[np.uint64(child)])
        if heap[np.uint64(child)] <= value:
            break
        heap[np.uint64(at)] = heap[np.uint64(child)]
        at, child = child, 2 * child + 1
    heap[np.uint64(at)] = value
