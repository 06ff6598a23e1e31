"""What a back end must offer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.shortlist import Shortlist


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
