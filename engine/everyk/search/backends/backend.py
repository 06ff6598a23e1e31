"""The contract that every back end keeps, and the base class of those that compare every pair of rows.

A back end does the cheap half of a search. It gives each pair of a query and a reference row an *estimate*, which is a
rough stand-in for their distance, and it *shortlists* the rows whose estimate is below the query's *limit*. The
searcher then measures the best of those rows exactly, which gives the radius of the query's last neighbour. If the back
end's *error bound* for that radius is below the limit, every row within the radius is on the shortlist, and the result
is proved exact. Otherwise the query is searched again with a higher limit.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.shortlist import Shortlist, trim_all
from everyk.search.threads import SEARCH_THREADS, run_on_threads

MIN_ROWS_TO_SAMPLE = 1536
"""With fewer reference rows, guessing limits from a sample costs more than it saves."""
VALUES_PER_THREAD = 1 << 24
"""Comparing fewer reference values with eight queries takes less time than it costs to start a thread."""


@dataclass(frozen=True)
class SearchSize:
    """The dimensions of a search, from which its cost is estimated."""

    queries: int
    rows: int
    columns: int
    depth: int
    """The number of neighbours to find for each query."""
    symmetric: bool = False
    """Whether the queries are the reference rows themselves, in their order."""

    def product_work(self, multiplications: float) -> float:
        """Return one query's work if it meets every row, in float32 multiply-adds, of which a pair takes so many.

        Testing a pair against its limit is worth 14 more. A symmetric search has half the pairs, with two limits.
        """
        return self.rows * (multiplications / 2 + 9 if self.symmetric else multiplications + 14)


class Backend(ABC):
    """One way to shortlist reference rows. It decides the speed of a search, and never its result.

    An estimate is any non-negative float32. A back end keeps two promises about its estimates:

    - `shortlist` lists every row outside the query's exclusion group whose estimate is below the list's limit.
    - `error_bound` is at least the estimate of every pair that lies within a given exact distance.

    The class methods let a search be planned before any back end is built.
    """

    name: ClassVar[str]
    """The name that a dry run prints."""
    prunes: ClassVar[bool] = False
    """Whether twice the rows take less than twice as long to search, so that sharding them wastes work."""
    on_gpu: ClassVar[bool] = False
    """Whether a GPU makes the shortlists, so that the CPU can rank the previous batch meanwhile."""

    @classmethod
    @abstractmethod
    def supports(cls, metric: FittedMetric) -> bool:
        """Return whether the back end keeps its promises for this metric, on this processor."""

    @classmethod
    @abstractmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """Return whether it is faster than the back ends listed after it, judging by a random sample of the rows."""

    @classmethod
    @abstractmethod
    def row_bytes(cls, columns: int) -> int:
        """Return the memory that the back end keeps for each reference row."""

    @classmethod
    def building_bytes(cls, rows: int, columns: int) -> int:
        """Return the further memory that the back end takes while it is being built."""
        return 0

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        """Return the time of a search as a rough number of floating-point operations, for sizing tasks."""
        return float(size.queries) * size.rows * (2 * size.columns + 8)

    @classmethod
    def building_operations(cls, rows: int, columns: int) -> float:
        """Return the time to read the reference rows and build the back end, in the units of `operations`."""
        return 250.0 * rows * (columns + 8)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        """Return the number of entries that a shortlist needs room for.

        A full list keeps only its better half, which must hold the `depth` neighbours and some ties.
        """
        return 5 * depth // 2 + 32

    @abstractmethod
    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        """Build the back end on the reference rows, using up to `threads` threads."""

    def order(self, queries: Points) -> Array:
        """Return the queries' positions, in the order in which they are searched fastest."""
        return np.arange(len(queries.values))

    @abstractmethod
    def prepare(self, queries: Points) -> Any:
        """Convert a batch of queries to the form that `shortlist` and `error_bound` take."""

    @abstractmethod
    def shortlist(self, queries: Any, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        """List, for each query, the rows whose estimate is below its `limit`.

        If `limit` is None, the back end chooses limits that are likely to admit the nearest `depth` rows. It may also
        lower a limit that it is given. A list that ends with an infinite limit holds every row.
        """

    @abstractmethod
    def error_bound(self, queries: Any, radius: Array) -> Array:
        """Return, for each query, the largest estimate that a row within the exact distance `radius` can have."""

    def after(self, attempts: int) -> "Backend":
        """Return the back end for the queries that are still unproven after this many attempts."""
        return self


class Side(NamedTuple):
    """One of the two sets of rows that an `Exhaustive` back end compares."""

    rows: Any
    """The rows, as `prepare` returns them."""
    lists: Shortlist
    """Their shortlists."""
    first: int
    """The number that the first of these rows has on the other side's shortlists."""


class Exhaustive(Backend):
    """A back end that estimates every pair of rows. A subclass defines `prepare` and `offer`.

    Prepared rows serve both as queries and as reference, and the error bound holds for either row of a pair. So a
    symmetric search can estimate each pair once, and offer it to the shortlists of both rows.
    """

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.points, self.n_rows = metric, reference, len(reference.values)
        self.reference = self.prepare(reference, threads)

    @cached_property
    def sample(self) -> Any:
        """A random sample of the reference rows, prepared."""
        count = max(min(self.n_rows // (12 if self.n_rows < 12_000 else 20), 2080), self.n_rows // 64)
        return self.prepare(self.points.take(np.random.default_rng(0).choice(self.n_rows, count, replace=False)))

    @abstractmethod
    def prepare(self, queries: Points, threads: int = 1) -> Any:
        """Convert rows to the subclass's own form, which must have a `group` array with an entry for each row."""

    @abstractmethod
    def offer(self, a: Side, b: Side, both: bool) -> None:
        """Estimate every pair, and offer b's rows to a's shortlists. With `both`, also offer a's rows to b's.

        With `both`, two sides whose `first` is equal are the same rows.
        """

    def shortlist(self, queries: Any, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        limit = self.limits(queries, depth) if limit is None else limit

        def among(rows: Any, first: int) -> Shortlist:
            lists = Shortlist.empty(limit, capacity)
            self.offer(Side(queries, lists, 0), Side(rows, lists, first), both=False)
            return lists

        threads = self._threads_for(len(limit))
        return _joined(among, self.split_reference(threads) if threads > 1 else [(self.reference, 0)])

    def shortlist_streamed(self, queries: Any, capacity: int, limit: Array | None, slab_values: int) -> Shortlist:
        """Do as `shortlist`, but prepare the reference rows a slab at a time, and keep none. No limit is guessed."""
        step = max(96, slab_values // self.metric.width)

        def among(start: int, stop: int) -> Shortlist:
            lists = empty_shortlists(len(queries.group), limit, capacity)
            for first in range(start, stop, step):
                slab = self.prepare(self.points.take(slice(first, min(first + step, stop))))
                self.offer(Side(queries, lists, 0), Side(slab, lists, first), both=False)
            return lists

        return _joined(among, even_spans(self.n_rows, self._threads_for(len(queries.group))))

    def _threads_for(self, queries: int) -> int:
        values = self.n_rows * self.metric.width * math.ceil(queries / 8)
        return max(1, min(SEARCH_THREADS.get(), values // VALUES_PER_THREAD))

    def split_reference(self, parts: int) -> list[tuple[Any, int]]:
        """Return the prepared reference rows in at most so many parts, each with the `first` of its `Side`."""
        return [(self.reference, 0)]

    def shortlist_both(
        self, a: Any, b: Any, first: tuple[int, int], limits: tuple[Array, Array], depth: int
    ) -> tuple[Shortlist, Shortlist]:
        """Shortlist b's rows for a's, and a's rows for b's, from one estimate of each pair. `a` may be `b`.

        The lists number a's rows from `first[0]`, and b's rows from `first[1]`.
        """
        capacity = self.capacity(depth, self.metric.n_columns)
        a_lists = Shortlist.empty(limits[0], capacity)
        b_lists = a_lists if first[0] == first[1] else Shortlist.empty(limits[1], capacity)
        self.offer(Side(a, a_lists, first[0]), Side(b, b_lists, first[1]), both=True)
        return a_lists, b_lists

    def limits(self, queries: Any, depth: int) -> Array:
        """Guess each query's limit from its estimates against a random sample of the reference rows.

        The limits admit the nearest `depth` rows of all but a few queries in a thousand, whatever the order of the
        rows.
        """
        unlimited = np.full(len(queries.group), np.inf, np.float32)
        if self.n_rows < MIN_ROWS_TO_SAMPLE:
            return unlimited
        # The sample is expected to hold this many of the neighbours. Keep three standard deviations more.
        expected = depth * len(self.sample.group) / self.n_rows
        keep = int(expected + 3 * math.sqrt(expected) + 1.5)
        lists = Shortlist.empty(unlimited, 2 * keep + 16)
        self.offer(Side(queries, lists, 0), Side(self.sample, lists, 0), both=False)
        trim_all(lists, keep)
        return lists.limit[: len(unlimited)]


def _joined(among: Callable[..., Shortlist], parts: Sequence[tuple[Any, ...]]) -> Shortlist:
    """Shortlist each part of the reference rows on a thread of its own, and join the lists."""
    found = run_on_threads([partial(among, *part) for part in parts], len(parts))
    return found[0] if len(found) == 1 else Shortlist.joined([each.packed() for each in found], found[0].keys.shape[1])


def even_spans(count: int, parts: int) -> list[tuple[int, int]]:
    """Return the starts and stops of at most so many `parts` of `count` things, none of them empty."""
    return list(pairwise(sorted({count * part // parts for part in range(parts + 1)})))


def empty_shortlists(n_queries: int, limit: Array | None, capacity: int) -> Shortlist:
    """Return an empty shortlist for each query, with an infinite limit unless limits are given."""
    return Shortlist.empty(np.full(n_queries, np.inf) if limit is None else limit, capacity)
