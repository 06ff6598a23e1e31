"""The ways to weigh columns that `tune` tries."""

import math
from collections.abc import Callable

import numpy as np

from everyk.arrays import Array

MAX_LEARNT_COLUMNS = 100
"""The most columns whose weights are learnt by descent. Of more, those with the most information are taken."""
FAINT = 0.02
"""A column that has less than this share of the largest weight is left out."""
ROUNDS = {"learnt lightly": 15, "learnt": 40}
"""Rounds of descent."""

Descent = Callable[[Array, tuple[int, ...]], list[Array]]
"""From weights to start at and rising numbers of rounds: the weights after each."""


def weighting_names(columns: int) -> tuple[str, ...]:
    """For so many columns, the plainest first."""
    if columns == 1:
        return ("equal",)
    return ("equal", "information", *(f"best {n}" for n in _selections(columns)), *ROUNDS)


def candidate_weights(given: Array, information: Array, descend: Descent) -> Array:
    """(weightings, d), in the order of their names. `given` are the user's weights, from which all others start."""
    if (columns := int(np.count_nonzero(given))) == 1:
        return given[None]
    told = information * (given > 0)
    told = told / told.max() if told.any() else (given > 0) * 1.0
    place = np.argsort(np.lexsort((given == 0, -told)))
    root = np.sqrt(told + FAINT)
    factors = [root, *((place < n) & (told > 0) for n in _selections(columns))]
    start = given if columns <= MAX_LEARNT_COLUMNS else given * root * (place < MAX_LEARNT_COLUMNS)
    learnt = [*(given * factor for factor in factors), *descend(start, tuple(ROUNDS.values()))]
    return np.array([given, *map(_shortened, learnt)])


def _selections(columns: int) -> list[int]:
    """How many of the most informative columns to keep."""
    few = [n for n in (32, 16, 8, 4) if n < columns // 4] if columns > MAX_LEARNT_COLUMNS // 2 else []
    return [n for n in ((columns + 1) // 2, columns // 4, *few) if n]


def _shortened(weights: Array) -> Array:
    """At most 1, with two decimals. They are tried just as they are printed."""
    shares = weights / weights.max()
    return np.where(shares < FAINT, 0.0, shares.round(2))


# JOINED Weights of columns under which near rows predict each other: a diagonal neighbourhood components analysis.


RATE = 0.1
"""About the most that a weight's logarithm moves in a step."""
FLOOR = 0.05
"""Added to the share of a row's own class, so that a wrong label cannot pull without limit."""


def fit_diagonal_nca(steps: Array, own: Array, theirs: Array, start: Array, rounds: tuple[int, ...]) -> list[Array]:
    """(d,) weights after each of so many rounds of Adam on their logarithms. Stopping early keeps them near `start`.

    `steps` (m, k, d) are the scaled differences between m rows and k neighbours of each. `own` (m,) and `theirs`
    (m, k) are the targets: classes as integers, or numbers as floats. A neighbour counts by exp(-manhattan distance).
    """
    m, k, d = steps.shape
    flat = steps.reshape(m * k, d)
    spread = float((flat @ start.astype(np.float32)).reshape(m, k).std(axis=1).mean())
    if not spread > 1e-20:
        return [start] * len(rounds)
    is_number = own.dtype.kind == "f"
    gain = ((theirs - own[:, None]) / (own.std() or 1) if is_number else theirs == own[:, None]).astype(np.float32)
    weights, mean, square, kept = start / spread, np.zeros(d), np.zeros(d), []
    for done in range(1, rounds[-1] + 1):
        apart = (flat @ weights.astype(np.float32)).reshape(m, k)
        share = np.exp((apart.min(axis=1, keepdims=True) - apart).clip(-30))
        share /= share.sum(axis=1, keepdims=True)
        expected = (share * gain).sum(axis=1, keepdims=True)
        slope = 2 * expected if is_number else -1 / (expected + FLOOR)
        gradient = -((slope * share * (gain - expected)).ravel() @ flat) * weights / m
        mean, square = 0.8 * mean + 0.2 * gradient, 0.9 * square + 0.1 * gradient**2
        size = np.sqrt(square / (1 - 0.9**done))
        # A column with a faint gradient moves less than one with a strong gradient, as noise should.
        weights = weights * np.exp(-RATE * mean / (1 - 0.8**done) / ((size + size.mean()) / 2 + 1e-30))
        kept += [weights] * (done in rounds)
    return kept


# JOINED How much each column, on its own, tells of the target.


MOST_BINS = 10
SHUFFLES = 3


def mutual_information(values: Array, n_numeric: int, target: Array) -> Array:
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
