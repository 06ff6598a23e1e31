"""Majority votes among the training rows that are left when some are removed."""

import numpy as np

from everyk.arrays import Array
from everyk.search.full_ranking import Ranking
from everyk.simd.compiling import helper, kernel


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
