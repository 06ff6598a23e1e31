"""Sets of classes and intervals that hold the truth for a chosen share of new rows.

A new row's error is taken to be one more draw from the errors of a record: of answers on training rows that took no
part in their own. That is the jackknife of Barber, Candes, Ramdas and Tibshirani (2021), without its plus.
"""

import math
from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array

TIE_BREAK = 1e-6
"""What a class's closeness counts for beside its share of the vote."""
FLOOR = 0.25
"""This much of the record's mean spread is added to each row's, so that neighbours who agree promise no certainty."""


def units_needed(coverage: float) -> int:
    """The fewest independent rows or groups from which that coverage can be promised."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)


@dataclass(frozen=True)
class Coverage:
    share: float
    units: int
    """The independent rows or groups in the record. A new one may be worse than all of them."""

    def sets(self, record: Array, label: Array, new: Array, predicted: Array) -> Array:
        """(m, classes) which classes are in each set, from the `conformity` of the record's rows and of new ones.

        A set always has the predicted class, or the leading one where the vote is undecided.
        """
        inside = -new <= self._limit(-record[np.arange(len(label)), label])
        inside[np.arange(len(new)), np.where(predicted < 0, new.argmax(axis=1), predicted)] = True
        return np.asarray(inside)

    def margins(self, errors: Array, spread: Array, new_spread: Array) -> Array:
        """(m,) half of each interval's width, from the record's errors and how much each row's neighbours vary."""
        floor = FLOOR * spread.mean() or np.abs(errors).mean() or 1.0
        # The last factor keeps rounding from excluding an error that equals the limit.
        return np.asarray(self._limit(np.abs(errors) / (spread + floor)) * (new_spread + floor) * (1 + 1e-12))

    def _limit(self, errors: Array) -> float:
        rank = math.ceil(len(errors) * self.share * (1 + 1 / self.units) - 1e-9)
        return float(np.sort(errors)[min(max(rank, 1), len(errors)) - 1])


def conformity(shares: Array, closeness: Array) -> Array:
    """Classes go by their shares of the vote; and equal ones, such as all without a vote, by their nearest rows."""
    return np.asarray(shares + TIE_BREAK * closeness)
