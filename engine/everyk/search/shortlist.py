"""Shortlists, which back ends fill by cheap estimates, and their ranking by exact distances.

The ranking is the same for every metric and back end: the metric measures, and the back end bounds its own error. It
gives a query's exact neighbours, or finds that its shortlist may be incomplete.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Pairs
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import quickselect
from everyk.simd.interpreting import interpretable
from everyk.simd.lanes import WIDTH, broadcast, count_bits, less_mask, load

PADDING = 512
"""The limits past the last query's, which admit nothing. A back end's tiles may read them."""
MAX_SORTED_DEPTH = 512
"""`rank` sorts by counting, in depth^2 steps. It leaves deeper lists for its caller to sort."""


class Shortlist(NamedTuple):
    """Every row whose estimate is below `limit[i]` is among `keys[i, :filled[i]]`. A full list lowers its limit."""

    keys: Array
    """(m, capacity) the estimate's float32 bits above the row's number, so that keys sort by estimate."""
    filled: Array
    limit: Array

    @classmethod
    def empty(cls, limit: Array, capacity: int) -> "Shortlist":
        limits = np.full(len(limit) + PADDING, -np.inf, np.float32)
        limits[: len(limit)] = limit
        return cls(np.empty((len(limit), capacity), np.int64), np.zeros(len(limit), np.int32), limits)

    def covers(self, bound: Array) -> Array:
        """Return, for each query, whether every row with an estimate of at most `bound` is proved to be listed.

        There are two proofs. The bound lies below the limit; or the list holds every row, whatever its estimate, which
        a back end declares by an infinite limit. Only the second serves an infinite bound, as when rows run out. So a
        back end that skips rows unseen must not leave a limit infinite.
        """
        limit = self.limit[: len(bound)]
        holds_every_row = limit == np.inf
        return np.asarray((bound < limit) | holds_every_row)

    def take(self, queries: Array | slice) -> "Shortlist":
        return Shortlist(self.keys[queries], self.filled[queries], self.limit[queries])

    def packed(self) -> dict[str, Array]:
        """Return named arrays without the unused places, to travel or to be saved."""
        return {"keys": _used_keys(self), "filled": self.filled, "limit": self.limit[: len(self.filled)]}

    @classmethod
    def joined(cls, parts: Sequence[dict[str, Array]], capacity: int) -> "Shortlist":
        """Return one list for each query, from its packed lists of different reference rows."""
        lists = cls.empty(np.min([part["limit"] for part in parts], axis=0), capacity)
        for part in parts:
            _offer_packed(lists, part["keys"].copy(), part["filled"].copy())
        return lists


@inlined
def key_estimate(key: int) -> float:
    return np.int32(key >> 32).view(np.float32)  # type: ignore[return-value]


@inlined
def key_row(key: int) -> int:
    return key & 0xFFFFFFFF


@inlined
def offer(lists: Shortlist, i: int, estimate: float, row: int) -> None:
    """Put a row on query i's list, if its estimate is below the limit. A full list keeps its better half."""
    value = np.float32(estimate) if estimate > 0 else np.float32(0)
    if value < lists.limit[i]:
        lists.keys[i, lists.filled[i]] = np.int64(np.float32(value).view(np.int32)) << 32 | row
        lists.filled[i] += 1
        if lists.filled[i] == lists.keys.shape[1]:
            trim(lists, i, lists.keys.shape[1] // 2)


@helper
def trim(lists: Shortlist, i: int, keep: int) -> None:
    """Keep the best of query i's rows, and lower its limit to the estimate of the first that is dropped."""
    if lists.filled[i] > keep:
        quickselect(lists.keys[i], int(lists.filled[i]), keep)
        lists.limit[i] = min(lists.limit[i], key_estimate(lists.keys[i, keep]))
        lists.filled[i] = keep


@kernel
def trim_all(lists: Shortlist, keep: int) -> None:
    for i in range(len(lists.filled)):
        trim(lists, i, keep)


@kernel
def _used_keys(lists: Shortlist) -> Array:
    keys = np.empty(lists.filled.sum(), np.int64)
    at = 0
    for i in range(len(lists.filled)):
        for j in range(lists.filled[i]):
            keys[at + j] = lists.keys[i, j]
        at += lists.filled[i]
    return keys


@kernel
def _offer_packed(lists: Shortlist, keys: Array, filled: Array) -> None:
    at = 0
    for i in range(len(filled)):
        for j in range(at, at + filled[i]):
            offer(lists, i, key_estimate(keys[j]), key_row(keys[j]))
        at += filled[i]


# The ranking.


class Ranked(NamedTuple):
    """What `rank` finds out about m queries, besides their neighbours."""

    proven: Array
    """(m,) whether no row is missing from the query's neighbours."""
    radius: Array
    """(m,) no neighbour is farther than this, proven or not."""
    tie_query: Array
    tie_row: Array
    """With `tie_query`, the pairs of a proven query and a further row that ties with its last neighbour."""


def rank(
    lists: Shortlist,
    measure: Callable[[Pairs], Array],
    error_bound: Callable[[Array], Array],
    within: Array,
    out: tuple[Array, Array],
    positions: Array,
) -> Ranked:
    """Write the rows and distances of query i's nearest listed rows, up to `within[i]`, to `out` at `positions[i]`.

    The best estimates are measured first, and give a radius. A row within that radius has an estimate of at most
    `error_bound(radius)`, so only such rows are measured next. If the list covers the bound of the final radius, every
    row that matters was on it.
    """
    depth = out[0].shape[1]
    best = _best_estimates(lists, depth)
    best_distance = measure(best)
    radius = _first_radii(best, best_distance, depth, within)
    others = _other_candidates(lists, depth, error_bound(radius))
    tie_query, tie_row = _finish(best, best_distance, others, measure(others), radius, positions, *out)
    proven = lists.covers(error_bound(radius))
    return Ranked(proven, radius, tie_query[proven[tie_query]], tie_row[proven[tie_query]])


@interpretable(lambda lists, _: lists.keys.size)
def _best_estimates(lists: Shortlist, depth: int) -> Pairs:
    """Move each list's `depth` best estimates to its front, and return their rows."""
    m = len(lists.filled)
    pairs = Pairs(np.zeros(m + 1, np.int64), np.empty(m * depth, np.int32))
    for i in range(m):
        keys, listed, at = lists.keys[i], int(lists.filled[i]), pairs.start[i]
        if listed > depth:
            quickselect(keys, listed, depth)
        rows = pairs.row[at:]
        for j in range(min(listed, depth)):
            rows[j] = key_row(keys[j])
        pairs.start[i + 1] = at + min(listed, depth)
    return Pairs(pairs.start, pairs.row[: pairs.start[m]])


@interpretable(lambda best, *_: len(best.row))
def _first_radii(best: Pairs, distance: Array, depth: int, within: Array) -> Array:
    """Return `within`, lowered to the farthest of a query's best rows wherever it has `depth` of them."""
    radius = within.copy()
    for i in range(len(radius)):
        if best.start[i + 1] - best.start[i] == depth:
            bits, farthest = distance[best.start[i] :].view(np.int64), 0  # Distances sort as their bits do.
            for j in range(depth):
                farthest = max(farthest, bits[j])
            radius[i] = min(radius[i], np.int64(farthest).view(np.float64))
    return radius


@interpretable(lambda lists, *_: lists.keys.size)
def _other_candidates(lists: Shortlist, depth: int, bound: Array) -> Pairs:
    """Return the rows behind each list's front whose estimates are within the bound."""
    m = len(lists.filled)
    start, row, at = np.zeros(m + 1, np.int64), np.empty(lists.keys.size + 1, np.int32), np.uint64(0)
    for i in range(m):
        for key in lists.keys[i, depth : lists.filled[i]]:
            row[at] = key_row(key)
            at += np.uint64(key_estimate(key) <= bound[i])
        start[i + 1] = at
    return Pairs(start, row[: start[m]])


@interpretable(lambda best, _, others, *rest: 2 * len(best.row) + len(others.row))
def _finish(
    best: Pairs,
    best_distance: Array,
    others: Pairs,
    others_distance: Array,
    radius: Array,
    positions: Array,
    out_row: Array,
    out_distance: Array,
) -> tuple[Array, Array]:
    """Sort the measured rows within `radius`, lower it to the last neighbour's distance, and return the ties."""
    depth, most_others = out_row.shape[1], 0
    for i in range(len(positions)):
        most_others = max(most_others, others.start[i + 1] - others.start[i])
    room = depth + most_others + WIDTH
    row, distance, work = np.empty(room, np.int64), np.empty(room), np.empty(room, np.int64)
    tie_query, tie_row, count = np.empty(len(others.row), np.int32), np.empty(len(others.row), np.int32), 0
    for i in range(len(positions)):
        n = _append_within(best, best_distance, i, radius[i], row, distance, 0)
        n = _append_within(others, others_distance, i, radius[i], row, distance, n)
        if n > depth:
            radius[i], tied = _keep_nearest(row, distance, n, depth, work, tie_row[count:])
            for j in range(tied):
                tie_query[count + j] = i
            count += tied
        _sort_into(row, distance, min(n, depth), work, out_row[positions[i]], out_distance[positions[i]])
    return tie_query[:count], tie_row[:count]


@helper
def _append_within(pairs: Pairs, measured: Array, i: int, radius: float, row: Array, distance: Array, n: int) -> int:
    """Append query i's rows within `radius` to the n in `row` and `distance`, and return their new number."""
    count = np.uint64(n)
    for at in range(np.uint64(pairs.start[i]), np.uint64(pairs.start[i + 1])):
        row[count], distance[count] = pairs.row[at], measured[at]
        count += np.uint64(measured[at] <= radius)
    return int(np.int64(count))


@helper
def _keep_nearest(row: Array, distance: Array, n: int, depth: int, work: Array, ties: Array) -> tuple[float, int]:
    """Keep the first `depth` of n rows by distance and number. Return their radius, and how many went into `ties`."""
    for j in range(n):
        # A distance has 43 bits. Below them, 20 bits of j keep the keys distinct enough for a quick selection.
        work[j] = np.float64(distance[j]).view(np.int64) | j & 0xFFFFF
    quickselect(work, n, depth - 1)
    radius = np.int64(work[depth - 1] >> 20 << 20).view(np.float64)
    inside = tied = 0
    for j in range(n):
        if distance[j] < radius:
            row[inside], distance[inside] = row[j], distance[j]
            inside += 1
        elif distance[j] == radius:
            work[tied] = row[j]
            tied += 1
    places = depth - inside
    quickselect(work, tied, places - 1)
    for j in range(places):
        row[inside + j], distance[inside + j] = work[j], radius
    for j in range(places, tied):
        ties[j - places] = work[j]
    return radius, tied - places


@helper
def _sort_into(row: Array, distance: Array, n: int, taken: Array, out_row: Array, out_distance: Array) -> None:
    """A row's place is the count of nearer rows, which vectors find without a branch. Ties go by row number."""
    for j in range(n, len(out_row)):
        out_row[j], out_distance[j] = -1, np.inf
    if len(out_row) > MAX_SORTED_DEPTH:
        for j in range(n):
            out_row[j], out_distance[j] = row[j], distance[j]
        return
    distance[n : n + WIDTH] = np.inf
    taken[:n] = 0
    for j in range(n):
        current, nearer = broadcast(distance[j]), 0
        for c in range(0, n, WIDTH):
            nearer += count_bits(less_mask(load(distance, c), current))
        place = nearer + taken[nearer]
        taken[nearer] += 1
        out_distance[place] = distance[j]
        while place > nearer and out_row[place - 1] > row[j]:
            out_row[place] = out_row[place - 1]
            place -= 1
        out_row[place] = row[j]
