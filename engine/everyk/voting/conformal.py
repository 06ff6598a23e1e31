"""Conformal prediction: sets of classes and intervals that hold the truth for a chosen fraction of new rows; novelty.

A new row is taken to be one more draw from the held-out rows. That is the jackknife of Barber, Candes, Ramdas and
Tibshirani (2021), without its plus. In each `fit`, `weight` is what a held-out row counts for, and `unit` is its group.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError, option
from everyk.voting.calibration import Probabilities, merge_keys

SPREAD_FLOOR = 0.25
"""This much of the mean spread is added to each row's, so that neighbours who agree promise no certainty."""
LARGEST_SET = 1000
"""A coverage is refused if the average set would need more classes than this."""
SLACK = 1e-9
"""Bounds are widened by this fraction, so that rounding does not exclude a row that lies just on one."""


@dataclass(frozen=True)
class Sample:
    """A value for each of some held-out rows, with the rows' weights and groups."""

    values: Array
    weight: Array
    unit: Array | None

    @classmethod
    def of(cls, values: Array, weight: Array | None, unit: Array | None) -> "Sample":
        """Keep the rows that have any weight."""
        weight = np.ones(len(values)) if weight is None else weight
        return cls(values, weight, unit)[weight > 0]

    def __getitem__(self, rows: Array) -> "Sample":
        return Sample(self.values[rows], self.weight[rows], None if self.unit is None else self.unit[rows])

    @property
    def units(self) -> int:
        """The number of independent rows or groups. Unequal ones count for less: this is Kish's effective size."""
        sizes = self.weight
        if self.unit is not None:
            sizes = np.bincount(np.unique(self.unit, return_inverse=True)[1], sizes)
        return round(float(sizes.sum() ** 2 / (sizes**2).sum())) if len(sizes) else 0

    def bound(self, fraction: float) -> float:
        """Return the value that this fraction of new rows will not exceed, or the largest if the rows are too few."""
        order = np.argsort(self.values)
        below = self.weight[order].cumsum()
        # A new row or group may be worse than all that were seen.
        wanted = below[-1] * fraction * (1 + 1 / self.units) * (1 - 1e-12)
        return float(self.values[order.take(below.searchsorted(wanted), mode="clip")])

    def require(self, fraction: float, promise: str, which: str = "") -> None:
        """Refuse to `promise` a fraction for which there are too few rows or groups."""
        if self.units < (needed := units_needed(fraction)):
            kind = "rows" if self.unit is None else "groups"
            allowance = ", allowing for their sizes" * (self.units < len(self.values))
            raise EverykError(
                f"{promise} needs at least {needed:,} {kind}{which} to be tried on, and the training set gives "
                f"{self.units:,}{allowance}. Ask for less, or add {kind}."
            )


def units_needed(fraction: float) -> int:
    """Return the fewest independent rows or groups from which a fraction can be promised."""
    return math.ceil(fraction / (1 - fraction) - 1e-9)


@dataclass(frozen=True, eq=False)
class ClassSets:
    """Makes sets that cover each class. A class is in a row's set if its calibrated probability passes its threshold.

    A class with the rows for it has a threshold of its own. The smaller classes share one, and are covered together.
    """

    thresholds: Array
    """For each class, the least ratio of its probability to its `Probabilities.base`."""

    @classmethod
    def fit(
        cls,
        probabilities: Probabilities,
        label: Array,
        coverage: float,
        sizes: Array,
        weight: Array | None = None,
        unit: Array | None = None,
    ) -> "ClassSets":
        """Fit to held-out rows whose true classes are `label`. `sizes` counts each class's training rows or groups."""
        # The only row of a class stands for a row of a class that was never seen, which no set can hold.
        weight = (sizes[label] > 1) * (1.0 if weight is None else weight)
        errors = Sample.of(-probabilities.column(label) / probabilities.base[label], weight, unit)
        errors.require(coverage, option("coverage", coverage), " of classes with several" * bool(1 in sizes))
        label, needed, thresholds = label[weight > 0], units_needed(coverage), np.full(len(sizes), np.nan)
        for code in np.flatnonzero(np.bincount(label) >= needed):
            if (own := errors[label == code]).units >= needed:
                thresholds[code] = -own.bound(coverage)
        small = np.isnan(thresholds)
        pooled = errors[small[label]]
        # If they are too few even together, their worst row sets the threshold, unless that of all rows is lower.
        shared = [pooled] * bool(pooled.units) + [errors] * (pooled.units < needed)
        thresholds[small] = -max(each.bound(coverage) for each in shared)
        sets = cls(thresholds * (1 - SLACK))
        if (size := sets._far_classes(probabilities).mean()) > LARGEST_SET:
            near = np.isin(np.arange(len(weight))[weight > 0] * len(sizes) + label, probabilities.key).mean()
            raise EverykError(
                f"{option('coverage', coverage)} would need sets of about {size:,.0f} classes, since only {near:.1%} "
                f"of the training rows have their own class among their neighbours. Ask for less, or use "
                f"{option('top')}."
            )
        return sets

    def __call__(self, probabilities: Probabilities, predicted: Array) -> tuple[Array, Array]:
        """Return where each row's set starts, as m + 1 offsets, and the classes in all the sets.

        A set starts with the predicted class, or the likeliest where that is -1, and goes on by falling probability.
        It has a class that was added after the fit if that class has a vote.
        """
        m, classes = len(predicted), len(probabilities.base)
        first = np.where(predicted < 0, probabilities.likeliest(predicted), predicted) if -1 in predicted else predicted
        code, listed = probabilities.key % classes, probabilities.listed
        passes = (listed > 0) & (listed >= self.thresholds[code] * probabilities.base[code])
        counts = self._far_classes(probabilities)
        far = self._by_threshold[np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)]
        starts = np.arange(m) * classes
        key = merge_keys(probabilities.key[passes], np.concatenate([starts + first, starts.repeat(counts) + far]))
        row, code = np.divmod(key, classes)
        return row.searchsorted(np.arange(m + 1)), code[np.lexsort((-probabilities.at(key), code != first[row], row))]

    @cached_property
    def _by_threshold(self) -> Array:
        return np.argsort(self.thresholds, kind="stable")

    def _far_classes(self, probabilities: Probabilities) -> Array:
        """Count, for each row, the classes that pass without a near row. They are the first of `_by_threshold`."""
        return self.thresholds.searchsorted(probabilities.scale, "right", self._by_threshold)


@dataclass(frozen=True)
class Intervals:
    """Makes intervals that grow with a row's spread, which is how much the targets of its neighbours vary."""

    factor: float
    floor: float

    @classmethod
    def fit(
        cls, errors: Array, spread: Array, coverage: float, weight: Array | None = None, unit: Array | None = None
    ) -> "Intervals":
        """Fit to the errors of held-out rows."""
        floor = float(SPREAD_FLOOR * spread.mean() or np.abs(errors).mean() or 1.0)
        scaled = Sample.of(np.abs(errors) / (spread + floor), weight, unit)
        scaled.require(coverage, option("coverage", coverage))
        return cls(scaled.bound(coverage) * (1 + SLACK), floor)

    def __call__(self, spread: Array) -> Array:
        """Return half of each new row's interval."""
        return np.asarray(self.factor * (spread + self.floor))


@dataclass(frozen=True, eq=False)
class Novelty:
    """Gives the fraction of held-out rows that lie nearer to their nearest neighbour than a new row does to its own."""

    distances: Array
    fractions: Array
    """The fraction of the rows that come before each of the rising `distances`, and lastly 1."""

    @classmethod
    def fit(cls, distance: Array, weight: Array | None = None) -> "Novelty":
        """Fit to the distances from held-out rows to their nearest neighbours."""
        order = np.argsort(distance)
        below = np.append(0, (np.ones(len(order)) if weight is None else weight[order]).cumsum())
        return cls(distance[order], below / below[-1])

    def __call__(self, distance: Array) -> Array:
        return np.asarray(self.fractions[self.distances.searchsorted(distance)])
