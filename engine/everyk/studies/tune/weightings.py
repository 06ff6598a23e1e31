"""The ways to weigh columns that `tune` tries."""

from collections.abc import Callable

import numpy as np

from everyk.arrays import Array

WIDE = 100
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


def weightings(given: Array, information: Array, descend: Descent) -> Array:
    """(weightings, d), in the order of their names. `given` are the user's weights, from which all others start."""
    if (columns := int(np.count_nonzero(given))) == 1:
        return given[None]
    told = information * (given > 0)
    told = told / told.max() if told.any() else (given > 0) * 1.0
    place = np.argsort(np.lexsort((given == 0, -told)))
    root = np.sqrt(told + FAINT)
    factors = [root, *((place < n) & (told > 0) for n in _selections(columns))]
    start = given if columns <= WIDE else given * root * (place < WIDE)
    learnt = [*(given * factor for factor in factors), *descend(start, tuple(ROUNDS.values()))]
    return np.array([given, *map(_shortened, learnt)])


def _selections(columns: int) -> list[int]:
    """How many of the most informative columns to keep."""
    few = [n for n in (32, 16, 8, 4) if n < columns // 4] if columns > WIDE // 2 else []
    return [n for n in ((columns + 1) // 2, columns // 4, *few) if n]


def _shortened(weights: Array) -> Array:
    """At most 1, with two decimals. They are tried just as they are printed."""
    shares = weights / weights.max()
    return np.where(shares < FAINT, 0.0, shares.round(2))
