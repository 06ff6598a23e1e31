"""The kernels of `value`: Shapley values of training rows, and the votes that remain when low values are removed.

The values come from each query's ranking of the rows (Jia and others, 2019). To a query, a set of rows is worth the
number of its up to k nearest members that have the query's class, over k. Rows as far as the k-th share the remaining
places equally. That is the mean worth over all orders of tied rows, so a row's value is the mean of its values over
those orders.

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
    """(n,) int64: the part of each value that is the same for every k."""
    own: Array
    """(n, k) int64: the part that each k adds. If there is one column, it holds the sum over all k."""
    one: float
    """The whole number that stands for 1."""

    @classmethod
    def empty(cls, rows: int, columns: int, one: float) -> "ValueSums":
        return cls(np.zeros(rows, np.int64), np.zeros((rows, columns), np.int64), one)


def fixed_point_scale(terms: int) -> float:
    """Return the largest `ValueSums.one` with which so many values between -1 and 1 add up without overflow."""
    return 2.0 ** (62 - terms.bit_length())


class HarmonicTables(NamedTuple):
    """1 / i and its running sum, for the places i from 1 to n. Both are 0 at place 0."""

    inverse: Array
    harmonic: Array

    @classmethod
    def up_to(cls, n: int) -> "HarmonicTables":
        inverse = np.append(0, 1 / np.arange(1, n + 1))
        return cls(inverse, inverse.cumsum())


class Queries(NamedTuple):
    """The queries of a `Ranking` for which values are to be added."""

    at: Array
    """Their positions in the ranking."""
    label: Array
    radius: Array
    """The rows beyond this distance count as tied with each other."""
    players: Array
    """(queries, 2) how many rows may vote for each, listed or not: in all, and of its class. Finite radii need it."""


@kernel
def kth_distance(ranking: Ranking, label: Array, depth: int) -> Array:
    """Return each query's distance to its `depth`-th listed row whose label is not -1; infinite if there are fewer."""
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
    caller adds that to all rows that may vote for the query, so it is taken off those within the radius here.
    """
    capacity = ranking.row.shape[1] + 1
    ranked = _RankedRows(np.empty(capacity, np.uint32), np.empty(capacity), np.empty(capacity, np.uint8))
    beyond, common = np.zeros((len(queries.at), 2), np.int64), sums.common.reshape(-1, 1)
    for q, i in enumerate(queries.at):
        n = _copy_ranked(ranking.row[i], ranking.distance[i], queries.radius[q], label, queries.label[q], ranked)
        last, tail = queries.players[q, 0], 0.0
        if queries.radius[q] < np.inf and last > n:
            matching = queries.players[q, 1]
            for j in range(n):
                matching -= ranked.matches[j]
            mean = (places.harmonic[last] - places.harmonic[n]) / (last - n)
            beyond[q, 0], beyond[q, 1], tail = _tied_values(
                last - n, matching, places.inverse[n], mean, places.inverse[last], tail, sums.one
            )
            for j in range(n):
                sums.common[ranked.row[j]] -= beyond[q, ranked.matches[j]]
        n, tail = _add_from_back(k[-1], ranked, n, tail, k[-1], places.inverse, sums.one, common, 0)
        for at in range(len(k)):
            _add_from_back(
                0, ranked, n, tail, k[at], places.inverse, sums.one, sums.own, min(at, sums.own.shape[1] - 1)
            )
    return beyond


class _RankedRows(NamedTuple):
    """One query's rows in order, and whether each has the query's class."""

    row: Array
    distance: Array
    matches: Array


@helper
def _copy_ranked(
    row: Array, distance: Array, radius: float, label: Array, query_label: int, ranked: _RankedRows
) -> int:
    """Copy the rows that are within `radius` and take part, and return their number."""
    n = np.uint64(0)
    for j in range(len(row)):
        if row[j] < 0 or distance[j] > radius:
            break
        row_label = label[np.uint32(row[j])]
        ranked.row[n], ranked.distance[n], ranked.matches[n] = row[j], distance[j], row_label == query_label
        n += np.uint64(row_label >= 0)
    return int(np.int64(n))


@helper
def _add_from_back(
    stop: int, ranked: _RankedRows, n: int, tail: float, k: int, inverse: Array, one: float, out: Array, column: int
) -> tuple[int, float]:
    """Add the values of the first n rows, the last first, while `stop` others lie before them.

    Returns how many rows are left, and the tail there. Unsigned indices spare Numba's test for negative ones.
    """
    row, distance, matches, at = ranked.row, ranked.distance, ranked.matches, np.uint64(column)
    while n > stop:
        j, first = np.uint64(n - 1), n - 1
        while first and distance[np.uint64(first - 1)] == distance[j]:
            first -= 1
        if first < stop:
            break
        w_before, w_last = inverse[np.uint64(max(k, first))], inverse[np.uint64(max(k, n))]
        if first == n - 1:
            out[row[j], at] += np.int64(np.rint((matches[j] * w_last - tail) * one))
            tail += matches[j] * (w_before - w_last)
        else:
            matching, w_sum = 0, 0.0
            for place in range(first, n):
                matching += matches[place]
                w_sum += inverse[max(k, place + 1)]
            if_other, if_matching, tail = _tied_values(
                n - first, matching, w_before, w_sum / (n - first), w_last, tail, one
            )
            for place in range(first, n):
                out[row[place], at] += if_matching if matches[place] else if_other
        n = first
    return n, tail


@inlined
def _tied_values(
    rows: int, matching: int, w_before: float, w_mean: float, w_last: float, tail: float, one: float
) -> tuple[np.int64, np.int64, float]:
    """Return the value of a tied row of another class, that of one of the query's class, and the new tail."""
    crowding = (w_mean - w_last) / max(1, rows - 1)
    return (
        np.int64(np.rint((-matching * crowding - tail) * one)),
        np.int64(np.rint((w_mean - (matching - 1) * crowding - tail) * one)),
        tail + matching / rows * (w_before - w_last),
    )


def lifetimes(value: Array, percents: Array) -> Array:
    """Return, as (n,) uint8, how many stages of removal each row survives.

    Each stage removes one of the rising `percents` of the rows, lowest values first. Rows of equal value go together,
    once the percentage has room for all of them.
    """
    lowest_kept = np.sort(value)[len(value) * percents // 100]
    return np.searchsorted(lowest_kept, value, side="right").astype(np.uint8)


@kernel
def credit_after_removal(
    ranking: Ranking, wanted: Array, fold: Array, label: Array, lifetime: Array, k: Array, classes: int, out: Array
) -> Array:
    """Write to `out`, (m, stages, orders), each query's credit for its class `wanted`, averaged over `k`.

    A row votes at the stages below its `lifetime`, (folds, orders, n), in the query's `fold`. Returns each query's
    distance to the farthest row that voted, which is infinite if the ranking has too few rows.
    """
    m, stages, orders = out.shape
    radius, votes = np.zeros(m), np.zeros(classes, np.int64)
    voter_label, distance = np.empty(ranking.row.shape[1], np.int32), np.empty(ranking.row.shape[1])
    for i in range(m):
        for order in range(orders):
            life = lifetime[fold[i], order]
            for stage in range(stages):
                n, kth = 0, np.inf
                for place, row in enumerate(ranking.row[i]):
                    if row < 0 or ranking.distance[i, place] > kth:
                        break
                    if life[row] > stage:
                        voter_label[n], distance[n] = label[row], ranking.distance[i, place]
                        n += 1
                        kth = distance[n - 1] if n >= k[-1] else kth
                radius[i], total = max(radius[i], kth), 0.0
                for one_k in k:
                    total += _vote_credit(voter_label, distance, n, min(one_k, n), wanted[i], votes) if n else 0.0
                out[i, stage, order] = total / len(k)
    return radius


@helper
def _vote_credit(label: Array, distance: Array, n: int, k: int, wanted: int, votes: Array) -> float:
    """Return 1 if `wanted` wins among the first k of n voters, or 1/j if it is one of j leaders, or else 0.

    `votes` is scratch space, which is zero before and after.
    """
    first, stop = k - 1, k
    while first and distance[first - 1] == distance[k - 1]:
        first -= 1
    while stop < n and distance[stop] == distance[k - 1]:
        stop += 1
    most = leaders = 0
    for j in range(stop):  # The tied rows share k - first places. Votes are scaled to whole numbers.
        votes[label[j]] += stop - first if j < first else k - first
        most = max(most, votes[label[j]])
    leads = votes[wanted] == most
    for j in range(stop):
        leaders += votes[label[j]] == most
        votes[label[j]] = 0
    return 1 / leaders if leads else 0.0
