"""The best k for each group of rows: a k-means cluster, or a quantile of the distance to another class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors import fixed
from everyk.studies.local_k.predictors.basis import Basis, product
from everyk.studies.local_k.predictors.targets import sampled
from everyk.studies.local_k.predictors.types import Choice, MetaFeatures, Model, Training

COUNTS = (2, 4, 8, 16, 32)
"""The candidates for the number of groups."""
MEAN_SIZE = 10
"""More than two groups are tried only if they would have this many rows on average."""

Grouping = Callable[[MetaFeatures], Array]


@dataclass(frozen=True)
class PerGroup:
    grouping: Grouping
    k_index: Array

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        return Choice(self.k_index[self.grouping(rows)])


def fit_clusters(training: Training) -> Model:
    from scipy.cluster.vq import kmeans
    from sklearn.cluster import kmeans_plusplus

    basis, counts = Basis.of(sampled(training)), _counts(training)
    if not len(basis):
        return fixed.fit(training)
    x = basis(sampled(training))
    # Centres are seeded one after another, so the first few are a seeding too.
    seeds, _ = kmeans_plusplus(x, counts[-1], random_state=np.random.RandomState(np.random.PCG64(training.seed)))
    centres = [kmeans(x, seeds[:count], thresh=1e-4 * x.std())[0] for count in counts]
    return _select(training, [partial(_cluster, basis, found.T.copy()) for found in centres])


def fit_enemy(training: Training) -> Model:
    ratio = _enemy_ratio(sampled(training))
    edges = [np.quantile(ratio, np.arange(1, count) / count) for count in _counts(training)]
    return _select(training, [partial(_quantile, found) for found in edges])


def _counts(training: Training) -> list[int]:
    return [count for count in COUNTS if count <= max(2, len(training.sample) // MEAN_SIZE)]


def _select(training: Training, groupings: list[Grouping]) -> PerGroup:
    """The grouping under which most rows are right with the best k of the rest of their group; of equals, the first."""
    good, ranked = training.good[training.sample], fixed.ranking(training)
    scored = []
    for grouping in groupings:
        group = grouping(sampled(training))
        counts = np.array([good[group == number].sum(axis=0) for number in range(COUNTS[-1])])
        right = good[np.arange(len(good)), fixed.best(counts[group] - good, ranked)].sum()
        scored.append((right, PerGroup(grouping, fixed.best(counts, ranked))))
    return max(scored, key=lambda pair: pair[0])[1]


def _cluster(basis: Basis, centres: Array, rows: MetaFeatures) -> Array:
    """For each row, the position of the nearest centre. Each column of `centres` is one centre."""
    return np.asarray(((centres**2).sum(axis=0) - 2 * product(basis(rows), centres)).argmin(axis=1))


def _quantile(edges: Array, rows: MetaFeatures) -> Array:
    return np.asarray(np.searchsorted(edges, _enemy_ratio(rows)))


def _enemy_ratio(rows: MetaFeatures) -> Array:
    """The nearest distance over `rows.enemy`: 0 if there is no other class, and 1 on a boundary, also for 0 / 0."""
    return np.asarray(np.divide(rows.distance[:, 0], rows.enemy, out=np.ones(len(rows)), where=rows.enemy > 0))
