"""One k for each class. The class with the largest share among its own k neighbours wins."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel
from everyk.studies.local_k.predictors.fixed import best, ranking
from everyk.studies.local_k.predictors.targets import informative, sampled
from everyk.studies.local_k.predictors.types import Choice, MetaFeatures, Training

PASSES = 5


@dataclass(frozen=True)
class PerClass:
    k_index: Array

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        labels, depths = _voters(rows, training)
        place, _ = _leaders(labels, depths[self.k_index])
        predicted = labels[np.arange(len(rows)), place]
        return Choice(self.k_index[predicted], predicted)


def fit(training: Training) -> PerClass:
    """The best of three coordinate ascents. One that starts from a small k for all classes can stall at once."""
    ranked, last = ranking(training), len(training.k) - 1
    if not informative(training):
        return PerClass(np.full(training.n_classes, ranked[0]))
    rows, truth = sampled(training), training.label[training.sample]
    labels, depths = _voters(rows, training)
    starts = [np.full(training.n_classes, start) for start in dict.fromkeys([ranked[0], last // 2, last])]
    near = [np.flatnonzero((labels == code).any(axis=1)) for code in range(training.n_classes)]
    models = [PerClass(_ascend(start, near, labels, truth, depths, ranked)) for start in starts]
    return max(models, key=lambda model: np.count_nonzero(model(rows, training).predicted == truth))


def _ascend(k_index: Array, near: list[Array], labels: Array, truth: Array, depths: Array, ranked: Array) -> Array:
    """Give each class in turn the k that gets most rows right, until no change gains a row.

    A class's k matters only to the rows `near` it, those with a neighbour of that class.
    """
    for _ in range(PASSES):
        before = k_index.copy()
        for code, rows in enumerate(near):
            right = _right_by_k(code, labels[rows], truth[rows], depths, k_index)
            if right.max() > right[k_index[code]]:
                k_index[code] = best(right[None], ranked)[0]
        if np.array_equal(k_index, before):
            break
    return k_index


def _voters(rows: MetaFeatures, training: Training) -> tuple[Array, Array]:
    """(m, depth) the neighbours' classes, and (n_k,) the number of them that vote at each k."""
    labels = training.label[rows.neighbour[:, : training.k[-1]]]
    return np.ascontiguousarray(labels, np.int32), np.minimum(training.k, labels.shape[1]).astype(np.int64)


def _right_by_k(code: int, labels: Array, truth: Array, depths: Array, k_index: Array) -> Array:
    """How many rows are right under each k for the class `code`, while the other classes keep theirs."""
    place, rival = _leaders(labels, np.where(np.arange(len(k_index)) == code, 0, depths[k_index]))
    own = labels == code
    share = own.cumsum(axis=1)[:, depths - 1] / depths
    wins = np.where((own.argmax(axis=1) <= place)[:, None], share >= rival[:, None], share > rival[:, None])
    rival_right = labels[np.arange(len(labels)), place] == truth
    return np.asarray(np.where(wins, (truth == code)[:, None], rival_right[:, None]).sum(axis=0))


@kernel
def _leaders(labels: Array, depths: Array) -> tuple[Array, Array]:
    """The place of the winning class's nearest member, and that class's share. Of equal shares the nearer wins."""
    place, share = np.zeros(len(labels), np.int64), np.zeros(len(labels))
    votes = np.zeros(len(depths), np.int64)
    for i in range(len(labels)):
        for nth, code in enumerate(labels[i]):
            votes[code] += nth < depths[code]
        for nth, code in enumerate(labels[i]):
            if votes[code] and votes[code] / depths[code] > share[i]:
                place[i], share[i] = nth, votes[code] / depths[code]
            votes[code] = 0
    return place, share
