"""What the predictors aim at: each sampled row's good values of k."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors.types import MetaFeatures, Training


@dataclass(frozen=True)
class Targets:
    """Training rows that have a good k."""

    k: Array
    good: Array
    rows: MetaFeatures

    @classmethod
    def of(cls, training: Training, limit: int | None = None) -> "Targets":
        """The sampled rows with a good k, or `limit` of them at random."""
        good = training.good[training.sample]
        kept = np.flatnonzero(good.any(axis=1))
        if limit is not None and len(kept) > limit:
            kept = np.random.default_rng(training.seed).choice(kept, limit, replace=False)
        return cls(training.k, good[kept], sampled(training)[kept])

    @property
    def smallest(self) -> Array:
        """The position of each row's smallest good k."""
        return np.asarray(self.good.argmax(axis=1))

    def nearest(self, values: Array) -> Array:
        """The good k nearest to each value. The last axis of `values` runs over the rows."""
        slot = np.searchsorted(self.k, values) + np.arange(len(self.good)) * (len(self.k) + 1)
        below, above = (side.take(slot) for side in self._sides)
        return np.where(values - below <= above - values, below, above).astype(np.float64)

    @cached_property
    def _sides(self) -> tuple[Array, Array]:
        """For each row, and each gap before, between or after the values of k: the next good k down, and up."""
        k, good = self.k.astype(np.float32), self.good
        below = np.pad(np.where(good, k, -np.inf), ((0, 0), (1, 0)), constant_values=-np.inf)
        above = np.pad(np.where(good, k, np.inf), ((0, 0), (0, 1)), constant_values=np.inf)
        return np.maximum.accumulate(below, axis=1), np.minimum.accumulate(above[:, ::-1], axis=1)[:, ::-1].copy()


def sampled(training: Training) -> MetaFeatures:
    if training.rows is None:
        raise ValueError("Fitting needs `Training.rows`.")
    return training.rows


def informative(training: Training) -> bool:
    """Whether there is anything to learn: two sampled rows with a good k, and a row for which the choice matters."""
    good = training.good[training.sample]
    some = good.any(axis=1)
    return bool(some.sum() > 1 and not good[some].all() and sampled(training).neighbour.size)


def snap(k: Array, values: Array) -> Array:
    """The position of the k nearest to each value; of two, the smaller."""
    return np.asarray(np.searchsorted((k[:-1] + k[1:]) / 2, values))
