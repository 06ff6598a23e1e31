"""How well each k does: Tables 1, 2 and 4 of the 2003 paper."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.scoring.candidates import main_candidates
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table

LIMITS = (11, 31, 51)
COMMON = (1, 3, 5, 7, 9, 11, 31, 51)


def accuracy(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The share correct at each k under each rule, with its interval. `value` holds the chosen score.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each rule and k: `accuracy` with `low` and `high`, `undecided`, and `value` with `value_low` and
        `value_high`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> everyk.tables.accuracy(result).query("rule == 'majority'").k.tolist()
    [1, 3, 5]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        candidates = main_candidates(run)
        plain, scored = candidates.intervals("accuracy"), candidates.intervals()
        columns = {
            "rule": candidates.rule,
            "k": candidates.k,
            "accuracy": plain.estimate,
            **dict(zip(("low", "high"), plain.interval(), strict=True)),
            "undecided": candidates.undecided(),
            "score": np.full(len(candidates.k), run.score),
            "value": scored.estimate,
            **dict(zip(("value_low", "value_high"), scored.interval(), strict=True)),
        }
        yield {name: column.reshape(len(run.k), -1).T.ravel() for name, column in columns.items()}

    return gather_table(as_runs(results, k, score, positive), "sweep", rows)


def average(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The mean accuracy over the odd k up to each `k_max`. `value` holds the mean of the chosen score.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each rule and `k_max`: `accuracy`, `value`, and `k_count`, the number of values of k in the mean.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> everyk.tables.average(result)[["k_max", "k_count"]].values.tolist()
    [[5, 3], [5, 3]]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        if not (odd := run.k % 2 == 1).any():
            raise NotApplicable(
                f"The average is over odd k, and the sweep of {run.dataset} has none. Sweep some odd k."
            )
        k_max = limits(run.k, run.k[odd][0])
        taken = odd & (run.k <= k_max[:, None])

        def mean(score: str) -> Array:
            by_k = main_candidates(run).intervals(score).estimate.reshape(len(run.k), -1)
            return np.asarray((taken @ by_k).T / taken.sum(axis=1)).ravel()

        yield by_rule(run, "k_max", k_max) | {
            "accuracy": mean("accuracy"),
            "score": run.score,
            "value": mean(run.score),
            "k_count": np.tile(taken.sum(axis=1), len(run.rules)),
        }

    return gather_table(as_runs(results, k, score, positive), "sweep", rows)


def common_k(results: Results, *, k: Any = None) -> pd.DataFrame:
    """The share of examples for which `at_least` values of k are right for them and for their nearest neighbour.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` by leave-one-out. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.

    Returns
    -------
    DataFrame
        A row for each rule and value of `at_least`, with that `share`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> everyk.tables.common_k(result).at_least.tolist()[:3]
    [1, 3, 5]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        if run.evaluation != "leave-one-out":
            raise NotApplicable(
                f"common-k needs leave-one-out. Sweep {run.dataset} without --folds, --time and --test."
            )
        nearest, shares = _nearest(run), []
        for rule in range(len(run.rules)):
            common = np.zeros(len(nearest), np.uint16)
            for first in range(0, len(run.k), 64):
                right = _bits(run, rule, np.arange(first, min(first + 64, len(run.k))))
                common += np.bitwise_count(right & right[nearest])
            shares += [np.mean(common >= count) for count in COMMON]
        yield by_rule(run, "at_least", np.array(COMMON)) | {"share": shares}

    return gather_table(as_runs(results, k), "sweep", rows)


def limits(k: Array, least: int) -> Array:
    """The paper's values of `k_max` as far as `k` reaches, and the largest k."""
    return np.array([*(limit for limit in LIMITS if least <= limit < k[-1]), k[-1]])


def by_rule(run: Run, name: str, values: Array) -> dict[str, Any]:
    """The columns that name a row for each rule and each of `values`."""
    return {"rule": np.repeat(run.rules, len(values)), name: np.tile(values, len(run.rules))}


def _nearest(run: Run) -> Array:
    """The position of each example's first neighbour."""
    at = pd.Index(run.read("example")).get_indexer(pd.Index(run.read("neighbour", nth=[0])[:, 0]))
    if (at < 0).any():
        raise EverykError(f"This selection of {run.dataset} lacks some examples' neighbours. Pass all examples.")
    return at


def _bits(run: Run, rule: int, k: Array) -> Array:
    """For each example, a bit for each of at most 64 positions in k: whether it is right."""
    packed = np.zeros((len(run.label), 8), np.uint8)
    for rows, (correct,) in run.blocks("correct", rule=[rule], k=k):
        packed[rows, : (len(k) + 7) // 8] = np.packbits(correct[..., 0], axis=1)
    return packed.view(np.uint64)[:, 0]
