"""What a back end must offer."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.shortlist import Shortlist, trim_all


@dataclass(frozen=True)
class SearchSize:
    queries: int
    rows: int
    columns: int
    depth: int
    symmetric: bool = False
    """Whether the queries are the reference rows themselves, in their order."""


class Backend(ABC):
    """One way to make shortlists of some reference rows. It decides the speed of a search, and never its result.

    It gives each pair of rows an estimate, which is any float32 from 0 up, and keeps two promises:

    - `shortlist` lists every row outside the query's exclusion group whose estimate is below the list's limit.
    - `error_bound` bounds the estimate of every pair within an exact distance.
    """

    name: ClassVar[str]
    """What a dry run calls it."""
    prunes: ClassVar[bool] = False
    """Whether a query takes less than twice as long among twice the rows, so that shards of them waste work."""
    on_gpu: ClassVar[bool] = False
    """Whether a GPU makes its shortlists, so that the CPU can rank others meanwhile."""

    @classmethod
    @abstractmethod
    def serves(cls, metric: FittedMetric) -> bool:
        """Whether it keeps its promises for this metric, on this processor."""

    @classmethod
    @abstractmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """Whether it is faster than the back ends listed after it, to judge by a random sample of the rows."""

    @classmethod
    @abstractmethod
    def row_bytes(cls, columns: int) -> int:
        """The memory that it keeps for each reference row."""

    @classmethod
    def building_bytes(cls, rows: int, columns: int) -> int:
        """The further memory that it takes while it is built."""
        return 0

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        """About as many floating-point operations as would take the search's time, for sizing tasks."""
        return float(size.queries) * size.rows * (2 * size.columns + 8)

    @classmethod
    def building_operations(cls, rows: int, columns: int) -> float:
        """The same for reading the reference rows and building it."""
        return 250.0 * rows * (columns + 8)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        """Places on a shortlist. A full list keeps its better half, which must hold the neighbours and some ties."""
        return 5 * depth // 2 + 32

    @abstractmethod
    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None: ...

    def order(self, queries: Points) -> Array:
        """The queries' positions, in the order in which they are best searched."""
        return np.arange(len(queries.values))

    @abstractmethod
    def prepare(self, queries: Points) -> Any:
        """A batch of queries, as `shortlist` and `error_bound` take it."""

    @abstractmethod
    def shortlist(self, queries: Any, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        """Lists under `limit`, or under limits of its own choice that are likely to admit the nearest `depth` rows.

        It may lower a limit. An infinite limit says that every row is listed.
        """

    @abstractmethod
    def error_bound(self, queries: Any, radius: Array) -> Array:
        """For each query, the largest estimate that a row at an exact distance of at most `radius` can have."""

    def after(self, attempts: int) -> "Backend":
        """The back end for the queries that are still unproven after so many attempts."""
        return self


MIN_ROWS_TO_SAMPLE = 1536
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
        if self.n >= MIN_ROWS_TO_SAMPLE:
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
