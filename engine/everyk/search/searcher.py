"""The exact search of rows that are in memory: shortlist, rank, and search again where the proof fails."""

import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import Backend
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.ranking import SORTED_HERE, rank
from everyk.search.shortlist import Shortlist

T = TypeVar("T")
BATCH_KEYS = 1 << 18
"""Places on the shortlists of one batch of queries."""
BATCH_VALUES = 1 << 20
"""Feature values in one batch of queries."""


class Searcher:
    """Reference rows with a back end built on them. Threads may share it. `threads` may help to build it."""

    def __init__(
        self, metric: FittedMetric, points: Points, labels: TieLabels, backend: type[Backend], threads: int = 1
    ) -> None:
        self.metric, self.points, self.labels = metric, points, labels
        self.backend = backend(metric, points, threads)

    def search(
        self, queries: Points, depth: int, within: Array | None = None, ready: Shortlist | None = None
    ) -> Neighbours:
        """The nearest `depth` rows of each query; with `within`, only those at that distance or less.

        `ready` holds shortlists that this back end has made already, in place of the first round's.
        """
        m, n = len(queries.values), len(self.points.values)
        row, distance = out = np.empty((m, depth), np.int32), np.empty((m, depth))
        ties = Neighbours.none(m, 0, self.labels.size).ties
        radius = np.full(m, np.inf) if within is None else within.copy()
        backend, capacity = self.backend, self.backend.capacity(depth, self.metric.width)
        pending = np.arange(m) if ready or m < 64 else backend.order(queries)
        for attempt in itertools.count(1):
            if not len(pending):
                break
            capacity, unproven = min(capacity, n + 1), []
            known = radius if attempt > 1 or within is not None else None
            shortlisted = partial(_shortlisted, backend, queries, depth, capacity, known, ready)
            batches = _batches(pending, capacity, self.metric.width)
            for which, batch, bound, lists in (_one_ahead if backend.on_gpu else map)(shortlisted, batches):
                ranked = rank(lists, self.metric.distances_from(batch, self.points), bound, radius[which], out, which)
                radius[which] = ranked.radius
                unproven.append(which[~ranked.proven])
                if len(ranked.tie_row):
                    ties = ties + self.labels.count(which[ranked.tie_query], ranked.tie_row, m)
            pending, ready = np.concatenate(unproven), None
            backend, capacity = backend.after(attempt), 8 * capacity
        if depth > SORTED_HERE:
            order = np.lexsort((row, distance))
            row, distance = np.take_along_axis(row, order, axis=1), np.take_along_axis(distance, order, axis=1)
        return Neighbours(row, distance, ties)


def limit_above(bound: Array) -> Array:
    """float32 limits under which every estimate of at most `bound` is listed."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.nextafter((bound * (1 + 1e-6)).astype(np.float32), np.float32(np.inf)))


def batch_bytes(queries: int, capacity: int, columns: int) -> int:
    """The memory of one batch: its shortlists, the pairs that are measured, and the back end's copy of its queries."""
    batch = min(queries, max(1, min(BATCH_KEYS // capacity, BATCH_VALUES // columns)))
    return batch * (24 * capacity + 20 * columns)


def _shortlisted(
    backend: Backend,
    queries: Points,
    depth: int,
    capacity: int,
    radius: Array | None,
    ready: Shortlist | None,
    which: Array,
) -> tuple[Array, Points, Callable[[Array], Array], Shortlist]:
    """A batch: its positions, its queries, their error bound and their shortlists."""
    batch = queries.take(_as_slice(which))
    prepared = backend.prepare(batch)
    bound = partial(backend.error_bound, prepared)
    if ready:
        return which, batch, bound, ready.take(_as_slice(which))
    limit = None if radius is None else limit_above(bound(radius[which]))
    return which, batch, bound, backend.shortlist(prepared, depth, capacity, limit)


def _one_ahead(work: Callable[[Array], T], batches: list[Array]) -> Iterator[T]:
    """As `map`, but another thread works on the next batch while the caller has this one."""
    done = work(batches[0])
    with ThreadPoolExecutor(1, "everyk-ahead") as ahead:
        for batch in batches[1:]:
            coming = ahead.submit(work, batch)
            yield done
            done = coming.result()
    yield done


def _batches(queries: Array, capacity: int, columns: int) -> list[Array]:
    count = math.ceil(len(queries) * max(capacity / BATCH_KEYS, columns / BATCH_VALUES))
    return np.array_split(queries, min(count, len(queries)))


def _as_slice(which: Array) -> Array | slice:
    """Consecutive positions as a slice, which copies nothing."""
    return slice(int(which[0]), int(which[-1]) + 1) if (np.diff(which) == 1).all() else which
