"""A fitted metric whose rows are packed into bits, 32 columns to a word."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points


@dataclass(frozen=True)
class BitMetric(FittedMetric):
    """A bit is set where a value is not 0. A subclass may put further words behind those of the bits."""

    @classmethod
    def of(cls, name: str, columns: int, **more: Any) -> Self:
        zeros = np.zeros(columns)
        return cls(name, columns, False, np.ones(columns), zeros, zeros, np.dtype(np.uint32), **more)

    @property
    def words(self) -> int:
        return math.ceil(self.n_columns / 32)

    @property
    def width(self) -> int:
        return self.words

    def takes_as_it_is(self, raw: Array) -> bool:
        return False

    def transformed(self, raw: Array) -> Array:
        return packed((raw if self.columns is None else raw[:, self.columns]) != 0)

    def as_queries(self, points: Points) -> Array:
        return points.values

    def numeric(self, points: Points) -> Array:
        return np.unpackbits(points.values.view(np.uint8), axis=1, count=self.n_columns).astype(np.float64)


def packed(bits: Array) -> Array:
    """(n, d) booleans as (n, words) uint32. The spare bits are 0."""
    n, d = bits.shape
    words = np.zeros((n, math.ceil(d / 32)), np.uint32)
    words.view(np.uint8)[:, : math.ceil(d / 8)] = np.packbits(bits, axis=1)
    return words
