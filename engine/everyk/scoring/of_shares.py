"""Scores that need every class's share of the vote. Each gives its value, and every example's influence on it."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array

STEPS = 10**12
"""Shares are ranked to twelve decimals, so that 1/3 and 1 - 2/3 tie."""
TOP = 5

OfShares = Callable[[csr_array, Array], tuple[float, Array]]
"""From one candidate's (n, classes) shares, and the (n,) labels."""


def brier(shares: csr_array, label: Array) -> tuple[float, Array]:
    row, own = _entries(shares, label)
    return _mean(np.bincount(row, shares.data**2, len(label)) - 2 * own + 1)


def top5(shares: csr_array, label: Array) -> tuple[float, Array]:
    """Of classes with equal shares, even of none, the later comes first, as in scikit-learn."""
    row, own = _entries(shares, label)
    is_later = shares.indices > label[row]
    ahead = np.bincount(row, (shares.data > own[row]) | ((shares.data == own[row]) & is_later), len(label))
    without_votes = shares.shape[1] - 1 - label - np.bincount(row, is_later, len(label))
    return _mean(1.0 * (ahead + (own == 0) * without_votes < TOP))


def auc(shares: csr_array, label: Array) -> tuple[float, Array]:
    """The mean over the classes that have examples, each against the rest. Shares of 0 are counted, never listed."""
    n, sizes, by_class = len(label), np.bincount(label, minlength=shares.shape[1]), shares.tocsc()
    present = np.flatnonzero(sizes)
    if len(present) < 2:
        return np.nan, np.zeros(n)
    total, influence, of_zeros = 0.0, np.zeros(n), np.zeros((2, len(sizes)))
    for each in present:
        listed = slice(*by_class.indptr[each : each + 2])
        row, keys = by_class.indices[listed], np.append(0, np.rint(by_class.data[listed] * STEPS))
        level, is_own = np.unique(keys, return_inverse=True)[1][1:], label[row] == each
        negatives, positives = (np.bincount(level, own, level.max(initial=0) + 1) for own in (~is_own, is_own))
        negatives[0] += n - sizes[each] - negatives.sum()
        positives[0] += sizes[each] - positives.sum()
        score, *pulls = area(negatives, positives)
        pull, side = np.array(pulls), is_own.astype(int)
        influence[row] += pull[side, level] - pull[side, 0]
        total, of_zeros[:, each] = total + float(score), pull[:, 0]
    influence += of_zeros[0].sum() + (of_zeros[1] - of_zeros[0])[label]
    return total / len(present), influence / len(present)


def area(negatives: Array, positives: Array) -> tuple[Array, Array, Array]:
    """From counts in rising bins: the AUC, and the influence of a negative and of a positive example (DeLong's)."""
    n, p = negatives.sum(axis=0), positives.sum(axis=0)
    below, above = (negatives.cumsum(axis=0) - negatives / 2) / n, 1 - (positives.cumsum(axis=0) - positives / 2) / p
    score = (positives * below).sum(axis=0) / p
    return score, (above - score) / n, (below - score) / p


def _entries(shares: csr_array, label: Array) -> tuple[Array, Array]:
    """Each entry's example, and each example's share for its own class."""
    row = np.arange(len(label)).repeat(np.diff(shares.indptr))
    return row, np.bincount(row, shares.data * (shares.indices == label[row]), len(label))


def _mean(terms: Array) -> tuple[float, Array]:
    return float(terms.mean()), (terms - terms.mean()) / len(terms)
