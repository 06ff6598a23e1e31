"""The probabilities of classes: fractions of the vote, or those calibrated on held-out rows.

A calibration reads two sparse (rows, classes) matrices: each class's fraction of the vote, and the closeness of its
nearest row. Time and memory follow their entries, and not rows times classes. A row's probabilities do not depend on
the other rows of its batch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expm1, log1p, log_softmax  # NumPy's versions round differently on different processors.

from everyk.arrays import Array

FIT_ENTRIES = 1 << 19
"""A fit looks at about this many entries at most. It takes evenly spaced rows of a larger calibration set."""
SLOPE_PRIOR, OFFSET_PRIOR = 3.0, 0.3
"""The standard deviations of the normal priors on a slope and on a class's offset."""
STEEPEST = 25.0
"""The largest slope. It keeps the exponentials finite."""


@dataclass(frozen=True, eq=False)
class Probabilities:
    """An (m, classes) matrix that lists the classes near each row. Any other has `scale[row] * base[class]`.

    A listed probability is at least that large too. A cell's key is `row * classes + class`.
    """

    key: Array
    """The rising keys of the listed cells. There is at least one."""
    listed: Array
    scale: Array
    base: Array

    @classmethod
    def of_votes(cls, fractions: csr_array) -> "Probabilities":
        """Take the fractions of the vote as they are."""
        return cls(_keys(fractions), fractions.data, np.zeros(fractions.shape[0]), np.zeros(fractions.shape[1]))

    def dense(self) -> Array:
        """Return the whole matrix."""
        values = self.scale[:, None] * self.base
        values.put(self.key, self.listed)
        return np.asarray(values)

    def at(self, key: Array) -> Array:
        """Return the probabilities in the cells with these keys."""
        (row, code), place = np.divmod(key, len(self.base)), self.key.searchsorted(key)
        is_listed = self.key.take(place, mode="clip") == key
        return np.where(is_listed, self.listed.take(place, mode="clip"), self.scale[row] * self.base[code])

    def column(self, code: int | Array) -> Array:
        """Return each row's probability of one class, or of a class of its own."""
        return self.at(np.arange(len(self.scale)) * len(self.base) + code)

    def top(self, n: int, first: Array) -> tuple[Array, Array]:
        """Return each row's n likeliest classes and their probabilities. A class of probability 0 is given as -1.

        The row's class in `first` wins a tie, and otherwise the earlier class does.
        """
        rows, classes = np.arange(len(self.scale)), len(self.base)
        # A class that is not listed can only be among the n likeliest if its base is among the n largest.
        largest = np.flatnonzero(self.base >= np.sort(self.base)[-min(n, classes)])
        largest = largest[np.argsort(-self.base[largest], kind="stable")[:n]]
        key = merge_keys(self.key, (rows[:, None] * classes + largest).ravel())
        (row, code), probability = np.divmod(key, classes), self.at(key)
        order = np.lexsort((code != first[row], -probability, row))
        best = order[row.searchsorted(rows)[:, None] + np.arange(len(largest))]
        return np.where(probability[best] > 0, code[best], -1), probability[best]

    def likeliest(self, first: Array, without: int = -1) -> Array:
        """Return each row's likeliest class, other than `without`. Its class in `first` wins a tie."""
        codes, _ = self.top(2, first)
        return np.where(codes[:, 0] == without, codes[:, -1], codes[:, 0])


@dataclass(frozen=True, eq=False)
class Calibration:
    """A multinomial logistic model that turns votes into probabilities.

    A class's odds are its base times the exponential of a slope times each of `_features`. All classes share the
    slopes, and the features of a class without a near row are 0.
    """

    slopes: Array
    base: Array
    """Each class's probability for a row that no class is near. It is 0 for a class that was added after the fit."""

    @classmethod
    def fit(
        cls, fractions: csr_array, closeness: csr_array, label: Array, sizes: Array, weight: Array | None = None
    ) -> "Calibration":
        """Fit the model to held-out rows whose true classes are `label`. `sizes` counts each class's training rows."""
        from scipy.optimize import minimize

        key, share, near = _merged(fractions, closeness)
        step, classes = math.ceil(len(key) / FIT_ENTRIES), len(sizes)
        used = key // classes % step == 0
        row, code = key[used] // classes // step, key[used] % classes
        features = np.stack([*_features(share[used], near[used])])
        weight = (np.ones(len(label)) if weight is None else weight)[::step]
        label, n = label[::step], weight.sum() ** 2 / (weight**2).sum()
        weight, size = weight * (n / weight.sum()), np.log((sizes + 1) / (sizes.mean() + 1))
        # Platt's targets: n predictions without a mistake prove no more than a chance of 1 in n + 2.
        right, wrong = (n + 1) / (n + 2), 1 / (n + 2) / max(1, classes - 1)
        target_features = features @ (np.where(code == label[row], right, wrong) * weight[row])
        target_rows = wrong * n + (right - wrong) * np.bincount(label, weight, classes)
        # The parameters are the features' slopes, the slope of a class's size, and an offset for each class.
        slopes = len(features)
        precision = np.repeat([SLOPE_PRIOR**-2, OFFSET_PRIOR**-2], [slopes + 1, classes])

        def log_base(parameters: Array) -> Array:
            return np.asarray(log_softmax(parameters[slopes] * size + parameters[slopes + 1 :]))

        def loss(parameters: Array) -> tuple[float, Array]:
            logs = log_base(parameters)
            base = np.exp(logs)
            gain = base[code] * np.expm1(parameters[:slopes] @ features)
            total = 1 + np.bincount(row, gain, len(label))
            scale = (weight / total)[row]
            by_slope = features @ ((base[code] + gain) * scale) - target_features
            by_class = base * (weight / total).sum() + np.bincount(code, gain * scale, classes) - target_rows
            by_class -= base * by_class.sum()
            value = weight @ np.log(total) - target_features @ parameters[:slopes] - target_rows @ logs
            gradient = np.concatenate([by_slope, [by_class @ size], by_class]) + precision * parameters
            return float(value + precision @ parameters**2 / 2), gradient

        bounds = [(0, STEEPEST)] * slopes + [(None, None)] * (1 + classes)  # More votes never make a class less likely.
        best = minimize(loss, np.zeros(len(precision)), jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(best[:slopes], np.exp(log_base(best)))

    def __call__(self, fractions: csr_array, closeness: csr_array) -> Probabilities:
        """Return the probabilities of new rows.

        A class that was added after the fit keeps its fraction of the vote, and the fitted classes share the rest.
        """
        key, share, near = _merged(fractions, closeness)
        m, base = fractions.shape[0], self.base
        row, code = np.divmod(key, len(base))
        added = base[code] == 0
        rest = np.maximum(1 - np.bincount(row, share * added, m), 0)
        features = _features(np.minimum(share / np.maximum(rest[row], 1e-300), 1), near)
        gain = base[code] * expm1(sum(slope * each for slope, each in zip(self.slopes, features, strict=True)))
        scale = rest / (1 + np.bincount(row, gain, m))
        return Probabilities(key, np.where(added, share, np.minimum((base[code] + gain) * scale[row], 1)), scale, base)


def _features(share: Array, near: Array) -> Iterator[Array]:
    yield share
    yield log1p(share / 0.03)
    yield log1p(share / 1e-4) / 3
    yield near
    yield log1p(near / 0.03)


def _keys(matrix: csr_array) -> Array:
    (m, classes), start = matrix.shape, matrix.indptr
    return np.asarray((np.arange(m) * classes).repeat(start[1:] - start[:-1]) + matrix.indices)


def merge_keys(one: Array, other: Array) -> Array:
    """Merge two arrays of keys. For keys that mostly rise already, this is several times as fast as `np.union1d`."""
    key = np.sort(np.concatenate([one, other]), kind="stable")
    return np.concatenate([key[:1], key[1:][key[1:] != key[:-1]]])


def _merged(fractions: csr_array, closeness: csr_array) -> tuple[Array, Array, Array]:
    """Return the keys of the cells that either matrix lists, and the values of both there."""
    voted, close = _keys(fractions), _keys(closeness)
    key = merge_keys(voted, close)
    share, near = np.zeros((2, len(key)))
    share[key.searchsorted(voted)], near[key.searchsorted(close)] = fractions.data, closeness.data
    return key, share, near
