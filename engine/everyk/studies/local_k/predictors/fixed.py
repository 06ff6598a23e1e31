"""One k for every row: the baseline. Its ranking of the values of k also breaks the other predictors' ties."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors.types import Choice, MetaFeatures, Training


@dataclass(frozen=True)
class Fixed:
    k_index: int

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        return Choice(np.full(len(rows), self.k_index))


def fit(training: Training) -> Fixed:
    return Fixed(int(ranking(training)[0]))


def ranking(training: Training) -> Array:
    """The positions of the values of k, best on all training rows first; of equals, the smaller."""
    return np.argsort(-training.good.sum(axis=0), kind="stable")


def best(counts: Array, ranked: Array) -> Array:
    """For each row of `counts`, the k with the highest count; of equals, the first in `ranked`."""
    return np.asarray(ranked[counts[:, ranked].argmax(axis=1)])
