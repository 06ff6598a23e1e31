"""k from the good values of the nearest training rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel
from everyk.studies.local_k.predictors.fixed import best, ranking
from everyk.studies.local_k.predictors.targets import sampled
from everyk.studies.local_k.predictors.types import DEPTH, Choice, MetaFeatures, Training

SIZES = (5, 10, 25, 50, 100, DEPTH)
"""The candidates for M."""


@dataclass(frozen=True)
class NearestRow:
    """The smallest good k of the nearest training row that has one."""

    otherwise: int

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        k_index, waiting = np.full(len(rows), self.otherwise), np.arange(len(rows))
        for neighbour in rows.neighbour.T:
            good = training.good[neighbour[waiting]]
            found = good.any(axis=1)
            k_index[waiting[found]] = good[found].argmax(axis=1)
            if not len(waiting := waiting[~found]):
                break
        return Choice(k_index)


@dataclass(frozen=True)
class Local:
    size: int
    """M, the neighbours that are asked."""
    kept: Array
    """Whether each k survives pruning."""
    ranked: Array

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        return Choice(best(_tally(training.good, rows.neighbour, 0, self.size, self.kept, self.ranked), self.ranked))


def fit_nearest(training: Training) -> NearestRow:
    return NearestRow(int(ranking(training)[0]))


def fit(training: Training) -> Local:
    return _select(training, [np.ones(len(training.k), bool)])


def fit_pruned(training: Training) -> Local:
    """The candidates for L are the counts that keep the best eighth, quarter and half of the values of k."""
    counts = training.good.sum(axis=0)
    falling = np.sort(counts)[::-1]
    least = {falling[(len(counts) - 1) // part] for part in (8, 4, 2)}
    return _select(training, [counts >= count for count in sorted(least, reverse=True)])


def _select(training: Training, prunings: Iterable[Array]) -> Local:
    """The setting that is right for most sampled rows; of equals, the larger M, then the harder pruning."""
    neighbour, good, ranked = sampled(training).neighbour, training.good[training.sample], ranking(training)
    scored = []
    for kept in prunings:
        counts = np.zeros(good.shape, np.int32)
        for start, size in pairwise((0, *SIZES)):
            counts += _tally(training.good, neighbour, start, size, kept, ranked)
            scored.append((good[np.arange(len(good)), best(counts, ranked)].sum(), Local(size, kept, ranked)))
    return max(scored, key=lambda pair: (pair[0], pair[1].size))[1]


@kernel
def _tally(good: Array, neighbour: Array, start: int, stop: int, kept: Array, ranked: Array) -> Array:
    """For each row and k, count the neighbours `start` to `stop` for which that k is good.

    A neighbour whose good values were all pruned counts for the best of them.
    """
    counts = np.zeros((len(neighbour), len(kept)), np.int32)
    for i in range(len(neighbour)):
        for nth in range(start, min(stop, neighbour.shape[1])):
            row, counted = neighbour[i, nth], False
            for k in range(len(kept)):
                counts[i, k] += good[row, k] & kept[k]
                counted |= good[row, k] & kept[k]
            if not counted:
                for k in ranked:
                    if good[row, k]:
                        counts[i, k] += 1
                        break
    return counts
