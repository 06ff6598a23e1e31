"""The predictors that take k from similar training rows: a query's nearest rows, those of a class, or of a group.

Where several values of k do equally well, each prefers the one that does best on all training rows.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.simd.compiling import kernel
from everyk.studies.local_k.predictors.contract import DEPTH, Choice, MetaFeatures, Model, Training, fit_fixed
from everyk.studies.local_k.predictors.regression import Basis, ordered_matmul

NEIGHBOURHOOD_SIZES = (5, 10, 25, 50, 100, DEPTH)
"""The candidates for M, the number of neighbours whose good values of k `local` counts."""
MAX_PASSES = 5
"""How often `per-class` may go through the classes."""
GROUP_COUNTS = (2, 4, 8, 16, 32)
"""The candidates for the number of clusters or quantiles."""
MIN_GROUP_SIZE = 10
"""More than two groups are tried only if they would have this many rows on average."""


def _best_k(counts: Array, ranked_k: Array) -> Array:
    """Return, for each row of `counts`, the position of the k with the highest count; of equals, the best ranked."""
    return np.asarray(ranked_k[counts[:, ranked_k].argmax(axis=1)])


def _count_right(good: Array, k_index: Array) -> int:
    return int(good[np.arange(len(good)), k_index].sum())


@dataclass(frozen=True)
class NearestRow:
    """The model that takes the smallest good k of the nearest training row that has one."""

    fallback: int

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        k_index, waiting = np.full(len(rows), self.fallback), np.arange(len(rows))
        for neighbour in rows.neighbour.T:
            good = training.good[neighbour[waiting]]
            has_good_k = good.any(axis=1)
            k_index[waiting[has_good_k]] = good[has_good_k].argmax(axis=1)
            waiting = waiting[~has_good_k]
            if not len(waiting):
                break
        return Choice(k_index)


def fit_nearest(training: Training) -> NearestRow:
    return NearestRow(fit_fixed(training).k_index)


@dataclass(frozen=True)
class Local:
    """The model that takes the k that is good for most of a query's `size` nearest training rows."""

    size: int
    allowed: Array
    """Whether each k survives pruning."""
    ranked_k: Array

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        counts = _count_good(training.good, rows.neighbour, 0, self.size, self.allowed, self.ranked_k)
        return Choice(_best_k(counts, self.ranked_k))


def fit_local(training: Training) -> Local:
    return _best_local(training, [np.ones(len(training.k), bool)])


def fit_local_pruned(training: Training) -> Local:
    """Fit `local` with only the best eighth, quarter or half of the values of k, whichever does best."""
    counts = training.good.sum(axis=0)
    falling = np.sort(counts)[::-1]
    thresholds = {falling[(len(counts) - 1) // part] for part in (8, 4, 2)}
    return _best_local(training, [counts >= threshold for threshold in sorted(thresholds, reverse=True)])


def _best_local(training: Training, prunings: Iterable[Array]) -> Local:
    """Return the model that is right for most sampled rows; of equals, the larger size, then the harder pruning."""
    neighbour, good, ranked_k = training.sampled.neighbour, training.good[training.sample], training.ranked_k
    scored = []
    for allowed in prunings:
        counts = np.zeros(good.shape, np.int32)
        for start, size in pairwise((0, *NEIGHBOURHOOD_SIZES)):
            counts += _count_good(training.good, neighbour, start, size, allowed, ranked_k)
            scored.append((_count_right(good, _best_k(counts, ranked_k)), Local(size, allowed, ranked_k)))
    return max(scored, key=lambda pair: (pair[0], pair[1].size))[1]


@kernel
def _count_good(good: Array, neighbour: Array, start: int, stop: int, allowed: Array, ranked_k: Array) -> Array:
    """For each row and k, count the neighbours `start` to `stop` for which that k is good.

    A neighbour whose good values were all pruned counts for the best of them.
    """
    counts = np.zeros((len(neighbour), len(allowed)), np.int32)
    for i in range(len(neighbour)):
        for nth in range(start, min(stop, neighbour.shape[1])):
            row, counted = neighbour[i, nth], False
            for k in range(len(allowed)):
                counts[i, k] += good[row, k] & allowed[k]
                counted |= good[row, k] & allowed[k]
            if not counted:
                for k in ranked_k:
                    if good[row, k]:
                        counts[i, k] += 1
                        break
    return counts


@dataclass(frozen=True)
class PerClass:
    """The model with one k for each class. The class with the largest fraction of its own k neighbours wins."""

    k_index: Array

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        labels, depths = _voters(rows, training)
        place, _ = _leading_classes(labels, depths[self.k_index])
        predicted = labels[np.arange(len(rows)), place[:, 0]]
        return Choice(self.k_index[predicted], predicted)


def fit_per_class(training: Training) -> PerClass:
    """Take the best of three coordinate ascents. One that starts from a small k for all classes can stall at once."""
    ranked_k, last = training.ranked_k, len(training.k) - 1
    if not training.is_informative:
        return PerClass(np.full(training.n_classes, ranked_k[0]))
    rows, truth = training.sampled, training.label[training.sample]
    labels, depths = _voters(rows, training)
    starts = [np.full(training.n_classes, start) for start in dict.fromkeys([ranked_k[0], last // 2, last])]
    entries = np.ones(labels.size, bool), labels.ravel(), np.arange(len(labels) + 1) * labels.shape[1]
    by_class = csr_array(entries, (len(labels), training.n_classes)).tocsc()
    by_class.sum_duplicates()
    near = np.split(by_class.indices.astype(np.int64), by_class.indptr[1:-1])
    models = [PerClass(_ascend(start, near, labels, truth, depths, ranked_k)) for start in starts]
    return max(models, key=lambda model: np.count_nonzero(model(rows, training).predicted == truth))


def _ascend(k_index: Array, near: list[Array], labels: Array, truth: Array, depths: Array, ranked_k: Array) -> Array:
    """Give each class in turn the k that gets most rows right, until no change gains a row.

    A class's k matters only to the rows `near` it, those with a neighbour of that class.
    """
    place, fraction = _leading_classes(labels, depths[k_index])
    for _ in range(MAX_PASSES):
        before = k_index.copy()
        for code, rows in enumerate(near):
            gain = _gain_by_k(code, rows, labels, truth, depths, place, fraction)
            if gain.max() > gain[k_index[code]]:
                k_index[code] = _best_k(gain[None], ranked_k)[0]
                place[rows], fraction[rows] = _leading_classes(labels[rows], depths[k_index])
        if np.array_equal(k_index, before):
            break
    return k_index


def _voters(rows: MetaFeatures, training: Training) -> tuple[Array, Array]:
    """Return the neighbours' classes, (m, depth), and how many of the neighbours vote at each k, (n_k,)."""
    labels = training.label[rows.neighbour[:, : training.k[-1]]]
    return np.ascontiguousarray(labels, np.int32), np.minimum(training.k, labels.shape[1]).astype(np.int64)


@kernel
def _gain_by_k(
    code: int, rows: Array, labels: Array, truth: Array, depths: Array, place: Array, fraction: Array
) -> Array:
    """Count, for each k of the class `code`, how many more `rows` are right than if that class never won.

    `place` and `fraction` are the `_leading_classes`. The first of them that is another class is the rival.
    """
    gain = np.zeros(len(depths), np.int64)
    for i in rows:
        rival = int(labels[i, place[i, 0]] == code)
        change = int(truth[i] == code) - int(truth[i] == labels[i, place[i, rival]])
        votes, nth, is_nearer = 0, 0, False
        for at in range(len(depths) if change else 0):
            while nth < depths[at]:
                votes += labels[i, nth] == code
                is_nearer |= (labels[i, nth] == code) & (nth <= place[i, rival])
                nth += 1
            share = votes / depths[at]
            gain[at] += change * ((share > fraction[i, rival]) | (is_nearer & (share == fraction[i, rival])))
    return gain


@kernel
def _leading_classes(labels: Array, depths: Array) -> tuple[Array, Array]:
    """Return, for each row's winner and runner-up, the place of its nearest member and its vote fraction, as (m, 2).

    Of equals, the nearer wins.
    """
    place, fraction = np.zeros((len(labels), 2), np.int64), np.zeros((len(labels), 2))
    votes = np.zeros(len(depths), np.int64)
    for i in range(len(labels)):
        for nth, code in enumerate(labels[i]):
            votes[code] += nth < depths[code]
        for nth, code in enumerate(labels[i]):
            share, votes[code] = votes[code] / depths[code], 0
            if share > fraction[i, 0]:
                place[i, 1], fraction[i, 1] = place[i, 0], fraction[i, 0]
                place[i, 0], fraction[i, 0] = nth, share
            elif share > fraction[i, 1]:
                place[i, 1], fraction[i, 1] = nth, share
    return place, fraction


Grouping = Callable[[MetaFeatures], Array]
"""A function that gives each row the number of its group."""


@dataclass(frozen=True)
class PerGroup:
    """The model with one k for each group of rows."""

    grouping: Grouping
    k_index: Array

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        return Choice(self.k_index[self.grouping(rows)])


def fit_per_cluster(training: Training) -> Model:
    """Find the best k for each k-means cluster."""
    from scipy.cluster.vq import kmeans
    from sklearn.cluster import kmeans_plusplus

    basis, counts = Basis.fit(training.sampled), _group_counts(training)
    if not len(basis):
        return fit_fixed(training)
    x = basis(training.sampled)
    # Centres are seeded one after another, so the first few are a seeding too.
    seeds, _ = kmeans_plusplus(x, counts[-1], random_state=np.random.RandomState(np.random.PCG64(training.seed)))
    clusterings = [kmeans(x, seeds[:count], thresh=1e-4 * x.std())[0] for count in counts]
    return _best_grouping(training, [partial(_nearest_centre, basis, centres.T.copy()) for centres in clusterings])


def fit_enemy(training: Training) -> Model:
    """Find the best k for each quantile of a row's nearness to a boundary between classes."""
    ratio = _enemy_ratio(training.sampled)
    binnings = [np.quantile(ratio, np.arange(1, count) / count) for count in _group_counts(training)]
    return _best_grouping(training, [partial(_enemy_quantile, edges) for edges in binnings])


def _group_counts(training: Training) -> list[int]:
    return [count for count in GROUP_COUNTS if count <= max(2, len(training.sample) // MIN_GROUP_SIZE)]


def _best_grouping(training: Training, groupings: list[Grouping]) -> PerGroup:
    """Take the first grouping under which most rows are right with the best k of the rest of their group."""
    good, ranked_k = training.good[training.sample], training.ranked_k
    scored = []
    for grouping in groupings:
        group = grouping(training.sampled)
        counts = np.array([good[group == number].sum(axis=0) for number in range(GROUP_COUNTS[-1])])
        right = _count_right(good, _best_k(counts[group] - good, ranked_k))
        scored.append((right, PerGroup(grouping, _best_k(counts, ranked_k))))
    return max(scored, key=lambda pair: pair[0])[1]


def _nearest_centre(basis: Basis, centres: Array, rows: MetaFeatures) -> Array:
    """Return the position of each row's nearest centre. Each column of `centres` is one centre."""
    return np.asarray(((centres**2).sum(axis=0) - 2 * ordered_matmul(basis(rows), centres)).argmin(axis=1))


def _enemy_quantile(edges: Array, rows: MetaFeatures) -> Array:
    return np.asarray(np.searchsorted(edges, _enemy_ratio(rows)))


def _enemy_ratio(rows: MetaFeatures) -> Array:
    """Divide the nearest distance by `rows.enemy`: 0 if there is no other class, and 1 on a boundary or for 0 / 0."""
    return np.asarray(np.divide(rows.distance[:, 0], rows.enemy, out=np.ones(len(rows)), where=rows.enemy > 0))
