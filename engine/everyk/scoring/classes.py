"""What the recommended k and rule do to each class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.scoring.candidates import main_candidates
from everyk.scoring.recommendation import class_counts
from everyk.scoring.runs import Results, Run, as_runs, gather_table, read_names


def recall(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """Each class's recall and precision at the best k and rule. Bagging pools its largest size's trials.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` or `bag`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each class that has examples: `rule`, `k`, `label`, `recall`, `precision` and `examples`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> everyk.tables.recall(result).examples.tolist()
    [50, 50, 50]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        candidates = main_candidates(run)
        best = candidates.intervals().best
        sizes, hits, claims = class_counts(candidates, best)
        present = np.flatnonzero(sizes)
        sizes, hits, claims = sizes[present], hits[present, 0], claims[present, 0]
        yield {
            "rule": candidates.rule[best],
            "k": candidates.k[best],
            "label": read_names(run, "class_name")[present],
            "recall": hits / sizes,
            "precision": hits / np.where(claims, claims, np.nan),
            "examples": sizes,
        }

    return gather_table(as_runs(results, k, score, positive), "sweep or bag", rows)


def confusion(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The cells of the confusion matrix that are not 0, as for `recall`. `predicted` is missing where undecided.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` or `bag`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each cell: `rule`, `k`, `label`, `predicted`, `count`, and its `share` of the label's examples.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> int(everyk.tables.confusion(result)["count"].sum())
    150
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        candidates, width = main_candidates(run), len(run.classes) + 1
        best, counts = candidates.intervals().best, pd.Series(dtype=float)
        for _, label, values in candidates.blocks():
            cell = label.astype(np.int64) * width + values[:, best].astype(np.int64) % width
            counts = counts.add(pd.Series(cell).value_counts(), fill_value=0)
        counts = counts.sort_index()
        (label, predicted), count = np.divmod(counts.index.to_numpy(int), width), counts.to_numpy(int)
        yield {
            "rule": candidates.rule[best],
            "k": candidates.k[best],
            "label": read_names(run, "class_name")[label],
            "predicted": pd.Series(np.array([*run.classes.tolist(), None], object)[predicted], dtype=object),
            "count": count,
            "share": count / np.bincount(label, count)[label],
        }

    return gather_table(as_runs(results, k, score, positive), "sweep or bag", rows)
