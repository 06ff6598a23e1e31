"""The full ranking of wide rows from a matrix product. Only pairs whose order it leaves in doubt are measured.

Let q and r be centred and weighted rows of d columns, and D their squared distance. With u = 2^-53, the estimate
|q|^2 + |r|^2 - 2 q.r and the sum that the metric takes are within (3 d + 16) u (|q| + |r|)^2 of each other, in any
order of summation. As |r| <= |q| + sqrt(D), that square is at most 8 |q|^2 + 2 D. Two rows whose sums differ by a share
of 2^-30 keep their order when their distances are rounded. So a larger gap between sorted estimates parts all rows
before it from all rows behind.
"""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.metric import Pairs
from everyk.metrics.points import Points
from everyk.search.full_ranking import Ranking, measure_all, rank_all, sort_by_insertion
from everyk.simd.compiling import inlined, kernel
from everyk.simd.threads import map_row_ranges

METRICS = ("euclidean", "cosine", "correlation")
"""Those that rise with D, and are rounded once."""
LEAST_COLUMNS = 20
"""Fewer are measured as quickly."""


def serves(metric: FittedMetric) -> bool:
    return metric.name in METRICS and metric.plain and not metric.keeps_empty and metric.n_columns >= LEAST_COLUMNS


def row_bytes(metric: FittedMetric) -> int:
    return 8 * (metric.n_columns + 2)


class ProductRanking:
    """Reference rows that are ready to be ranked. Threads may share it, and `threads` help to build it."""

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.reference = metric, reference
        self.rows = np.empty((len(reference.group), metric.n_columns + 2))

        def fill(start: int, stop: int) -> None:
            self._extend(reference.take(slice(start, stop)), self.rows[start:stop])

        map_row_ranges(fill, len(self.rows), metric.n_columns, threads)
        self.largest = self.rows[:, -2].max()

    def rank(self, queries: Points) -> Ranking:
        d, own = self.metric.n_columns, np.empty((len(queries.group), self.rows.shape[1]))
        self._extend(queries, own)
        if not own[:, -2].max() + self.largest < 1e300:
            return self._measured(queries)
        square = own[:, -2].copy()
        own[:, :d] *= -2
        own[:, -2], own[:, -1] = 1, square
        ranking = rank_all(own @ self.rows.T, queries.group, self.reference.group)
        error = 4 * (3 * d + 16) * 2.0**-53  # Of two estimates, with as much again to spare.
        # Unit rows within about d u of each other are at distance 0, and small squares underflow.
        gap = 8 * error * square + (error**2 if self.metric.definition.unit_rows else 1e-270)
        share = 2 * error + 2.0**-29
        doubtful = _doubtful(ranking, gap, share)
        exact = self.metric.distances_from(queries, self.reference)(doubtful)
        if len(unsettled := np.flatnonzero(~_settle(ranking, gap, share, doubtful.start, exact))):
            del doubtful, exact
            ranking.row[unsettled], ranking.distance[unsettled], _ = self._measured(queries.take(unsettled))
        return ranking

    def _extend(self, points: Points, out: Array) -> None:
        """The centred and weighted columns, their summed squares, and 1."""
        with np.errstate(over="ignore", invalid="ignore"):
            columns = np.subtract(self.metric.numeric(points), self.metric.centre, out=out[:, :-2])
            columns *= self.metric.weight
            out[:, -2], out[:, -1] = np.einsum("ij,ij->i", columns, columns), 1

    def _measured(self, queries: Points) -> Ranking:
        distance = np.empty((len(queries.group), len(self.rows)))
        measure_all(self.metric, queries, self.reference, distance)
        return rank_all(distance, queries.group, self.reference.group)


@inlined
def _run_end(estimate: Array, row: Array, first: int, gap: float, share: float) -> int:
    """The end of the rows from `first` on that no certain gap parts."""
    stop = np.uint64(first + 1)
    while stop < len(row) and row[stop] >= 0 and estimate[stop] * (1 - share) - gap <= estimate[stop - np.uint64(1)]:
        stop += np.uint64(1)
    return int(np.int64(stop))


@kernel
def _doubtful(ranking: Ranking, gap: Array, share: float) -> Pairs:
    start, found, count = np.zeros(len(gap) + 1, np.int64), np.empty(ranking.row.size, np.int32), 0
    for i in range(len(gap)):
        estimate, row, first = ranking.distance[i], ranking.row[i], 0
        while first < len(row):
            stop = _run_end(estimate, row, first, gap[i], share)
            for j in range(first, stop if stop > first + 1 else first):
                found[count] = row[j]
                count += 1
            first = stop
        start[i + 1] = count
    return Pairs(start, found[:count])


@kernel
def _settle(ranking: Ranking, gap: Array, share: float, start: Array, exact: Array) -> Array:
    """Order the doubtful rows, and give every row the place at which its tie begins. Returns (m,) whether it could."""
    done = np.ones(len(gap), np.bool_)
    for i in range(len(gap)):
        line, row, first, at = ranking.distance[i], ranking.row[i], 0, start[i]
        while done[i] and first < len(row) and row[first] >= 0:
            stop = _run_end(line, row, first, gap[i], share)
            if stop > first + 1:
                for j in range(first, stop):
                    line[j] = exact[at + j - first]
                at += stop - first
                done[i] = sort_by_insertion(line, row, first, stop)
            last, place = -1.0, first
            for j in range(first, stop):
                place = place if line[j] == last else j
                last, line[j] = line[j], place
            first = stop
    return done
