"""How much each column, on its own, tells of the target."""

import math

import numpy as np

from everyk.arrays import Array

MOST_BINS = 10
SHUFFLES = 3


def information(values: Array, n_numeric: int, target: Array) -> Array:
    """(d,) each column's mutual information with the target, less what it has with shuffled targets; never below 0.

    `values` is (n, d), with the numeric columns first. `target` holds classes as integers, or numbers as floats.
    Numbers are cut into bins of about equal size, and a gap has a bin of its own.
    """
    n = len(values)
    bins = min(MOST_BINS, max(2, math.isqrt(n) // 3))
    label = _binned(target, bins) if target.dtype.kind == "f" else np.unique(target, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    labels = np.stack([label, *(rng.permutation(label) for _ in range(SHUFFLES))])
    classes, told = int(label.max()) + 1, np.empty(values.shape[1])
    x_log_x = np.arange(n + 1) * np.log(np.arange(n + 1).clip(1))
    for at, column in enumerate(values.T):
        code = _binned(column, bins) if at < n_numeric else np.unique(column, return_inverse=True)[1]
        cells = code * classes + labels
        # A shuffle changes neither margin, so only the joint entropies differ.
        joint = [x_log_x[np.bincount(own)].sum() for own in cells]
        told[at] = (joint[0] - sum(joint[1:]) / SHUFFLES) / n
    return np.where(told > 1e-9, told, 0.0)


def _binned(column: Array, bins: int) -> Array:
    """By the mean rank of each value's rows, so that equal values stay together."""
    rising = np.sort(column)
    twice = np.searchsorted(rising, column) + np.searchsorted(rising, column, "right")
    return np.where(np.isnan(column), bins, twice * bins // (2 * len(column)))
