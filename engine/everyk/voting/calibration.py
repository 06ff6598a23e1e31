"""Probabilities from shares of the vote, by a logistic model that is fitted to votes on rows of known class."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from everyk.arrays import Array

CELLS = 1 << 20
"""Rows times classes that are worked on at once, and that a fit looks at."""
FEWEST = 2000
"""A fit looks at this many rows, however many classes there are."""
SLOPE, OFFSET = 3.0, 0.3
"""The standard deviations of the normal priors on a slope and on a class's offset."""


@dataclass(frozen=True)
class Calibration:
    """A class's logit is an offset of its own, plus a slope times each of `_terms`. All classes share the slopes."""

    slopes: Array
    offsets: Array
    sizes: Array
    """The training rows of each class."""

    @classmethod
    def fit(cls, shares: Array, closeness: Array, label: Array, sizes: Array) -> "Calibration":
        """The first two are (n, classes), from votes in which a row took no part in its own."""
        some = slice(None, None, math.ceil(len(label) / max(FEWEST, CELLS // len(sizes))))
        terms, label = np.stack(list(_terms(shares[some], closeness[some], sizes))), label[some]
        count, n, classes = terms.shape
        # Platt's targets: a record without a mistake proves no more than a chance of 1 in n + 2.
        wanted = np.full((n, classes), 1 / (n + 2) / max(1, classes - 1))
        wanted[np.arange(n), label] = (n + 1) / (n + 2)
        precision = np.repeat([SLOPE**-2, OFFSET**-2], [count, classes])

        def loss(values: Array) -> tuple[float, Array]:
            logs = log_softmax(np.tensordot(values[:count], terms, 1) + values[count:], axis=1)
            excess = np.exp(logs) - wanted
            gradient = np.append(np.tensordot(terms, excess), excess.sum(axis=0)) + precision * values
            return float(precision @ values**2 / 2 - np.vdot(wanted, logs)), gradient

        # More votes never make a class less likely. The last slope is that of the classes' sizes.
        bounds = [(0, None)] * (count - 1) + [(None, None)] * (1 + classes)
        best = minimize(loss, np.zeros(count + classes), jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(best[:count], best[count:], sizes)

    def __call__(self, shares: Array, closeness: Array) -> Array:
        """(m, classes) probabilities."""
        found, step = np.empty_like(shares), max(1, CELLS // len(self.sizes))
        for rows in (slice(start, start + step) for start in range(0, len(shares), step)):
            terms = zip(self.slopes, _terms(shares[rows], closeness[rows], self.sizes), strict=True)
            found[rows] = softmax(sum(slope * term for slope, term in terms) + self.offsets, axis=1)
        return found


def _terms(shares: Array, closeness: Array, sizes: Array) -> Iterator[Array]:
    yield shares
    yield np.log(shares + 0.03)
    yield np.log(shares + 1e-4) / 3
    yield closeness
    yield np.log(closeness + 0.03)
    yield np.broadcast_to(np.log((sizes + 1) / (sizes.mean() + 1)), shares.shape)
