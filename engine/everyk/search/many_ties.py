"""Ties of thousands of rows that all have labels of their own, written out a few queries at a time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from everyk.arrays import Array, position_in
from everyk.search.neighbours import Neighbours, TieLabels, counted

TIED_AT_ONCE = 1 << 19
TIED_BYTES = 72 * TIED_AT_ONCE
"""What it takes to write out and count so many."""
MANY_LABELS = 256
"""With more, a search of sparse rows is given the label `rest`."""


def in_batches(tied: Array) -> Iterator[slice]:
    """Consecutive queries with about TIED_AT_ONCE ties together, given each one's."""
    edges = np.flatnonzero(np.diff(np.cumsum(tied, dtype=np.int64) // TIED_AT_ONCE)) + 1
    return (slice(*span) for span in pairwise([0, *edges.tolist(), len(tied)]))


def with_rest_counted(
    found: Neighbours, labels: TieLabels, group: Array, asking: Array
) -> Iterator[tuple[slice, Neighbours]]:
    """The neighbours without the label `rest`, and with the labels of the rows that it stands for.

    `group` and `asking` are the exclusion groups of the reference rows and of the queries.
    """
    if labels.rest is None:
        yield slice(0, len(found.row)), found
        return
    all_tie, plain, n = found.all_tie(labels.rest), TieLabels(labels.of_row, labels.rest), len(group)
    ties = found.ties[:, : labels.rest].multiply(~all_tie[:, None]).tocsr()
    groups = np.unique(asking[all_tie])
    place = position_in(groups + 1, group + 1)
    of_groups = plain.count(place[place >= 0], np.flatnonzero(place >= 0), len(groups))
    of_all = plain.count(np.zeros(n, int), np.arange(n), 1) if len(groups) else None
    for part in in_batches(all_tie * labels.rest + np.diff(ties.indptr)):
        row, own, whole = found.row[part], ties[part], np.flatnonzero(all_tie[part])
        if len(whole):
            excluded = counted(whole, np.searchsorted(groups, asking[part][whole]), (len(row), len(groups))) @ of_groups
            listed = plain.count_where(row, all_tie[part, None])
            own = counted(whole, 0 * whole, (len(row), 1)) @ of_all - (excluded + listed - own)
        yield part, Neighbours(row, found.distance[part], own)
