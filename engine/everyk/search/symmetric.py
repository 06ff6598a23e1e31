"""Searching two sets of rows for each other, with one estimate of each pair."""

from everyk.arrays import Array
from everyk.search.backends.backend import Exhaustive
from everyk.search.neighbours import Neighbours
from everyk.search.searcher import Searcher, limit_above


def search_itself(index: Searcher, depth: int) -> Neighbours:
    """The neighbours of an index's own rows."""
    backend = _exhaustive(index)
    rows, limits = backend.reference, backend.limits(backend.reference, depth)
    lists, _ = backend.shortlist_both(rows, rows, (0, 0), (limits, limits), depth)
    return index.search(index.points, depth, ready=lists)


def search_both(
    a: Searcher, b: Searcher, depth: int, a_within: Array, b_within: Array
) -> tuple[Neighbours, Neighbours]:
    """The neighbours of a's rows among b's, and of b's among a's, none beyond each row's given distance."""
    backend, first = _exhaustive(a), len(a_within)
    a_rows, b_rows = backend.reference, _exhaustive(b).reference
    limits = limit_above(backend.error_bound(a_rows, a_within)), limit_above(backend.error_bound(b_rows, b_within))
    of_a, of_b = backend.shortlist_both(a_rows, b_rows, (0, first), limits, depth)
    of_a.keys[:] -= first
    return b.search(a.points, depth, a_within, of_a), a.search(b.points, depth, b_within, of_b)


def _exhaustive(index: Searcher) -> Exhaustive:
    assert isinstance(index.backend, Exhaustive)
    return index.backend
