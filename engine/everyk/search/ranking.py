"""From a shortlist to exact neighbours, or to the finding that the shortlist may be incomplete.

This is the same for every metric and back end. The metric measures, and the back end bounds its own error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import Pairs
from everyk.search.shortlist import Shortlist, estimate_of, row_of
from everyk.simd.compiling import helper, kernel
from everyk.simd.integers import quickselect
from everyk.simd.lanes import WIDTH, broadcast, count_bits, less_mask, load

SORTED_HERE = 512
"""Sorting by counting takes depth^2 steps, so the caller sorts deeper lists."""


class Ranked(NamedTuple):
    proven: Array
    """(m,) whether no row is missing from the query's neighbours."""
    radius: Array
    """(m,) no neighbour is farther than this, proven or not."""
    tie_query: Array
    tie_row: Array
    """Pairs of a proven query and a further row that ties with its last neighbour."""


def rank(
    lists: Shortlist,
    measure: Callable[[Pairs], Array],
    error_bound: Callable[[Array], Array],
    within: Array,
    out: tuple[Array, Array],
    which: Array,
) -> Ranked:
    """Write the rows and distances of query i's nearest listed rows, none beyond `within[i]`, to `out` at `which[i]`.

    The best estimates are measured first, and give a radius. A row within that radius has an estimate of at most
    `error_bound(radius)`, so only such rows are measured next. If the bound of the final radius is below the list's
    limit, every row that matters was on the list.
    """
    depth = out[0].shape[1]
    best = _best(lists, depth)
    best_far = measure(best)
    radius = _radii(best, best_far, depth, within)
    others = _others(lists, depth, error_bound(radius))
    tie_query, tie_row = _finish(best, best_far, others, measure(others), radius, which, *out)
    limit = lists.limit[: len(which)]
    proven = (error_bound(radius) < limit) | (limit == np.inf)
    return Ranked(proven, radius, tie_query[proven[tie_query]], tie_row[proven[tie_query]])


@kernel
def _best(lists: Shortlist, depth: int) -> Pairs:
    """Each list's `depth` best estimates, which are moved to its front."""
    m = len(lists.filled)
    pairs = Pairs(np.zeros(m + 1, np.int64), np.empty(m * depth, np.int32))
    for i in range(m):
        keys, listed, at = lists.keys[i], int(lists.filled[i]), pairs.start[i]
        if listed > depth:
            quickselect(keys, listed, depth)
        rows = pairs.row[at:]
        for j in range(min(listed, depth)):
            rows[j] = row_of(keys[j])
        pairs.start[i + 1] = at + min(listed, depth)
    return Pairs(pairs.start, pairs.row[: pairs.start[m]])


@kernel
def _radii(best: Pairs, far: Array, depth: int, within: Array) -> Array:
    radius = within.copy()
    for i in range(len(radius)):
        if best.start[i + 1] - best.start[i] == depth:
            bits, farthest = far[best.start[i] :].view(np.int64), 0  # Distances sort as their bits do.
            for j in range(depth):
                farthest = max(farthest, bits[j])
            radius[i] = min(radius[i], np.int64(farthest).view(np.float64))
    return radius


@kernel
def _others(lists: Shortlist, depth: int, bound: Array) -> Pairs:
    """The rows behind each list's front whose estimates are within the bound."""
    m = len(lists.filled)
    start, row, at = np.zeros(m + 1, np.int64), np.empty(lists.keys.size + 1, np.int32), np.uint64(0)
    for i in range(m):
        for key in lists.keys[i, depth : lists.filled[i]]:
            row[at] = row_of(key)
            at += np.uint64(estimate_of(key) <= bound[i])
        start[i + 1] = at
    return Pairs(start, row[: start[m]])


@kernel
def _finish(
    best: Pairs,
    best_far: Array,
    others: Pairs,
    others_far: Array,
    radius: Array,
    which: Array,
    rows: Array,
    distances: Array,
) -> tuple[Array, Array]:
    """Sort the measured rows within `radius`, lower it to the last neighbour's distance, and return the ties."""
    depth, most = rows.shape[1], 0
    for i in range(len(which)):
        most = max(most, others.start[i + 1] - others.start[i])
    room = depth + most + WIDTH
    near, far, work = np.empty(room, np.int64), np.empty(room), np.empty(room, np.int64)
    tie_query, tie_row, count = np.empty(len(others.row), np.int32), np.empty(len(others.row), np.int32), 0
    for i in range(len(which)):
        n = _append(best, best_far, i, radius[i], near, far, 0)
        n = _append(others, others_far, i, radius[i], near, far, n)
        if n > depth:
            radius[i], tied = _cut(near, far, n, depth, work, tie_row[count:])
            for j in range(tied):
                tie_query[count + j] = i
            count += tied
        _sort(near, far, min(n, depth), work, rows[which[i]], distances[which[i]])
    return tie_query[:count], tie_row[:count]


@helper
def _append(pairs: Pairs, measured: Array, i: int, radius: float, near: Array, far: Array, n: int) -> int:
    count = np.uint64(n)
    for at in range(np.uint64(pairs.start[i]), np.uint64(pairs.start[i + 1])):
        near[count], far[count] = pairs.row[at], measured[at]
        count += np.uint64(measured[at] <= radius)
    return int(np.int64(count))


@helper
def _cut(near: Array, far: Array, n: int, depth: int, work: Array, ties: Array) -> tuple[float, int]:
    """Keep the first `depth` of n rows by distance and number. Returns their radius and the ties put into `ties`."""
    for j in range(n):
        # A distance has 43 bits. Below them, 20 bits of j keep the keys distinct enough for a quick selection.
        work[j] = np.float64(far[j]).view(np.int64) | j & 0xFFFFF
    quickselect(work, n, depth - 1)
    radius = np.int64(work[depth - 1] >> 20 << 20).view(np.float64)
    inside = tied = 0
    for j in range(n):
        if far[j] < radius:
            near[inside], far[inside] = near[j], far[j]
            inside += 1
        elif far[j] == radius:
            work[tied] = near[j]
            tied += 1
    places = depth - inside
    quickselect(work, tied, places - 1)
    for j in range(places):
        near[inside + j], far[inside + j] = work[j], radius
    for j in range(places, tied):
        ties[j - places] = work[j]
    return radius, tied - places


@helper
def _sort(near: Array, far: Array, n: int, taken: Array, rows: Array, distances: Array) -> None:
    """A row's place is the count of nearer rows, which vectors find without a branch. Ties go by row number."""
    for j in range(n, len(rows)):
        rows[j], distances[j] = -1, np.inf
    if len(rows) > SORTED_HERE:
        for j in range(n):
            rows[j], distances[j] = near[j], far[j]
        return
    far[n : n + WIDTH] = np.inf
    taken[:n] = 0
    for j in range(n):
        mine, first = broadcast(far[j]), 0
        for c in range(0, n, WIDTH):
            first += count_bits(less_mask(load(far, c), mine))
        place = first + taken[first]
        taken[first] += 1
        distances[place] = far[j]
        while place > first and rows[place - 1] > near[j]:
            rows[place] = rows[place - 1]
            place -= 1
        rows[place] = near[j]
