"""What a neighbour graph says without labels: how far the neighbours are, how often they tie, and who they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.schema import is_checked
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table

AT_ONCE = 8
"""Values of k in one pass over the graph. Each takes a vector over the examples and one over the training rows."""


def distances(results: Results, *, k: Any = None) -> pd.DataFrame:
    """For each k, the distance to the k-th neighbour, and how evenly the first k are spread over the training rows.

    Parameters
    ----------
    results : Dataset or iterable of Datasets
        Neighbour graphs. Other results are skipped.
    k : int, iterable or str, optional
        By default 1, 2, 5, 10, 20, 50 and so on, and the graph's depth.

    Returns
    -------
    DataFrame
        A row for each k. `least`, `lower_quartile`, `median`, `upper_quartile` and `greatest` are of the distance;
        `zero` is the share of the examples for which it is 0, and `tied` the share for which the next row is as far.
        `unlisted` is the share of the training rows that are among no example's first k, and `hub` the most examples
        that have one row among theirs.

    Examples
    --------
    >>> import everyk
    >>> everyk.tables.distances(everyk.neighbours("uci:iris", k=7)).k.tolist()
    [1, 2, 5, 7]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        depth = len(nth := run.read("nth"))
        if not np.array_equal(nth, np.arange(1, depth + 1)):
            raise NotApplicable(
                f"This selection of {run.dataset} lacks some of the nearer neighbours. Choose with k instead."
            )
        usual = [step * 10**power for power in range(10) for step in (1, 2, 5)]
        if not (chosen := sorted({each for each in run.only_k or (*usual, depth) if each <= depth})):
            raise NotApplicable(f"The graph of {run.dataset} has none of those values of k. Choose from 1 to {depth}.")
        for start in range(0, len(chosen), AT_ONCE):
            yield _measured(run, np.array(chosen[start : start + AT_ONCE]), depth)

    return gather_table(as_runs(results, k), "neighbours", rows)


def _measured(run: Run, k: Array, depth: int) -> dict[str, Any]:
    far, tied = np.empty((len(k), run.examples)), np.zeros(len(k))
    lists = np.zeros((len(k), int(run.read("train_row").max()) + 1), np.int32)
    for rows, (neighbour, distance) in run.blocks("neighbour", "distance"):
        far[:, rows] = distance[:, k - 1].T
        tied += (distance[:, k - 1] == distance[:, k.clip(max=depth - 1)]).sum(axis=0)
        for at, places in enumerate(np.split(neighbour, k, axis=1)[:-1]):
            np.add.at(lists[at], places.ravel(), np.int32(1))
    if k[-1] == depth:  # Only everyk's own search has seen what follows the last neighbour.
        known = is_checked(run.result) and depth == run.settings["k"]
        tied[-1] = np.count_nonzero(run.read("tied") != "") if known else np.nan
    lists = lists.cumsum(axis=0, dtype=np.int32)
    names = ("least", "lower_quartile", "median", "upper_quartile", "greatest")
    return {
        "k": k,
        **dict(zip(names, np.quantile(far, np.linspace(0, 1, 5), axis=1), strict=True)),
        "zero": (far == 0).mean(axis=1),
        "tied": tied / run.examples,
        "unlisted": (lists == 0).mean(axis=1),
        "hub": lists.max(axis=1),
    }
