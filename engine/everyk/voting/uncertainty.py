"""How sure a prediction is: calibrated probabilities, and conformal sets and intervals.

Both learn from a calibration set, which holds predictions for training rows that took no part in their own. For
classes, they read two (rows, classes) arrays: each class's fraction of the vote, and the closeness of its nearest row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from everyk.arrays import Array

CELLS = 1 << 20
"""The rows times classes that are worked on at once, and that a fit looks at."""
MIN_FIT_ROWS = 2000
"""A fit may look at this many rows, however many classes there are."""
SLOPE_PRIOR, OFFSET_PRIOR = 3.0, 0.3
"""The standard deviations of the normal priors on a slope and on a class's offset."""
CLOSENESS_WEIGHT = 1e-6
"""What a class's closeness counts for in its conformity, beside its fraction of the vote."""
SPREAD_FLOOR = 0.25
"""This much of the mean spread is added to each row's, so that neighbours who agree promise no certainty."""


@dataclass(frozen=True)
class Calibration:
    """A multinomial logistic model that turns votes into probabilities.

    A class's logit is an offset of its own, plus a slope times each of `_features`. All classes share the slopes.
    """

    slopes: Array
    offsets: Array
    sizes: Array
    """The number of training rows in each class."""

    @classmethod
    def fit(cls, fractions: Array, closeness: Array, label: Array, sizes: Array) -> "Calibration":
        """Fit the model to a calibration set whose true classes are `label`."""
        sample = slice(None, None, math.ceil(len(label) / max(MIN_FIT_ROWS, CELLS // len(sizes))))
        features, label = np.stack(list(_features(fractions[sample], closeness[sample], sizes))), label[sample]
        slopes, n, classes = features.shape
        # Platt's targets: n predictions without a mistake prove no more than a chance of 1 in n + 2.
        targets = np.full((n, classes), 1 / (n + 2) / max(1, classes - 1))
        targets[np.arange(n), label] = (n + 1) / (n + 2)
        precision = np.repeat([SLOPE_PRIOR**-2, OFFSET_PRIOR**-2], [slopes, classes])

        def loss(parameters: Array) -> tuple[float, Array]:
            logs = log_softmax(np.tensordot(parameters[:slopes], features, 1) + parameters[slopes:], axis=1)
            excess = np.exp(logs) - targets
            gradient = np.append(np.tensordot(features, excess), excess.sum(axis=0)) + precision * parameters
            return float(precision @ parameters**2 / 2 - np.vdot(targets, logs)), gradient

        # More votes never make a class less likely. The last slope is that of the classes' sizes.
        bounds = [(0, None)] * (slopes - 1) + [(None, None)] * (1 + classes)
        best = minimize(loss, np.zeros(slopes + classes), jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(best[:slopes], best[slopes:], sizes)

    def __call__(self, fractions: Array, closeness: Array) -> Array:
        """Return (m, classes) probabilities."""
        probabilities, step = np.empty_like(fractions), max(1, CELLS // len(self.sizes))
        for start in range(0, len(fractions), step):
            rows = slice(start, start + step)
            terms = zip(self.slopes, _features(fractions[rows], closeness[rows], self.sizes), strict=True)
            probabilities[rows] = softmax(sum(slope * feature for slope, feature in terms) + self.offsets, axis=1)
        return probabilities


def _features(fractions: Array, closeness: Array, sizes: Array) -> Iterator[Array]:
    yield fractions
    yield np.log(fractions + 0.03)
    yield np.log(fractions + 1e-4) / 3
    yield closeness
    yield np.log(closeness + 0.03)
    yield np.broadcast_to(np.log((sizes + 1) / (sizes.mean() + 1)), fractions.shape)


@dataclass(frozen=True)
class Coverage:
    """Makes sets of classes, and intervals, that hold the truth for a chosen fraction of new rows.

    A new row's error is taken to be one more draw from those of the calibration set. That is the jackknife of Barber,
    Candes, Ramdas and Tibshirani (2021), without its plus.
    """

    fraction: float
    units: int
    """The independent rows or groups in the calibration set. A new one may be worse than all of them."""

    def sets(self, calibration: Array, label: Array, new: Array, predicted: Array) -> Array:
        """Return (m, classes) which classes are in each set, from the `conformity` of calibration rows and new rows.

        A set always has the predicted class, or the leading one where the vote is undecided.
        """
        inside = -new <= self._quantile(-calibration[np.arange(len(label)), label])
        inside[np.arange(len(new)), np.where(predicted < 0, new.argmax(axis=1), predicted)] = True
        return np.asarray(inside)

    def margins(self, errors: Array, spread: Array, new_spread: Array) -> Array:
        """Return half of each new row's interval. A spread is how much the targets of a row's neighbours vary."""
        floor = SPREAD_FLOOR * spread.mean() or np.abs(errors).mean() or 1.0
        # The last factor keeps rounding from excluding an error that equals the quantile.
        return np.asarray(self._quantile(np.abs(errors) / (spread + floor)) * (new_spread + floor) * (1 + 1e-12))

    def _quantile(self, errors: Array) -> float:
        rank = math.ceil(len(errors) * self.fraction * (1 + 1 / self.units) - 1e-9)
        return float(np.sort(errors)[min(max(rank, 1), len(errors)) - 1])


def conformity(fractions: Array, closeness: Array) -> Array:
    """Score classes by their fractions of the vote; and equal ones, such as all without a vote, by their closeness."""
    return np.asarray(fractions + CLOSENESS_WEIGHT * closeness)


def units_needed(coverage: float) -> int:
    """Return the fewest independent rows or groups from which a coverage can be promised."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)
