"""The Shapley values of training rows, from each query's ranking of them (Jia and others, 2019).

To a query, a set of rows is worth the number of its up to k nearest members that have the query's class, over k. Rows
as far as the k-th share the remaining places equally. That is the mean worth over all orders of tied rows, so a row's
value is the mean of its values over those orders.

Let w(i) = 1 / max(k, i), and m(i) = 1 where the row at place i has the query's class, else 0. Without ties,

    s(i) = m(i) w(i) - tail(i),    tail(i) = the sum over j > i of m(j) (w(j - 1) - w(j)).

Let t tied rows take the places a to b, r of them of that class, and let W be the mean of w there. Over their orders,

    s = m W - (r - m) (W - w(b)) / (t - 1) - tail(b),    tail(a - 1) = tail(b) + r / t (w(a - 1) - w(b)).

Nothing beyond place k depends on k, so several k share all the work but that on the first places. Values are added as
whole numbers of a small unit, and so their sums depend on no order.
"""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.search.full_ranking import Ranking
from everyk.simd.compiling import helper, inlined, kernel


class ValueSums(NamedTuple):
    """The values of n rows, added up over some queries."""

    common: Array
    """(n,) int64: what holds for every k."""
    own: Array
    """(n, k) int64: what each k adds to that. With one column, what all k add together."""
    one: float
    """The whole number that stands for 1."""

    @classmethod
    def empty(cls, rows: int, columns: int, one: float) -> "ValueSums":
        return cls(np.zeros(rows, np.int64), np.zeros((rows, columns), np.int64), one)


def fixed_point_scale(terms: int) -> float:
    """The finest `Sums.one` with which so many values between -1 and 1 add up without overflow."""
    return 2.0 ** (62 - terms.bit_length())


class HarmonicTables(NamedTuple):
    """Tables over the places from 0 to n."""

    inverse: Array
    harmonic: Array
    """The running sum of `inverse`."""

    @classmethod
    def up_to(cls, n: int) -> "HarmonicTables":
        inverse = np.append(0, 1 / np.arange(1, n + 1))
        return cls(inverse, inverse.cumsum())


class Queries(NamedTuple):
    """Those of a `Ranking` whose values are to be added."""

    at: Array
    """Their positions in it."""
    label: Array
    radius: Array
    """The rows beyond it count as tied with each other."""
    players: Array
    """(queries, 2) the rows in each one's game, listed or not: all, and those of its class. For finite radii."""


@kernel
def kth_distance(ranking: Ranking, label: Array, depth: int) -> Array:
    """(m,) the distance to the `depth`-th listed row whose label is not -1; infinite if there are fewer."""
    radius = np.full(len(ranking.row), np.inf)
    for i in range(len(radius)):
        count = 0
        for place, row in enumerate(ranking.row[i]):
            count += row >= 0 and label[row] >= 0
            if count == depth:
                radius[i] = ranking.distance[i, place]
                break
    return radius


@kernel
def add_values(
    ranking: Ranking, queries: Queries, label: Array, k: Array, places: HarmonicTables, sums: ValueSums
) -> Array:
    """Add to `sums` the values of the rows within each query's radius. A row whose `label` is -1 takes no part.

    Returns (queries, 2) int64: the value of a row beyond the radius, if it has another class, and if the query's. The
    caller adds that to all rows of the query's game, so it is taken off those within the radius here.
    """
    room = ranking.row.shape[1] + 1
    listed = _Listed(np.empty(room, np.uint32), np.empty(room), np.empty(room, np.uint8))
    beyond, common = np.zeros((len(queries.at), 2), np.int64), sums.common.reshape(-1, 1)
    for q, i in enumerate(queries.at):
        n = _list(ranking.row[i], ranking.distance[i], queries.radius[q], label, queries.label[q], listed)
        last, tail = queries.players[q, 0], 0.0
        if queries.radius[q] < np.inf and last > n:
            right = queries.players[q, 1]
            for j in range(n):
                right -= listed.right[j]
            mean = (places.harmonic[last] - places.harmonic[n]) / (last - n)
            beyond[q, 0], beyond[q, 1], tail = _tied(
                last - n, right, places.inverse[n], mean, places.inverse[last], tail, sums.one
            )
            for j in range(n):
                sums.common[listed.row[j]] -= beyond[q, listed.right[j]]
        n, tail = _add_back_to(k[-1], listed, n, tail, k[-1], places.inverse, sums.one, common, 0)
        for at in range(len(k)):
            _add_back_to(0, listed, n, tail, k[at], places.inverse, sums.one, sums.own, min(at, sums.own.shape[1] - 1))
    return beyond


class _Listed(NamedTuple):
    """One query's rows in order."""

    row: Array
    distance: Array
    right: Array


@helper
def _list(row: Array, distance: Array, radius: float, label: Array, wanted: int, listed: _Listed) -> int:
    n = np.uint64(0)
    for j in range(len(row)):
        if row[j] < 0 or distance[j] > radius:
            break
        own = label[np.uint32(row[j])]
        listed.row[n], listed.distance[n], listed.right[n] = row[j], distance[j], own == wanted
        n += np.uint64(own >= 0)
    return int(np.int64(n))


@helper
def _add_back_to(
    stop: int, listed: _Listed, n: int, tail: float, k: int, inverse: Array, one: float, out: Array, column: int
) -> tuple[int, float]:
    """Value the first n rows, the last first, as far as they lie behind `stop` others. Returns the new n and tail."""
    row, distance, right, at = listed.row, listed.distance, listed.right, np.uint64(column)
    while n > stop:
        j, first = np.uint64(n - 1), n - 1
        while first and distance[np.uint64(first - 1)] == distance[j]:
            first -= 1
        if first < stop:
            break
        before, last = inverse[np.uint64(max(k, first))], inverse[np.uint64(max(k, n))]
        if first == n - 1:
            out[row[j], at] += np.int64(np.rint((right[j] * last - tail) * one))
            tail += right[j] * (before - last)
        else:
            count, summed = 0, 0.0
            for place in range(first, n):
                count += right[place]
                summed += inverse[max(k, place + 1)]
            if_wrong, if_right, tail = _tied(n - first, count, before, summed / (n - first), last, tail, one)
            for place in range(first, n):
                out[row[place], at] += if_right if right[place] else if_wrong
        n = first
    return n, tail


@inlined
def _tied(
    rows: int, right: int, before: float, mean: float, last: float, tail: float, one: float
) -> tuple[np.int64, np.int64, float]:
    """The value of a tied row of another class, and of the query's, and the new tail. The three floats are of w."""
    crowding = (mean - last) / max(1, rows - 1)
    return (
        np.int64(np.rint((-right * crowding - tail) * one)),
        np.int64(np.rint((mean - (right - 1) * crowding - tail) * one)),
        tail + right / rows * (before - last),
    )


# JOINED Majority votes among the training rows that are left when some are removed.


def lifetimes(value: Array, percents: Array) -> Array:
    """(n,) uint8: how many of the rising `percents` of the rows can be removed, lowest first, before each row is.

    Rows of equal value go together, once there is room for all of them.
    """
    lowest_kept = np.sort(value)[len(value) * percents // 100]
    return np.searchsorted(lowest_kept, value, side="right").astype(np.uint8)


@kernel
def credit_after_removal(
    ranking: Ranking, wanted: Array, fold: Array, label: Array, lifetime: Array, k: Array, classes: int, out: Array
) -> Array:
    """Write to `out` (m, stages, orders) how far each query gets its class `wanted`, on average over `k`.

    A row votes at the stages below its `lifetime` (folds, orders, n) in the query's `fold`. Returns (m,) the distance
    of the farthest row that voted; infinite if the ranking has too few rows.
    """
    m, stages, orders = out.shape
    radius, votes = np.zeros(m), np.zeros(classes, np.int64)
    voter, far = np.empty(ranking.row.shape[1], np.int32), np.empty(ranking.row.shape[1])
    for i in range(m):
        for order in range(orders):
            life = lifetime[fold[i], order]
            for stage in range(stages):
                n, edge = 0, np.inf
                for place, row in enumerate(ranking.row[i]):
                    if row < 0 or ranking.distance[i, place] > edge:
                        break
                    if life[row] > stage:
                        voter[n], far[n] = label[row], ranking.distance[i, place]
                        n += 1
                        edge = far[n - 1] if n >= k[-1] else edge
                radius[i], summed = max(radius[i], edge), 0.0
                for each in k:
                    summed += _credit(voter, far, n, min(each, n), wanted[i], votes) if n else 0.0
                out[i, stage, order] = summed / len(k)
    return radius


@helper
def _credit(voter: Array, far: Array, n: int, k: int, wanted: int, votes: Array) -> float:
    """1 if `wanted` wins among the first k of n voters, and 1/j if it is one of j leaders. `votes` stays zero."""
    first, stop = k - 1, k
    while first and far[first - 1] == far[k - 1]:
        first -= 1
    while stop < n and far[stop] == far[k - 1]:
        stop += 1
    most = leaders = 0
    for j in range(stop):  # The tied rows share k - first places. Votes are scaled to whole numbers.
        votes[voter[j]] += stop - first if j < first else k - first
        most = max(most, votes[voter[j]])
    leads = votes[wanted] == most
    for j in range(stop):
        leaders += votes[voter[j]] == most
        votes[voter[j]] = 0
    return 1 / leaders if leads else 0.0
