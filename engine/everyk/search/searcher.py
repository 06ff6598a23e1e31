"""The exact search of rows that are in memory: shortlist, rank, and search again where the proof fails."""

import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, Exhaustive
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.shortlist import MAX_SORTED_DEPTH, Shortlist, rank

T = TypeVar("T")
BATCH_KEYS = 1 << 18
"""The places on the shortlists of one batch of queries."""
BATCH_VALUES = 1 << 20
"""The feature values in one batch of queries."""


class Searcher:
    """Reference rows with a back end built on them. Threads may share it. `threads` may help to build it.

    Its neighbours are always `exact`: a query is searched again until `Shortlist.covers` proves that no row is missing.
    That proof rests on the two promises of a `Backend`, and on nothing else.
    """

    def __init__(
        self, metric: FittedMetric, points: Points, labels: TieLabels, backend: type[Backend], threads: int = 1
    ) -> None:
        self.metric, self.points, self.labels = metric, points, labels
        self.backend = backend(metric, points, threads)

    def search(
        self, queries: Points, depth: int, within: Array | None = None, ready: Shortlist | None = None
    ) -> Neighbours:
        """Return the nearest `depth` rows of each query; with `within`, only those at that distance or less.

        `ready` holds shortlists that this back end has made already, in place of the first attempt's.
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
            capacity, unproven = min(capacity, n + 1), []  # A list with room for n + 1 rows is never trimmed.
            known_radius = radius if attempt > 1 or within is not None else None
            shortlist = partial(_shortlist_batch, backend, queries, depth, capacity, known_radius, ready)
            batches = _split_into_batches(pending, capacity, self.metric.width)
            for positions, batch, error_bound, lists in (_map_ahead if backend.on_gpu else map)(shortlist, batches):
                measure = self.metric.distances_from(batch, self.points)
                ranked = rank(lists, measure, error_bound, radius[positions], out, positions)
                radius[positions] = ranked.radius
                unproven.append(positions[~ranked.proven])
                if len(ranked.tie_row):
                    ties = ties + self.labels.count(positions[ranked.tie_query], ranked.tie_row, m)
            pending, ready = np.concatenate(unproven), None
            backend, capacity = backend.after(attempt), 8 * capacity
        if depth > MAX_SORTED_DEPTH:
            order = np.lexsort((row, distance))
            row, distance = np.take_along_axis(row, order, axis=1), np.take_along_axis(distance, order, axis=1)
        return Neighbours(row, distance, ties, exact=True)


def search_itself(searcher: Searcher, depth: int) -> Neighbours:
    """Return the neighbours of a searcher's own rows. Each pair is estimated once, for both its rows."""
    backend = _exhaustive_backend(searcher)
    rows, limits = backend.reference, backend.limits(backend.reference, depth)
    lists, _ = backend.shortlist_both(rows, rows, (0, 0), (limits, limits), depth)
    return searcher.search(searcher.points, depth, ready=lists)


def search_both(
    a: Searcher, b: Searcher, depth: int, a_within: Array, b_within: Array
) -> tuple[Neighbours, Neighbours]:
    """Return the neighbours of a's rows among b's, and of b's among a's, none beyond each row's given distance.

    Each pair is estimated once, for both its rows.
    """
    backend, b_offset = _exhaustive_backend(a), len(a_within)
    a_rows, b_rows = backend.reference, _exhaustive_backend(b).reference
    limits = limit_above(backend.error_bound(a_rows, a_within)), limit_above(backend.error_bound(b_rows, b_within))
    a_lists, b_lists = backend.shortlist_both(a_rows, b_rows, (0, b_offset), limits, depth)
    a_lists.keys[:] -= b_offset
    return b.search(a.points, depth, a_within, a_lists), a.search(b.points, depth, b_within, b_lists)


def limit_above(bound: Array) -> Array:
    """Return float32 limits under which every estimate of at most `bound` is listed."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.nextafter((bound * (1 + 1e-6)).astype(np.float32), np.float32(np.inf)))


def batch_bytes(queries: int, capacity: int, columns: int) -> int:
    """Return the memory of one batch: its shortlists, its measured pairs, and the back end's copy of its queries."""
    batch = min(queries, max(1, min(BATCH_KEYS // capacity, BATCH_VALUES // columns)))
    return batch * (24 * capacity + 20 * columns)


def _shortlist_batch(
    backend: Backend,
    queries: Points,
    depth: int,
    capacity: int,
    radius: Array | None,
    ready: Shortlist | None,
    positions: Array,
) -> tuple[Array, Points, Callable[[Array], Array], Shortlist]:
    """Return `positions`, the queries at them, the function that bounds their estimates, and their shortlists."""
    batch = queries.take(_as_slice(positions))
    prepared = backend.prepare(batch)
    error_bound = partial(backend.error_bound, prepared)
    if ready:
        return positions, batch, error_bound, ready.take(_as_slice(positions))
    limit = None if radius is None else limit_above(error_bound(radius[positions]))
    return positions, batch, error_bound, backend.shortlist(prepared, depth, capacity, limit)


def _map_ahead(work: Callable[[Array], T], batches: list[Array]) -> Iterator[T]:
    """Work as `map` does, but let another thread work on the next batch while the caller has this one."""
    done = work(batches[0])
    with ThreadPoolExecutor(1, "everyk-ahead") as ahead:
        for batch in batches[1:]:
            coming = ahead.submit(work, batch)
            yield done
            done = coming.result()
    yield done


def _split_into_batches(queries: Array, capacity: int, columns: int) -> list[Array]:
    count = math.ceil(len(queries) * max(capacity / BATCH_KEYS, columns / BATCH_VALUES))
    return np.array_split(queries, min(count, len(queries)))


def _as_slice(positions: Array) -> Array | slice:
    """Return consecutive positions as a slice, which copies nothing, and others as they are."""
    return slice(int(positions[0]), int(positions[-1]) + 1) if (np.diff(positions) == 1).all() else positions


def _exhaustive_backend(searcher: Searcher) -> Exhaustive:
    assert isinstance(searcher.backend, Exhaustive)
    return searcher.backend
