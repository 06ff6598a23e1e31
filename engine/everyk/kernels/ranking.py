"""From a shortlist to exact neighbours, or to the finding that the shortlist may be incomplete."""

import numpy as np

from everyk.arrays import Array
from everyk.kernels.distance import distance, reach
from everyk.kernels.shortlist import Shortlist, estimate_of, row_of, select
from everyk.kernels.space import Form, Points
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.lanes import WIDTH, below, count_bits, load, prefetch, spread

SORTED_HERE = 512
"""Sorting by counting takes depth^2 steps, so the caller sorts deeper lists."""
AHEAD = 8
"""Rows that are on their way from memory while one is measured."""


@kernel
def rank(
    form: Form,
    weight: Array,
    queries: Points,
    length: Array,
    reference: Points,
    lists: Shortlist,
    which: Array,
    rows: Array,
    distances: Array,
) -> Array:
    """Fill `rows[which[i]]` and `distances[which[i]]` for each query i whose list is provably complete.

    Its list then holds the further rows that tie with its last neighbour. The other lists are emptied. Returns, for
    each query, NaN if it is settled, else a limit under which a list would be complete.
    """
    depth, d = rows.shape[1], reference.values.shape[1]
    room = max(depth, lists.keys.shape[1]) + WIDTH
    near, far, work = np.empty(room, np.int64), np.empty(room), np.empty(room, np.int64)
    again = np.full(len(which), np.nan)
    for i in range(len(which)):
        keys, listed = lists.keys[i], int(lists.filled[i])
        if listed > depth:
            select(keys, listed, depth)
        for j in range(min(listed, AHEAD)):
            _fetch(reference, row_of(keys[j]))
        # The best estimates give a radius; of the other rows, only those within its reach can matter.
        n, radius, bound = 0, 0.0, np.inf
        for j in range(listed):
            if j + AHEAD < min(listed, depth):
                _fetch(reference, row_of(keys[j + AHEAD]))
            if j == depth:
                bound = reach(form, d, length[i], radius)
            if estimate_of(keys[j]) <= bound:
                near[n] = row_of(keys[j])
                far[n] = distance(form, weight, queries, i, reference, near[n])
                radius = max(radius, far[n]) if j < depth else radius
                n += far[n] <= radius
        lists.filled[i] = 0
        tied = 0
        if n > depth:
            radius, tied = _cut(near, far, n, depth, work, keys)
        bound = reach(form, d, length[i], radius) if n >= depth else np.inf
        if bound >= lists.limit[i] and lists.limit[i] < np.inf:
            again[i] = bound
            continue
        lists.filled[i] = tied
        _sort(near, far, min(n, depth), work, rows[which[i]], distances[which[i]])
    return again


@inlined
def _fetch(points: Points, row: int) -> None:
    d = points.values.shape[1]
    prefetch(points.factor, row)
    for c in range(0, min(d, 512), 64 // points.values.itemsize):
        prefetch(points.values, row * d + c)


@helper
def _cut(near: Array, far: Array, n: int, depth: int, work: Array, tail: Array) -> tuple[float, int]:
    """Keep the first `depth` of n rows by distance and number. Returns their radius and the ties put into `tail`."""
    for j in range(n):
        # A distance has 43 bits. Below them, 20 bits of j keep the keys distinct enough for a quick selection.
        work[j] = np.float64(far[j]).view(np.int64) | j & 0xFFFFF
    select(work, n, depth - 1)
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
    select(work, tied, places - 1)
    for j in range(places):
        near[inside + j], far[inside + j] = work[j], radius
    for j in range(places, tied):
        tail[j - places] = work[j]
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
        mine, first = spread(far[j]), 0
        for c in range(0, n, WIDTH):
            first += count_bits(below(load(far, c), mine))
        place = first + taken[first]
        taken[first] += 1
        distances[place] = far[j]
        while place > first and rows[place - 1] > near[j]:
            rows[place] = rows[place - 1]
            place -= 1
        rows[place] = near[j]
