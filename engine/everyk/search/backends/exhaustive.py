"""What the back ends share that estimate every pair: limits from a sample, and serving both rows of a pair."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import Backend
from everyk.search.shortlist import Shortlist, trim_all

SAMPLED_FROM = 1536
"""With fewer rows, guessing limits from a sample costs more than it saves."""


class Side(NamedTuple):
    """Prepared rows, their shortlists, and the number by which the other side's lists know the first of them."""

    rows: Any
    lists: Shortlist
    first: int


class Exhaustive(Backend):
    """Prepared rows serve as queries and as reference, and an estimate's error bound holds for both rows of a pair."""

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.n = metric, len(reference.values)
        self.reference, self.sample = self.prepare(reference, threads), None
        if self.n >= SAMPLED_FROM:
            self.sampled = max(min(self.n // (12 if self.n < 12_000 else 20), 2080), self.n // 64)
            chosen = np.random.default_rng(0).choice(self.n, self.sampled, replace=False)
            self.sample = self.prepare(reference.take(chosen))

    @abstractmethod
    def prepare(self, queries: Points, threads: int = 1) -> Any:
        """Anything with a `group` for each row."""

    @abstractmethod
    def offer(self, a: Side, b: Side, both: bool) -> None:
        """Offer b's rows to a's lists and, with `both`, a's to b's. If their `first` is equal, they are the same."""

    def shortlist(self, queries: Any, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = Shortlist.empty(self.limits(queries, depth) if limit is None else limit, capacity)
        self.offer(Side(queries, lists, 0), Side(self.reference, lists, 0), both=False)
        return lists

    def shortlist_both(
        self, a: Any, b: Any, first: tuple[int, int], limits: tuple[Array, Array], depth: int
    ) -> tuple[Shortlist, Shortlist]:
        """Shortlists of b's rows for a's, and of a's for b's, from one estimate of each pair. `a` may be `b`.

        Rows are numbered from `first[0]` in `a` and from `first[1]` in `b`.
        """
        capacity = self.capacity(depth, self.metric.n_columns)
        of_a = Shortlist.empty(limits[0], capacity)
        of_b = of_a if first[0] == first[1] else Shortlist.empty(limits[1], capacity)
        self.offer(Side(a, of_a, first[0]), Side(b, of_b, first[1]), both=True)
        return of_a, of_b

    def limits(self, queries: Any, depth: int) -> Array:
        """Limits that admit the nearest `depth` rows of all but a few queries in a thousand, in any order of rows."""
        unlimited = np.full(len(queries.group), np.inf, np.float32)
        if self.sample is None:
            return unlimited
        expected = depth * self.sampled / self.n
        keep = int(expected + 3 * math.sqrt(expected) + 1.5)
        lists = Shortlist.empty(unlimited, 2 * keep + 16)
        self.offer(Side(queries, lists, 0), Side(self.sample, lists, 0), both=False)
        trim_all(lists, keep)
        return lists.limit[: len(unlimited)]
