"""Duplicates among the examples, and examples that copy a row which may vote for them."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from everyk.arrays import Array
from everyk.options.studies import Near
from everyk.scoring.copies import copies, pairs
from everyk.scoring.findings import Finding, described, exactly, listed, owned_up, share_of
from everyk.scoring.runs import CELLS, Results, Run, as_runs, train_positions

OF_A_TEST_SET = (
    "The stored neighbours are training rows, so only identical rows of the second input show. For near duplicates, or "
    "those among the training rows, run on that input alone."
)
KEPT_APART = "Rows that may not be neighbours, as in one group, fold or time, show only if they are identical."

Pairs = tuple[Array, Array, Array]
"""Two row numbers, and their distance."""


def duplicates(results: Results, *, near: Near = "auto") -> pd.DataFrame:
    """The examples that have an exact or a near duplicate, in clusters, the largest first.

    Duplicates of duplicates are one cluster. To keep one row of each, drop those with `example != cluster`.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Sweeps or neighbour graphs. Other results are skipped.
    near : float or "auto"
        Rows within this distance are duplicates. `auto` takes those that are nearer than chance can explain.

    Returns
    -------
    DataFrame
        A row for each such example: `example`, its nearest duplicate `neighbour`, their `distance`, `cluster` (its
        first row) and `size`, and any label, target and identifier of both rows. `attrs["notes"]` says what was near.

    Examples
    --------
    >>> import everyk
    >>> found = everyk.tables.duplicates(everyk.neighbours("uci:glass"))
    >>> found[["example", "neighbour", "cluster"]].values.tolist()
    [[63, 165, 63], [165, 63, 63]]
    """
    return owned_up(listed(find_duplicates, as_runs(results, near=near)))


def leakage(results: Results, *, near: Near = "auto") -> pd.DataFrame:
    """The test rows, or queries, that copy a training row, exactly or nearly. The nearest come first.

    Without a test set, they are the examples that have a copy among the rows that may vote for them.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Sweeps or neighbour graphs. Other results are skipped.
    near : float or "auto"
        As for `duplicates`.

    Returns
    -------
    DataFrame
        A row for each: `example`, the nearest training row `neighbour`, their `distance`, and any label, target and
        identifier of both rows. `attrs["notes"]` says what was near.

    Examples
    --------
    >>> import everyk
    >>> graph = everyk.neighbours([[0], [4], [9]], queries=[[2], [9]])
    >>> everyk.tables.leakage(graph, near=0.5)[["example", "neighbour"]].values.tolist()
    [[1, 2]]
    """
    return owned_up(listed(find_leakage, as_runs(results, near=near)))


def find_leakage(run: Run) -> Finding:
    found = copies(run, run.near_or("auto"))
    none = (np.empty(0, int), np.empty(0, np.int32), np.empty(0))
    at, row, distance = map(np.concatenate, zip(none, *pairs(run, found.all.clip(max=1)), strict=True))
    order = np.argsort(distance, kind="stable")
    at, row, distance = at[order], row[order], distance[order]
    columns = {"example": run.read("example")[at], "neighbour": row.astype(np.int64), "distance": distance}
    columns |= described(run, at) | described(run, train_positions(run, row), "train_", "neighbour_")
    copied = "a training row" if run.evaluation == "test" else "a row that may be their neighbour"
    headline = f"{share_of(len(at), run, 'copies', 'copy')} {copied}{exactly(int((distance == 0).sum()), len(at))}."
    return Finding(pd.DataFrame(columns), headline, found.meaning_under(distance), (found.lacks,) * bool(found.lacks))


def find_duplicates(run: Run) -> Finding:
    example, tested = run.read("example"), run.evaluation == "test"
    first = pd.Series(example).groupby(run.read("first_copy")).transform("min").to_numpy()
    batches: Iterable[Pairs] = [
        (example[first != example], first[first != example], np.zeros((first != example).sum()))
    ]
    meaning, lacks = "Only identical rows count.", [OF_A_TEST_SET]
    if not tested:
        found = copies(run, run.near_or("auto"))
        batches = chain(batches, ((example[at], row, distance) for at, row, distance in pairs(run, found.all)))
        is_whole = run.evaluation == "leave-one-out" and not run.has("group")
        meaning, lacks = found.meaning, [found.lacks] * bool(found.lacks) + [KEPT_APART] * (not is_whole)
    rows = int((example if tested else run.read("train_row")).max()) + 1
    cluster, neighbour, distance = (each[example] for each in _clustered(batches, rows))
    at = np.flatnonzero(neighbour >= 0)
    size = np.bincount(cluster[at], minlength=rows)[cluster]
    at = at[np.lexsort((example[at], cluster[at], -size[at]))]
    columns = {"example": example, "neighbour": neighbour, "distance": distance, "cluster": cluster, "size": size}
    columns = {name: column[at] for name, column in columns.items()} | described(run, at)
    if tested:
        columns |= described(run, pd.Index(example).get_indexer(pd.Index(neighbour[at])), "", "neighbour_")
    else:
        columns |= described(run, train_positions(run, neighbour[at]), "train_", "neighbour_")
    if not tested and np.array_equal(found.all, found.exact):  # Near copies may also join clusters of exact ones.
        meaning = found.meaning_under(distance[at])
    clusters = len(np.unique(cluster[at]))
    headline = (
        f"{share_of(len(at), run, 'has', 'have')} a duplicate{exactly(int((distance[at] == 0).sum()), len(at))}"
        + f", in {clusters:,} cluster{'s' * (clusters > 1)}" * bool(clusters)
    )
    return Finding(pd.DataFrame(columns), f"{headline}.", meaning, tuple(lacks))


def _clustered(batches: Iterable[Pairs], rows: int) -> tuple[Array, Array, Array]:
    """For each row number: the first of its cluster, its nearest partner (-1 if it has none), and their distance."""
    cluster, partner, nearest = np.arange(rows), np.full(rows, -1), np.full(rows, np.inf)
    links: list[Array] = []
    for one, other, distance in batches:
        row, to, far = np.r_[one, other], np.r_[other, one], np.r_[distance, distance]
        order = np.lexsort((to, far, row))
        best = order[np.diff(row[order], prepend=-1) > 0]
        row, to, far = row[best], to[best], far[best]
        better = (far < nearest[row]) | ((far == nearest[row]) & (to < partner[row]))
        partner[row[better]], nearest[row[better]] = to[better], far[better]
        links.append(np.stack([one, other]))
        if sum(each.shape[1] for each in links) > max(CELLS, rows):
            cluster, links = _joined(cluster, links), []
    return _joined(cluster, links), partner, nearest


def _joined(cluster: Array, links: list[Array]) -> Array:
    """Each row's cluster, by its first row, once the (2, m) `links` join the present ones."""
    from scipy.sparse.csgraph import connected_components

    ends = np.hstack([np.stack([np.arange(len(cluster)), cluster]), *links])
    _, component = connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(cluster),) * 2), directed=False)
    return np.asarray(np.unique(component, return_index=True)[1][component])
