"""What a predictor of k learns from, what it is asked about, and what it answers; and the simplest predictor, `fixed`.

A value of k is *good* for a row if the vote of the row's k nearest neighbours gives its class.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel

DEPTH = 200
"""The neighbours to find for each row, unless the largest k is larger or the training rows are fewer."""
SAMPLE = 20_000
"""The most training rows whose columns and neighbours a fit sees."""


@dataclass(frozen=True)
class MetaFeatures:
    """What is known of m rows without their own labels."""

    numeric: Array
    """(m, p) float64, imputed and min-max scaled on the training rows; p may be 0."""
    nominal: Array
    """(m, q) int32 codes, imputed; q may be 0, and a code may be one that no training row has."""
    neighbour: Array
    """(m, depth) positions in the arrays of `Training`, nearest first, never the row itself."""
    distance: Array
    """(m, depth) the distances to those neighbours."""
    enemy: Array
    """(m,) the distance to the nearest training row whose class differs from the nearest neighbour's, or inf."""

    def __len__(self) -> int:
        return len(self.neighbour)

    def __getitem__(self, which: Array | slice) -> "MetaFeatures":
        return MetaFeatures(**{name: values[which] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Training:
    """What is known of the n training rows of one fold."""

    k: Array
    """(n_k,) the values of k, rising."""
    good: Array
    """(n, n_k) whether each k classifies each row correctly."""
    label: Array
    """(n,) class codes."""
    n_classes: int
    sample: Array
    """(s,) the positions of at most `SAMPLE` training rows: all of them if n <= `SAMPLE`."""
    rows: MetaFeatures | None
    """The sampled rows. Fitting needs them; applying a model does not."""
    seed: int
    shared: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """What one fit has worked out and another needs too, such as a factorisation. A copy starts without it."""

    @property
    def sampled(self) -> MetaFeatures:
        """The sampled rows, which must be there."""
        if self.rows is None:
            raise ValueError("Fitting needs `Training.rows`.")
        return self.rows

    @property
    def ranked_k(self) -> Array:
        """The positions in `k`, from the value that is good for most rows down. Of equals, the smaller is first."""
        return np.argsort(-self.good.sum(axis=0), kind="stable")

    @property
    def is_informative(self) -> bool:
        """Whether there is anything to learn: two sampled rows with a good k, and one for which the choice matters."""
        good = self.good[self.sample]
        has_good_k = good.any(axis=1)
        return bool(has_good_k.sum() > 1 and not good[has_good_k].all() and self.sampled.neighbour.size)


@dataclass(frozen=True)
class Choice:
    """A model's answer for m rows."""

    k_index: Array
    """(m,) positions in `Training.k`."""
    predicted: Array | None = None
    """(m,) class codes, from a predictor that names the class itself."""


Model = Callable[[MetaFeatures, Training], Choice]
"""A fitted predictor: small, picklable and thread-safe. A row's answer does not depend on the rest of its batch."""


@dataclass(frozen=True)
class Fixed:
    """One k for every row: the baseline."""

    k_index: int

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        return Choice(np.full(len(rows), self.k_index))


def fit_fixed(training: Training) -> Fixed:
    """Choose the k that is good for most training rows."""
    return Fixed(int(training.ranked_k[0]))


@dataclass(frozen=True)
class Targets:
    """The sampled training rows that have a good k. Regressions and the tree learn from these alone."""

    k: Array
    good: Array
    rows: MetaFeatures

    @classmethod
    def select(cls, training: Training, limit: int | None = None) -> "Targets":
        """Take the sampled rows that have a good k, or `limit` of them at random."""
        good = training.good[training.sample]
        chosen = np.flatnonzero(good.any(axis=1))
        if limit is not None and len(chosen) > limit:
            chosen = np.random.default_rng(training.seed).choice(chosen, limit, replace=False)
        return cls(training.k, good[chosen], training.sampled[chosen])

    @property
    def smallest(self) -> Array:
        """The position of each row's smallest good k."""
        return np.asarray(self.good.argmax(axis=1))

    def nearest(self, values: Array) -> Array:
        """Return the good k that is nearest to each value. The last axis of `values` runs over the rows."""
        by_fit = np.ascontiguousarray(values, np.float64).reshape(-1, len(self.good))
        return _nearest_good_k(self.k.astype(np.float64), by_fit, *self._next_good_k).reshape(values.shape)

    @cached_property
    def _next_good_k(self) -> tuple[Array, Array]:
        """For each row, and each interval before, between or after the values of k: the next good k down, and up."""
        k, good = self.k.astype(np.float32), self.good
        below = np.pad(np.where(good, k, -np.inf), ((0, 0), (1, 0)), constant_values=-np.inf)
        above = np.pad(np.where(good, k, np.inf), ((0, 0), (0, 1)), constant_values=np.inf)
        return np.maximum.accumulate(below, axis=1), np.minimum.accumulate(above[:, ::-1], axis=1)[:, ::-1].copy()


@kernel
def _nearest_good_k(k: Array, values: Array, below: Array, above: Array) -> Array:
    nearest = np.empty(values.shape)
    for fit in range(len(values)):
        slot = 0
        for row, value in enumerate(values[fit]):
            # A fit gives most rows about the same value, so the walk from the last row's interval is short.
            while slot < len(k) and k[slot] < value:
                slot += 1
            while slot > 0 and k[slot - 1] >= value:
                slot -= 1
            down, up = below[row, slot], above[row, slot]
            nearest[fit, row] = down if value - down <= up - value else up
    return nearest
