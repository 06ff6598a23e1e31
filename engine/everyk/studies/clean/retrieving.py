"""How well the nearest rows retrieve an example's class, as metric learning measures it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.scoring.copies import depth_of
from everyk.scoring.pasts import earlier_rows
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table, train_positions

MEASURES = ("recall", "precision", "mrr", "map", "retrieved")


def retrieval(results: Results, *, k: Any = None) -> pd.DataFrame:
    """Recall@k, precision@k, MRR and MAP@k. A row is relevant to an example if it has its class, and may vote for it.

    The definitions are pytorch-metric-learning's. As there, an example without a relevant row is left out.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` with classes. Others are skipped.
    k : int, iterable of int or str, optional
        Any values up to the sweep's largest k. By default those of the sweep.

    Returns
    -------
    DataFrame
        A row for each k, with means over the `examples` that count. `recall`: whether a relevant row is among the first
        k. `precision`: their share of those k. `mrr`: 1 over the place of the first, or 0. `map`: the precisions at
        their places, summed, over the number R of all relevant rows. `retrieved`: their share of R.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=10)
    >>> everyk.tables.retrieval(result, k=[1, 10]).recall.round(3).tolist()
    [0.96, 1.0]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        depth, relevant = depth_of(run), _relevant(run)
        if not len(chosen := np.array([each for each in run.only_k or run.k if each <= depth])):
            raise NotApplicable(
                f"The sweep of {run.dataset} holds {depth} neighbours of each example. Keep k within that."
            )
        if not (counted := np.count_nonzero(relevant)):
            raise NotApplicable(f"No example of {run.dataset} has a row of its class to retrieve.")
        sums = np.zeros((len(MEASURES), chosen[-1]))
        for rows, (neighbour,) in run.blocks("neighbour", nth=np.arange(chosen[-1])):
            hit = run.train_truth[train_positions(run, neighbour)] == run.label[rows, None]
            sums += _summed(hit, 1 / relevant[rows].clip(1))
        yield {"k": chosen, **dict(zip(MEASURES, sums[:, chosen - 1] / counted, strict=True)), "examples": counted}

    return gather_table(as_runs(results, k), "sweep", rows)


def _summed(hit: Array, worth: Array) -> Array:
    """(measures, k): sums over the examples, from the (m, k) hits and each example's 1 / R."""
    place, found = np.arange(1, hit.shape[1] + 1), hit.cumsum(axis=1, dtype=np.int32)
    first = np.count_nonzero(hit & (found == 1), axis=0)
    precisions, retrieved = (np.einsum("i,ij->j", worth, each) for each in (found * hit, found))
    return np.stack(
        [first.cumsum(), found.sum(axis=0) / place, (first / place).cumsum(), (precisions / place).cumsum(), retrieved]
    )


def _relevant(run: Run) -> Array:
    """For each example, the training rows of its class, less later ones, those of its own fold or group, or itself."""
    if run.has("time"):
        return earlier_rows(run, run.train_truth, run.label)
    rows = np.bincount(run.train_truth, minlength=len(run.classes))[run.label]
    if run.evaluation == "test":
        return np.asarray(rows)
    if run.evaluation == "leave-one-out" and not run.has("group"):
        return np.asarray(rows - 1)
    if run.examples < len(run.train_truth):
        raise NotApplicable(
            f"This selection of {run.dataset} does not tell which rows could be retrieved. Keep all examples."
        )
    unit = run.read("fold" if run.evaluation == "folds" else "group")
    return np.asarray(rows - pd.Series(unit).groupby([unit, run.label]).transform("size").to_numpy())
