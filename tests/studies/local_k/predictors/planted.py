"""Training and held-out rows whose good values of k follow a known pattern."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from everyk.arrays import Array
from everyk.studies.local_k import predictors
from everyk.studies.local_k.predictors import DEPTH, MetaFeatures, Training

K = np.arange(1, 52, 2)

Pattern = Callable[[MetaFeatures], Array]
"""Rows -> which values of `K` are good for each."""


@dataclass(frozen=True)
class Case:
    training: Training
    held_out: MetaFeatures
    good: Array

    def accuracy(self, name: str) -> float:
        model = predictors.fit(name, self.training)
        choice = model(self.held_out, replace(self.training, rows=None))
        return float(self.good[np.arange(len(self.good)), choice.k_index].mean())


def search(numeric: Array, nominal: Array, label: Array) -> MetaFeatures:
    """All rows, with their neighbours among the first `len(label)`."""
    n = len(label)
    squares = cdist(numeric, numeric[:n], "sqeuclidean")
    for codes in nominal.T:
        squares += codes[:, None] != codes[:n]
    np.fill_diagonal(squares, np.inf)
    distance, neighbour = np.sqrt(squares), squares.argsort(axis=1, kind="stable")[:, : min(DEPTH, n - 1)]
    enemy = np.where(label != label[neighbour[:, :1]], distance, np.inf).min(axis=1)
    return MetaFeatures(numeric, nominal, neighbour, np.take_along_axis(distance, neighbour, axis=1), enemy)


def plant(pattern: Pattern, n: int = 600, p: int = 2, levels: tuple[int, ...] = (), n_classes: int = 2) -> Case:
    """n training rows and 200 held out, with p uniform columns, nominal ones of so many levels, and random classes."""
    rng = np.random.default_rng(0)
    nominal = rng.integers(levels or 1, size=(n + 200, len(levels)), dtype=np.int32)
    label = rng.integers(n_classes, size=n)
    rows = search(rng.random((n + 200, p)), nominal, label)
    good = pattern(rows)
    k = K[: good.shape[1]]
    return Case(Training(k, good[:n], label, n_classes, np.arange(n), rows[:n], seed=0), rows[n:], good[n:])


def around(k: Array, width: float = 4) -> Array:
    return np.abs(K - k[:, None]) <= width


def noise(rows: MetaFeatures, share: float = 0.3) -> Array:
    return np.random.default_rng(1).random((len(rows), len(K))) < share


def majority_votes(numeric: Array, label: Array, n: int) -> Case:
    """Real votes on two classes. The first n rows are the training rows."""
    rows = search(numeric, np.empty((len(label), 0), np.int32), label[:n])
    good = (label[rows.neighbour] == label[:, None]).cumsum(axis=1)[:, K - 1] > K / 2
    return Case(Training(K, good[:n], label[:n], 2, np.arange(n), rows[:n], seed=0), rows[n:], good[n:])
